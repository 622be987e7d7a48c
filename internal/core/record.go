package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// Record stores value for keep, if the lease's claim still holds its lock. To give up
// means that the work runs again. So it tries for as long as the lease is valid, also
// while the engine is closing, and heeds the end of ctx only after one TTL.
func (l *Lease) Record(ctx context.Context, value []byte, keep time.Duration, replace bool) error {
	e, req := l.engine, l.engine.request(l.claim)
	req.Replaces = replace
	cancellableFrom := e.now() + req.TTL
	for failures := 0; ; failures++ {
		recorded, err := l.sendRecord(req, value, keep)
		if err == nil && !recorded {
			recorded, err = l.recordAfterRestoring(req, value, keep)
			if err == nil && !recorded {
				return lostError(req.Name, goneAtStore)
			}
		}
		cancelled := ctx.Err() != nil && e.now() > cancellableFrom
		if err == nil || driver.Refused(err) || background.Closed(e.drained) || cancelled || l.check() != nil {
			return err
		}
		if failures == 0 {
			e.report(l, unrecorded, l.began, err)
		}
		time.Sleep(BackOff(failures))
	}
}

// Annotate replaces the record under another name with what edit makes of it. It takes
// that name's lock, so it works even if l was lost. No guarantee rests on such a record:
// a failure is only logged, and is not tried again.
func (l *Lease) Annotate(name string, keep time.Duration, edit func(record []byte) ([]byte, error)) {
	e := l.engine
	ctx, cancel := context.WithTimeout(context.Background(), driver.CallTimeout)
	defer cancel()
	s := Hidden(Terms{Mode: driver.Exclusive, TTL: l.claim.terms.TTL, PID: l.claim.terms.PID, Renewed: true})
	if err := e.Amend(ctx, name, s, keep, func(record []byte, _ int64) ([]byte, error) { return edit(record) }); err != nil {
		e.report(l, unannotated, l.began, err)
	}
}

// Amend takes the lock on name, and replaces its record with what edit makes of that and of the lock's
// token. If edit returns nil, the record stays.
func (e *Engine) Amend(ctx context.Context, name string, s Settings, keep time.Duration, edit func(record []byte, token int64) ([]byte, error)) error {
	_, err := e.Hold(ctx, []string{name}, s, func(ctx context.Context) error {
		old, err := e.Recall(ctx, name)
		if err != nil {
			return err
		}
		own := LeaseIn(ctx, name)
		value, err := edit(old.Value, own.token)
		if value == nil || err != nil {
			return err
		}
		req := e.request(own.claim)
		req.Replaces = true
		recorded, err := own.sendRecord(req, value, keep)
		if err == nil && !recorded {
			return lostError(name, goneAtStore)
		}
		return err
	})
	return err
}

// sendRecord also works while the engine is closing, for as long as the store is open.
func (l *Lease) sendRecord(req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	e := l.engine
	q := newQuery(func(context.Context) (err error) {
		recorded, err = e.store.Record(context.Background(), req, value, keep)
		return err
	})
	now := e.lock()
	if background.Closed(e.drained) {
		e.unlock()
		return false, ErrClosed
	}
	l.claim.recorded = true
	e.upkeep.enqueue(&q.call, now)
	own := e.upkeep.hasRoom()
	if own {
		e.beginOwn(&e.upkeep, &q.call, now)
	}
	e.unlock()
	if own {
		e.sendOwn(&e.upkeep, &q.call)
	}
	err = <-q.done
	return recorded, err
}

// recordAfterRestoring is for a holder that the store may have forgotten.
func (l *Lease) recordAfterRestoring(req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	back, _, err := l.engine.restore(context.Background(), []*claim{l.claim})
	if len(back) == 0 {
		return false, err
	}
	return l.sendRecord(req, value, keep)
}
