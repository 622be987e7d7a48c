package core

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// silence is how much longer than usual the store may take to answer before a
// wait that timed out blames the store and not the holder.
const silence = 500 * time.Millisecond

func (l *line) timeout() time.Duration { return silence + 2*l.roundTrip }

// lastStretch is how long before its deadline w wants the store's word.
func (w *waiter) lastStretch() time.Duration { return min((w.deadline-w.start)/2, w.line.timeout()) }

// lastTolerance is how long the store may have kept a call when w's deadline comes.
func (w *waiter) lastTolerance() time.Duration { return max(w.lastStretch()*3/4, 2*w.line.roundTrip) }

// planLastCheck has the store asked shortly before w's deadline. After it there is
// no time to learn whether the store is still there.
func (e *Engine) planLastCheck(w *waiter, now life.Time) {
	if w.deadline == life.Never {
		return
	}
	stretch := w.lastStretch()
	w.lastCheck = time.AfterFunc(w.deadline-stretch-now, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if l, now := w.line, e.now(); !w.done && (w.arrival > l.heardUpTo || now-l.heardAt > stretch/2) {
			e.askNow(l, now)
		}
	})
}

// askNow has the store asked, and returns a channel that is closed once it has answered or failed.
func (e *Engine) askNow(l *line, now life.Time) <-chan struct{} {
	if cl := l.head.claim; cl.life.AskedAt() == life.Never {
		e.step(cl, now, life.Event{Kind: life.Woken})
	}
	return made(&l.answered)
}

// giveUp ends a wait whose context was cancelled, unless it has just ended anyway.
// It takes the mutex itself.
func (e *Engine) giveUp(ctx context.Context, w *waiter) error {
	why := ContextError(ctx)
	e.mu.Lock()
	if !w.done {
		e.fail(w, e.now(), why)
	}
	e.mu.Unlock()
	return w.result(ctx)
}

// whenAnswered is for a wait that is over. It returns a channel that is closed once the
// store has answered w's first attempt, or nil if that answer ends the wait by itself.
// It takes the mutex itself.
func (e *Engine) whenAnswered(w *waiter) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch l := w.line; {
	case l == nil && w.recovery == nil:
		w.waitOver = true
		return nil
	case l != nil && !w.inLine() && !driver.IsRecovery(l.trouble):
		return made(&l.answered)
	}
	now := make(chan struct{})
	close(now)
	return now
}

// dismiss ends those waits that ran out of time with no word from the store. In a flood
// they are thousands, and one by one they would keep the mutex from the calls that can
// still succeed. It takes the mutex itself.
func (e *Engine) dismiss(waiters []*waiter) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.now()
	for _, w := range waiters {
		if l := w.line; !w.done && (l == nil && w.recovery == nil || l != nil && l.trouble == nil && !w.inLine() && w.unheard(now)) {
			w.dismissed = true
			e.fail(w, now, errSilent)
		}
	}
}

// timeOut ends a wait that ran out of time. Its error also says whether a holder or
// the store was to blame, since an outage must never pass for busy. It takes the
// mutex itself.
func (e *Engine) timeOut(ctx context.Context, w *waiter, why error) error {
	e.leavers.Do(w)
	if w.dismissed {
		w.withdrawn.await(ctx, cleanupTimeout)
		return timeoutError(errSilent, why)
	}
	e.mu.Lock()
	now, l := e.now(), w.line
	if !w.done && w.inLine() && l.trouble == nil && w.unheard(now) {
		answered, timeout := e.askNow(l, now), l.timeout()
		e.mu.Unlock()
		awaitBriefly(ctx, timeout, answered, w.ready)
		e.mu.Lock()
		now = e.now()
	}
	if w.done {
		e.mu.Unlock()
		return w.result(ctx)
	}
	blame, timeout, silentAt := errSilent, cleanupTimeout, life.Never
	switch {
	case w.recovery != nil:
		blame = w.recovery
	case l != nil && l.trouble != nil:
		blame = l.trouble
	case l != nil && !w.unheard(now):
		blame, timeout = e.config.Busy(l.name, l.holder), l.timeout()
		if now < w.deadline { // which may cut the check below short
			silentAt = min(l.head.claim.life.AskedAt(), now) + w.lastTolerance()
		}
	}
	e.fail(w, now, why)
	e.mu.Unlock()

	// The withdrawal doubles as a last check, if the caller has time for it.
	removed := w.withdrawn.await(ctx, timeout)
	switch {
	case w.withdrawn == nil || !errors.Is(blame, ErrBusy):
	case removed && w.withdrawn.err != nil:
		blame = w.withdrawn.err
	case !removed && (ctx.Err() == nil || e.now() > silentAt):
		blame = errSilent
	}
	return timeoutError(blame, why)
}

// unheard reports whether the store has not answered since w came, or has kept the
// present call for too long.
func (w *waiter) unheard(now life.Time) bool {
	l := w.line
	tolerance := l.timeout()
	if now >= w.deadline {
		tolerance = w.lastTolerance()
	}
	return w.arrival > l.heardUpTo || now-l.head.claim.life.AskedAt() > tolerance
}

// result is the outcome of a wait that has ended. It needs no mutex.
func (w *waiter) result(ctx context.Context) error {
	if w.err != nil {
		w.withdrawn.await(ctx, cleanupTimeout)
	}
	return w.err
}

// await reports whether r, which may be nil, was tried within timeout. It needs no mutex.
func (r *removal) await(ctx context.Context, timeout time.Duration) bool {
	return r == nil || awaitBriefly(ctx, timeout, r.done, nil)
}
