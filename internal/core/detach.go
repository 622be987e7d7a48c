package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

const ticketGone = "is not held for this ticket: it was spent, has expired, or was broken"

// Detached is a holder that no client has.
type Detached struct {
	Name, ID string
	From     string // the ID that it had as a lease
	Mode     driver.Mode
	Limit    int
}

// Detach ends the lease, and keeps its lock for hold. The holder gets a new ID, so
// that a renewal that arrives late cannot cut that time short. The result is the zero
// one if the lock is surely not kept.
func (l *Lease) Detach(ctx context.Context, hold time.Duration) (Detached, error) {
	e, cl := l.engine, l.claim
	if !e.can.Tickets {
		return Detached{}, driver.ErrNoTickets
	}
	if ctx.Err() != nil {
		return Detached{}, ContextError(ctx)
	}
	t := driver.Transfer{Request: e.request(cl), From: cl.id, Turn: int(l.token % maxTurns)}
	t.ID, t.TTL, t.Renewed, t.Wait = driver.NewID(driver.NewClientID()), hold, false, false

	done := make(chan error, 1)
	now := e.lock()
	if err := l.checkDetachable(now); err != nil {
		e.unlock()
		return Detached{}, err
	}
	holder, inDoubt := e.holder(cl, now), cl.inDoubt()
	e.spawn(func() { done <- l.finishDetaching(t, holder, inDoubt) })
	l.released, cl.leases = now, nil
	l.end(context.Canceled)
	e.drive(cl, now, life.Event{Kind: life.Detached})
	e.unlock()

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = timeoutError(line.ErrSilent, ContextError(ctx))
	}
	e.reporter.awaitDelivery(ctx, l.stream, deliveryTimeout)
	if lossIn(err) != nil || driver.Refused(err) {
		return Detached{}, err
	}
	return Detached{Name: t.Name, ID: t.ID, From: t.From, Mode: t.Mode, Limit: t.Limit}, err
}

func (l *Lease) checkDetachable(now life.Time) error {
	switch err := l.validity(now); {
	case err != nil:
		return err
	case l.cancelWork != nil:
		return driver.Invalidf("the lease on %q belongs to a function that runs under it: take it with Acquire to detach it", l.name)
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

// releaseFormerID keeps out a Detach that is still on its way, or a ticket that was found dead
// could come alive with nobody to release it (G9).
func (e *Engine) releaseFormerID(ctx context.Context, d Detached) error {
	if !e.can.Tickets {
		return driver.ErrNoTickets
	}
	return e.await(ctx, &e.upkeep, func(ctx context.Context) error {
		_, err := e.store.Release(ctx, driver.Request{Name: d.Name, ID: d.From, Mode: d.Mode, Limit: d.Limit})
		return err
	})
}

// Resume takes a detached holder's lock over.
func (e *Engine) Resume(ctx context.Context, d Detached, s Settings) (*Lease, error) {
	if err := e.releaseFormerID(ctx, d); err != nil {
		return nil, err
	}
	s.Mode, s.Limit, s.single, s.Reenter, s.resumes = d.Mode, d.Limit, true, false, d.ID
	s.HasPriority, s.Weight = false, 0
	return e.Acquire(ctx, d.Name, s)
}

// ExtendDetached keeps a detached holder for at least hold from now.
func (e *Engine) ExtendDetached(ctx context.Context, d Detached, hold time.Duration) error {
	_, err := e.transferDetached(ctx, d, d.ID, hold)
	return err
}

// ReleaseDetached removes a detached holder. A Release need not be durable, so the
// holder first becomes one that soon expires by itself.
func (e *Engine) ReleaseDetached(ctx context.Context, d Detached) error {
	req, err := e.transferDetached(ctx, d, driver.NewID(e.id), driver.CallTimeout)
	if err == nil {
		_, _ = fetch(ctx, e, &e.upkeep, func(ctx context.Context) (bool, error) { return e.store.Release(ctx, req) })
	}
	return err
}

func (e *Engine) transferDetached(ctx context.Context, d Detached, id string, ttl time.Duration) (driver.Request, error) {
	req := driver.Request{Name: d.Name, ID: id, Mode: d.Mode, Limit: d.Limit, TTL: ttl}
	if err := e.releaseFormerID(ctx, d); err != nil {
		return req, err
	}
	reply, err := fetch(ctx, e, &e.upkeep, func(ctx context.Context) (driver.Reply, error) {
		return e.store.Transfer(ctx, driver.Transfer{Request: req, From: d.ID})
	})
	if err == nil && !reply.Granted {
		err = lostError(d.Name, ticketGone)
	}
	return req, err
}
