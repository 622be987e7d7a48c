package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// Forever is the Settings.Wait that only a context bounds.
const Forever = life.Never

// Terms is what a claim asks for. Waiters with equal terms can share one.
type Terms struct {
	Mode    driver.Mode
	Limit   int
	TTL     time.Duration
	MaxHold time.Duration
	Label   string
	PID     int // shown to operators, as is Label
	Renewed bool
}

// Settings is the options of one acquisition.
type Settings struct {
	Terms
	Wait    time.Duration
	Reenter bool

	Zone     *time.Location // of OncePer's periods
	NextTick time.Time      // see WithNextTick
	Dropped  func(error)    // see WithDropped

	resumes string // the ID of the detached holder to take over from
	single  bool   // it makes one attempt, so Wait only bounds a recovery
	hidden  bool   // it is dibs's own lock, of which users' code does not hear
}

// Acquire waits for a lock.
func (e *Engine) Acquire(ctx context.Context, name string, s Settings) (*Lease, error) {
	return e.acquire(ctx, name, s, e.now(), nil)
}

// acquire takes the mutex itself. The end of the lease calls cancelWork, if not nil.
func (e *Engine) acquire(ctx context.Context, name string, s Settings, start life.Time, cancelWork context.CancelCauseFunc) (*Lease, error) {
	asked := e.newLease(ctx, name, s)
	e.report(&asked, Waiting, start, nil)
	for {
		lease := new(asked)
		err := e.obtain(ctx, lease, s, start)
		if err == nil {
			var usable bool
			usable, err = lease.begin(ctx, start, cancelWork)
			if usable {
				e.reporter.awaitDelivery(ctx, lease.stream, lease.observerBudget())
				return lease, nil
			}
		}
		if err != nil {
			e.report(lease, Failed, start, err)
			e.reporter.awaitDelivery(ctx, lease.stream, deliveryTimeout)
			return nil, err
		}
	}
}

func (e *Engine) newLease(ctx context.Context, name string, s Settings) Lease {
	var reports *stream
	if !s.hidden {
		reports = e.reporter.newStream()
	}
	return Lease{engine: e, base: ctx, name: name, asked: s.Mode, stream: reports}
}

// obtain attaches lease to a claim that holds the lock, by re-entry or by waiting
// in line. It takes the mutex itself.
func (e *Engine) obtain(ctx context.Context, lease *Lease, s Settings, start life.Time) error {
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	w := &waiter{Terms: s.Terms, lease: lease, resumes: s.resumes, start: start, deadline: life.Never}
	if deadline, ok := ctx.Deadline(); ok {
		// It may be on the wall clock, which may have been set since the epoch.
		now := e.now()
		w.deadline = now + min(time.Until(deadline), life.Never-now)
	}
	var outer *scope
	if s.Reenter {
		outer = scopeOf(ctx)
	}
	cancellable := ctx.Done() != nil

	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return ErrClosed
	}
	now := e.now()
	if reentered, err := e.reenter(outer, lease, now); reentered || err != nil {
		e.mu.Unlock()
		return err
	}
	// To make the first call itself spares the usual, uncontended case two thread wake-ups.
	// But a store's client library may sleep through a cancellation.
	if call := e.arrive(w, now, s.Wait > 0 && !s.single, !cancellable || e.mayBeBrief(w, now)); call != nil {
		call.brief = cancellable
		e.sendOwn(&e.newWork, call)
	}
	if w.done {
		e.mu.Unlock()
		return w.result(ctx)
	}
	w.ready = make(chan struct{})
	e.mu.Unlock()

	var waitOver <-chan time.Time
	if s.Wait > 0 && s.Wait < Forever {
		timer := time.NewTimer(s.Wait - (e.now() - start))
		defer timer.Stop()
		waitOver = timer.C
	}
	var answered <-chan struct{}
	for {
		select {
		case <-w.ready:
			return w.result(ctx)
		case <-ctx.Done():
			if timedOut(ctx) {
				return e.timeOut(ctx, w, ContextError(ctx))
			}
			return e.giveUp(ctx, w)
		case <-waitOver:
			answered = e.whenAnswered(w) // however short the wait, the first attempt completes
		case <-answered:
			return e.timeOut(ctx, w, context.DeadlineExceeded)
		}
	}
}
