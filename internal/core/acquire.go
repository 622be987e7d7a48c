package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// Acquire waits for a lock.
func (e *Engine) Acquire(ctx context.Context, name string, s Settings) (*Lease, error) {
	return e.acquire(ctx, name, s, e.now(), nil)
}

// acquire is for a call that began at start. The end of the lease cancels work, which may be nil.
func (e *Engine) acquire(ctx context.Context, name string, s Settings, start life.Time, work *work) (*Lease, error) {
	if s.needsRecipe() {
		return e.acquireByRecipe(ctx, []string{name}, s, start, work)
	}
	asked := e.newLease(ctx, name, s)
	e.report(&asked, Waiting, start, nil)
	for {
		lease, usable := new(asked), false
		err := e.obtain(ctx, lease, s, start, work.taken())
		if err == nil {
			usable, err = lease.begin(ctx, start, work.begin())
		}
		if usable || err != nil {
			return e.announce(ctx, lease, start, err)
		}
	}
}

// announce ends an acquisition that has failed with err, or else has handed out lease.
func (e *Engine) announce(ctx context.Context, lease *Lease, start life.Time, err error) (*Lease, error) {
	if err != nil {
		e.report(lease, Failed, start, err)
		e.reporter.awaitDelivery(ctx, lease.stream, deliveryTimeout)
		return nil, err
	}
	e.reporter.awaitDelivery(ctx, lease.stream, lease.observerBudget())
	return lease, nil
}

// obtain attaches lease to a claim that holds the lock, by re-entry or by waiting in line.
// taken is the other locks of its call so far.
func (e *Engine) obtain(ctx context.Context, lease *Lease, s Settings, start life.Time, taken []*Lease) error {
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	w := e.newWaiter(ctx, lease, s, start)
	cancellable := ctx.Done() != nil
	outer := scopeFor(ctx, s)

	now := e.lock()
	if reentered, err := e.reenter(outer, lease, s, now); reentered || err != nil {
		e.unlock()
		return err
	}
	e.arrive(w, now)
	own := e.takeFirstCall(w, now, cancellable)
	e.unlock()

	if own != nil {
		e.sendOwn(&e.newWork, own)
	}
	if timer := e.logLongWait(ctx, w, taken); timer != nil {
		defer timer.Stop()
	}
	select {
	case <-w.done:
	case <-ctx.Done():
		w.leaving = line.Event{Kind: line.Expired}
		if cause := cancellation(ctx); cause != nil {
			w.leaving.Kind, w.leaving.Err = line.Cancelled, cause
		}
		e.leavers.Do(w)
		<-w.done
	}
	if lease.stream != nil {
		lease.stream.holder = w.holder
	}
	if w.Result.Outcome == line.Granted {
		return nil
	}
	w.withdrawn.await(ctx, cleanupTimeout)
	return e.errorOf(ctx, w)
}

// leave ends the waits whose contexts have ended. In a flood they are thousands, and one
// by one they would keep the mutex from the calls that can still succeed.
func (e *Engine) leave(waiters []*waiter) {
	now := e.lock()
	defer e.unlock()
	for _, w := range waiters {
		e.stepLine(w, now, w.leaving)
	}
}

// errorOf is for a waiter that is done, and does not have the lock.
func (e *Engine) errorOf(ctx context.Context, w *waiter) error {
	result := w.Result
	err := result.Err
	switch {
	case result.Outcome == line.Busy && w.resumes != "":
		err = lostError(w.lease.name, ticketGone)
	case result.Outcome == line.Busy && w.call != nil:
		err = e.config.Busy(w.call.Names[0], w.holder)
	case result.Outcome == line.Busy:
		err = e.config.Busy(w.lease.name, result.Holder)
	}
	switch {
	case !result.TimedOut:
		return err
	case w.leaving.Kind == line.Expired:
		return timeoutError(err, ContextError(ctx))
	}
	return timeoutError(err, context.DeadlineExceeded)
}

// deadlineOf returns when ctx ends, or life.Never.
func (e *Engine) deadlineOf(ctx context.Context) life.Time {
	deadline, ok := ctx.Deadline()
	if !ok {
		return life.Never
	}
	now := e.now() // the deadline may be on the wall clock, which may have been set since the epoch
	return now + min(time.Until(deadline), life.Never-now)
}
