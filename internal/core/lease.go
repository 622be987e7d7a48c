package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// A run of local passing is bounded, so that other clients get the lock too (G8).
const (
	maxTurns = 1 << driver.TurnBits
	maxRun   = 10 * time.Millisecond
)

// Lease is one caller's handle on a claim that won. Package dibs documents its methods.
type Lease struct {
	engine *Engine
	base   context.Context // the acquirer's
	name   string
	asked  driver.Mode // re-entry may give it a stronger one
	stream *stream
	claim  *claim // fixed, like token, before the lease is handed out
	token  int64

	began, released life.Time       // zero until then
	ended           error           // the cause for its contexts
	ctx             context.Context // made on demand
	cancel          context.CancelCauseFunc
	cancelWork      context.CancelCauseFunc // of the function that Hold runs
}

func (cl *claim) attach(lease *Lease) {
	lease.claim, lease.token = cl, cl.token
	cl.leases = append(cl.leases, lease)
}

// begin hands out a lease that was just attached. If the grant raced a cancellation
// or this process was paused, it hands the lock back; with no error either, the
// caller should wait for another. It takes the mutex itself.
func (l *Lease) begin(ctx context.Context, start life.Time, cancelWork context.CancelCauseFunc) (usable bool, err error) {
	e := l.engine
	cancelled := cancellation(ctx)
	e.mu.Lock()
	now := e.now()
	if cancelled == nil && l.usable(now) {
		l.handOut(now, start, cancelWork)
		e.mu.Unlock()
		return true, nil
	}
	err = cancelled
	if err == nil && e.closed {
		err = ErrClosed
	}
	r := l.handBack(now)
	e.mu.Unlock()
	r.await(ctx, cleanupTimeout)
	return false, err
}

func (l *Lease) usable(now life.Time) bool { return !l.engine.closed && l.claim.life.ValidAt(now) }

func (l *Lease) handOut(now, start life.Time, cancelWork context.CancelCauseFunc) {
	l.began, l.cancelWork = now, cancelWork
	l.engine.report(l, Acquired, start, nil)
}

// handBack ends a lease that no caller got. It returns the removal, if there is one.
func (l *Lease) handBack(now life.Time) *removal {
	if !l.unlink(now) {
		return nil
	}
	return l.engine.removeInBackground(l.claim, now)
}

// observerBudget is how much of a new lease its observers may use up. It needs no mutex.
func (l *Lease) observerBudget() time.Duration {
	span, terms := Forever, &l.claim.life.Terms
	if !terms.Renewed {
		span = terms.TTL
	}
	if terms.MaxHold > 0 {
		span = min(span, terms.MaxHold)
	}
	return min(span/20, deliveryTimeout)
}

// Release ends the lease, and frees the lock unless another lease has it.
func (l *Lease) Release() error {
	e, cl := l.engine, l.claim
	e.mu.Lock()
	if l.released != 0 {
		e.mu.Unlock()
		return nil
	}
	now := e.now()
	last := l.unlink(now)
	err := cl.lost.orNil()
	var behind *removal
	var needless *removal
	switch {
	case err != nil && last:
		behind = e.removeInBackground(cl, now)
	case err == nil && last:
		if err = e.free(cl, now); err == nil {
			needless = cl.superseded
		}
		fallthrough
	case err == nil:
		e.reportRelease(l, err)
	}
	e.mu.Unlock()

	behind.await(context.Background(), cleanupTimeout)
	for r := needless; r != nil; r = r.next { // or the lock may seem busy to the very next caller
		r.await(context.Background(), silence)
	}
	e.reporter.awaitDelivery(context.Background(), l.stream, deliveryTimeout)
	return err
}

// unlink ends the lease, and reports whether its claim is left with no use.
func (l *Lease) unlink(now life.Time) (last bool) {
	e, cl := l.engine, l.claim
	e.notice(cl, now)
	l.released = now
	l.end(context.Canceled)
	cl.leases = slices.DeleteFunc(cl.leases, func(other *Lease) bool { return other == l })
	return len(cl.leases) == 0 && (cl.lost != nil || !e.pass(cl, now))
}

// notice loses cl if the clock says so, which the timers may be late to see.
func (e *Engine) notice(cl *claim, now life.Time) {
	if !cl.life.ValidAt(now) && cl.life.State() == life.Held {
		e.step(cl, now, life.Event{Kind: life.Look})
	}
}

