package core

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// A run of local passing is bounded, so that other clients get the lock too (G8).
const (
	maxTurns = 1 << driver.TurnBits
	maxRun   = 10 * time.Millisecond
)

// Release ends the lease, and frees the lock unless another lease has it.
func (l *Lease) Release() error {
	e, cl, ctx := l.engine, l.claim, context.Background()
	if len(l.rest()) > 0 {
		return l.releasePermits()
	}
	now := e.lock()
	if l.released != 0 {
		e.unlock()
		return nil
	}
	unused := l.unlink(now)
	err := cl.lost.orNil()
	var own *releaseCall
	var removing *removal
	switch {
	case err == nil && unused:
		own = e.beginFreeing(cl, now)
	case err == nil:
		e.reportRelease(l, nil)
	case unused:
		removing = e.removeInBackground(cl, now)
	}
	e.unlock()

	if own != nil {
		err = l.free(own)
	}
	removing.await(ctx, cleanupTimeout)
	e.reporter.awaitDelivery(ctx, l.stream, deliveryTimeout)
	return err
}

// unlink ends the lease, and reports whether nobody uses its claim any more.
func (l *Lease) unlink(now life.Time) (unused bool) {
	e, cl := l.engine, l.claim
	e.noteExpiry(cl, now)
	l.released = now
	l.end(context.Canceled)
	cl.leases = slices.DeleteFunc(cl.leases, func(other *Lease) bool { return other == l })
	return len(cl.leases) == 0 && !e.pass(cl, now)
}

// pass gives a claim whose leases are all released to the next local waiter,
// without a round trip, if the run is young and that waiter asked for the same.
func (e *Engine) pass(cl *claim, now life.Time) bool {
	waiters := e.lines[cl.name]
	if waiters == nil || waiters.Head().Terms != *cl.terms {
		return false
	}
	onItsTerms := cl.life.Renewed && cl.life.MaxHold == cl.terms.MaxHold // see takeOver
	passable := cl.lost == nil && cl.terms.Mode == driver.Exclusive && onItsTerms && !cl.recorded
	young := cl.token%maxTurns < maxTurns-1 && now-cl.since < maxRun
	if !passable || !young {
		return false
	}
	w := waiters.Head().Caller
	if w.MaxHold > 0 {
		e.drive(cl, now, life.Event{Kind: life.Passed})
	}
	cl.token++
	cl.attach(w.lease)
	e.stepLine(w, now, line.Event{Kind: line.Passed})
	if w.withdrawn != nil {
		cl.superseded, w.withdrawn.next = w.withdrawn, cl.superseded
	}
	return true
}

// beginFreeing returns the call that removes a valid claim, for its caller to give to free.
// It passes no limiter: others are waiting for the lock.
func (e *Engine) beginFreeing(cl *claim, now life.Time) *releaseCall {
	e.drive(cl, now, life.Event{Kind: life.Released})
	c := cl.call.job.(*releaseCall)
	e.upkeep.dequeue(&c.call)
	c.begin(e, now)
	return c
}

func (l *Lease) free(c *releaseCall) error {
	e, cl, ctx := l.engine, l.claim, context.Background()
	err := c.send(e)

	now := e.lock()
	c.end(e, now, err)
	var explained chan error
	if c.missing && now < cl.life.ValidUntil() { // later it may simply have expired, after the work was done
		explained = make(chan error, 1)
		e.spawn(func() { explained <- l.explainMissing() })
	} else {
		e.reportRelease(l, err)
	}
	e.unlock()

	if explained != nil {
		err = <-explained
	}
	for r := cl.superseded; r != nil && err == nil; r = r.next { // or the lock may seem busy to the very next caller
		r.await(ctx, line.AnswerTimeout)
	}
	return err
}

// explainMissing is for a valid lease that the store did not have at its release. That is a
// loss, unless the store was recovering, and so nobody else could have the lock.
func (l *Lease) explainMissing() (err error) {
	e := l.engine
	if e.can.Recovery > 0 && e.open.Err() == nil {
		_ = e.store.CheckIncarnation(e.open) // without an answer, it is safer to report a loss
	}
	e.lock()
	defer e.unlock()
	if l.released >= e.recovery.endsAt {
		err = lostError(l.name, goneAtStore)
	}
	e.reportRelease(l, err)
	return err
}

// removeInBackground removes a claim that has no leases, without keeping its caller.
func (e *Engine) removeInBackground(cl *claim, now life.Time) *removal {
	if e.closed && cl.life.State() == life.Lost { // the store may be closed
		return nil
	}
	return e.remove(cl, now, life.Released)
}
