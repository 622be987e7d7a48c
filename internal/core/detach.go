package core

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// Detach ends the lease, and keeps its lock for hold. The ticket is nil if the lock is surely not kept.
func (l *Lease) Detach(ctx context.Context, hold time.Duration) (Ticket, error) {
	e := l.engine
	e.lock()
	inWork := l.cancelWork != nil
	e.unlock()
	if inWork && e.can.Tickets {
		return nil, cmp.Or(l.check(), driver.Invalidf("the lease on %q belongs to a function that runs under it: take it with Acquire to detach it", l.name))
	}
	return e.DetachAll(ctx, []*Lease{l}, hold, "")
}

// DetachAll is Detach for all of the leases or none, and for an owner unless that is empty. It also takes
// those of Hold, whose function then has no lock any more. With an error, the ticket is for those that may be kept.
func (e *Engine) DetachAll(ctx context.Context, leases []*Lease, hold time.Duration, owner string) (Ticket, error) {
	if !e.can.Tickets {
		return nil, driver.ErrNoTickets
	}
	var t Ticket
	var doubt error
	here := sync.OnceValue(func() origin { return e.ownOrigin(ctx) })
	for _, l := range leases {
		d, err := l.detach(ctx, hold, detachedID(owner, l.name), here)
		if d.ID == "" {
			if undone := e.ReleaseTicket(context.WithoutCancel(ctx), t); undone != nil && !errors.Is(undone, ErrLost) {
				return t, err
			}
			return nil, err
		}
		t, doubt = append(t, d), cmp.Or(doubt, err)
	}
	return t, doubt
}

// detach gives the holder a new ID, so that a renewal that arrives late cannot cut its time short.
func (l *Lease) detach(ctx context.Context, hold time.Duration, id string, here func() origin) (Detached, error) {
	e, cl := l.engine, l.claim
	if ctx.Err() != nil {
		return Detached{}, ContextError(ctx)
	}
	t := driver.Transfer{Request: e.request(cl), From: cl.id, Turn: int(l.token % maxTurns)}
	t.ID, t.TTL, t.Renewed, t.Wait = id, hold, false, false

	var err error
	done := make(chan struct{})
	now := e.lock()
	if err := l.checkDetachable(now); err != nil {
		e.unlock()
		return Detached{}, err
	}
	holder, inDoubt := e.holder(cl, now), cl.inDoubt()
	e.spawn(func() {
		err = l.finishDetaching(t, holder, inDoubt)
		close(done)
	})
	l.abandon(now)
	e.unlock()

	origin := here() // while the transfer is on its way
	select {
	case <-done:
	case <-ctx.Done():
	}
	answered := background.Closed(done)
	e.reporter.awaitDelivery(ctx, l.stream, deliveryTimeout)
	d := Detached{Name: t.Name, ID: t.ID, From: t.From, Mode: t.Mode, Limit: t.Limit, Token: l.token}
	switch {
	case !answered:
		return d, timeoutError(line.ErrSilent, ContextError(ctx))
	case lossIn(err) != nil || driver.Refused(err):
		return Detached{}, err
	case err == nil:
		d.From, d.origin, d.turn = "", origin, t.Turn
	}
	return d, err
}

// abandon ends the lease, and leaves its claim in the store.
func (l *Lease) abandon(now life.Time) {
	l.released, l.claim.leases = now, nil
	l.end(context.Canceled)
	l.engine.drive(l.claim, now, life.Event{Kind: life.Detached})
}

func (l *Lease) checkDetachable(now life.Time) error {
	switch err := l.validity(now); {
	case err != nil:
		return err
	case l.Weight() > 1:
		return driver.Invalidf("the lease on %q has a weight, and a ticket stands for one permit", l.name)
	case len(l.claim.leases) > 1:
		return driver.Invalidf("the lease on %q is re-entered, and cannot be detached until the other leases are released", l.name)
	}
	return nil
}

// finishDetaching makes the transfer. holder and inDoubt describe the claim as it was
// when its lease ended.
func (l *Lease) finishDetaching(t driver.Transfer, holder driver.Holder, inDoubt bool) error {
	e, cl := l.engine, l.claim
	var restored driver.Renewal
	kept, err := e.sendTransfer(t)
	if err == nil && !kept { // the store may have forgotten the holder
		restored = e.sendRestore(context.Background(), []driver.Holder{holder})[0]
		err = driver.Classify(restored.Err)
	}
	if restored.Held {
		kept, err = e.sendTransfer(t)
	}
	if err == nil && !kept {
		err = lostError(l.name, goneAtStore)
	}

	now := e.lock()
	defer e.unlock()
	if unanswered(restored.Err) {
		cl.life.Doubt()
	}
	if err != nil || inDoubt {
		e.drive(cl, now, life.Event{Kind: life.Released})
	}
	e.reportRelease(l, err)
	return err
}

func (e *Engine) sendTransfer(t driver.Transfer) (granted bool, err error) {
	ctx := context.Background()
	err = e.retry(ctx, true, func() error {
		reply, err := e.store.Transfer(ctx, t)
		granted = reply.Granted
		return err
	})
	return granted, err
}