// pass gives a claim whose leases are all released to the next local waiter,
// without a round trip, if the run is young and that waiter asked for the same.
func (e *Engine) pass(cl *claim, now life.Time) bool {
	l := e.lines[cl.name]
	if l == nil || cl.recorded || cl.terms.Mode != driver.Exclusive || !cl.terms.Renewed || cl.token%maxTurns == maxTurns-1 || now-cl.since >= maxRun {
		return false
	}
	w := l.head
	if w.Terms != *cl.terms {
		return false
	}
	if w.MaxHold > 0 {
		e.step(cl, now, life.Event{Kind: life.Passed})
	}
	cl.token++
	cl.attach(w.lease)
	e.finish(w, now)
	if w.withdrawn != nil {
		cl.superseded, w.withdrawn.next = w.withdrawn, cl.superseded
	}
	return true
}

// free removes a valid claim on this goroutine. It lets go of the mutex meanwhile.
func (e *Engine) free(cl *claim, now life.Time) error {
	e.transition(cl, now, life.Event{Kind: life.Released})
	missing, answered, err := e.remove(cl, now)
	// Past its validity the claim may simply have expired, after the work was done.
	if missing && answered < cl.life.ValidUntil() && !e.mayHaveForgotten(now) {
		return lostError(cl.name, goneAtStore)
	}
	return err
}

// removeInBackground removes a claim without keeping its caller.
func (e *Engine) removeInBackground(cl *claim, now life.Time) *removal {
	if e.closed && cl.life.State() == life.Lost { // the store may be closed
		return nil
	}
	r := cl.watchRemoval()
	e.step(cl, now, life.Event{Kind: life.Released})
	return r
}

// notifyLeases acts on the news of a claim that has won. After a loss the claim stays
// in the store until its leases are released: their work may still be running.
func (e *Engine) notifyLeases(cl *claim, news life.News, err error) {
	kind, why := Lost, "expired"
	switch {
	case news == life.Unrenewed && e.closed:
		return
	case news == life.Unrenewed:
		kind = RenewalFailed
	case news == life.Dropped:
		why = goneAtStore
	case news == life.Overheld:
		why = fmt.Sprintf("was held for its limit of %v", cl.life.MaxHold)
	case cl.terms.Renewed && !e.closed:
		why = "could not be renewed in time"
	}
	if kind == Lost {
		cl.lost = &loss{cl.name, why}
		err = cl.lost
	}
	for _, lease := range cl.leases {
		if kind == Lost {
			lease.end(err)
		}
		if lease.began != 0 {
			e.report(lease, kind, lease.began, err)
		}
	}
}

// end cancels the lease's contexts.
func (l *Lease) end(cause error) {
	if l.ended != nil {
		return
	}
	l.ended = cause
	if l.cancel != nil {
		l.cancel(cause)
	}
	if l.cancelWork != nil {
		l.cancelWork(cause)
	}
}

// Name returns the name of the lock.
func (l *Lease) Name() string { return l.name }

// ID returns the ID of the lease's claim, as Inspect shows it.
func (l *Lease) ID() string { return l.claim.id }

// Token returns the fencing token.
func (l *Lease) Token() int64 { return l.token }

// Context returns a context that ends with the lease.
func (l *Lease) Context() context.Context {
	held := newScope(context.WithoutCancel(l.base), l)
	l.engine.mu.Lock()
	defer l.engine.mu.Unlock()
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(held)
		if l.ended != nil {
			l.cancel(l.ended)
		}
	}
	return l.ctx
}

// ValidUntil returns the time up to which the lock is surely held.
func (l *Lease) ValidUntil() time.Time {
	e := l.engine
	e.mu.Lock()
	until := l.claim.life.ValidUntil()
	if l.released != 0 {
		until = min(until, l.released)
	}
	e.mu.Unlock()
	now := time.Now() // its wall clock may have been set since the epoch
	return now.Add(until - now.Sub(e.epoch))
}

// Extend renews the lease now.
func (l *Lease) Extend(ctx context.Context) error {
	if err := l.check(); err != nil {
		return err
	}
	e := l.engine
	err := e.await(ctx, &e.upkeep, func(context.Context) error {
		e.mu.Lock()
		defer e.mu.Unlock()
		if l.released != 0 || !l.claim.life.ValidAt(e.now()) {
			return nil
		}
		return e.renew([]*claim{l.claim})
	})
	if ended := l.check(); ended != nil {
		return ended
	}
	return err
}

// check returns ErrLost unless the lease is valid. It takes the mutex itself.
func (l *Lease) check() error {
	e := l.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	return l.validity(e.now())
}

func (l *Lease) validity(now life.Time) error {
	l.engine.notice(l.claim, now)
	if l.released != 0 {
		return lostError(l.name, "was released")
	}
	return l.claim.lost.orNil()
}
