package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// Lease is one caller's handle on a claim that won. Package dibs documents its methods.
//
// It is among its claim's leases from attach until it is released, and has that claim's
// token. Its contexts end at the latest when the claim stops holding, and never come back.
type Lease struct {
	engine *Engine
	base   context.Context // the acquirer's
	name   string
	asked  driver.Mode // re-entry may give it a stronger one
	stream *stream
	claim  *claim // fixed, like token, before the lease is handed out
	token  int64

	composite *composite // fixed too; nil unless a recipe took it

	began, released life.Time               // zero until then
	ended           error                   // the cause for its contexts
	signals         *signals                // made on demand
	cancelWork      context.CancelCauseFunc // of the function that Hold runs
}

// signals is how a lease's holder hears of its end, and that it is wanted. Most never ask.
type signals struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	wanted chan struct{} // made on demand
}

func (e *Engine) newLease(ctx context.Context, name string, s Settings) Lease {
	lease := Lease{engine: e, base: ctx, name: name, asked: s.Mode}
	if !s.hidden {
		lease.stream = e.reporter.newStream()
	}
	return lease
}

func (cl *claim) attach(lease *Lease) {
	lease.claim, lease.token = cl, cl.token
	cl.leases = append(cl.leases, lease)
}

// begin hands out a lease that was just attached. If the grant raced a cancellation
// or this process was paused, it hands the lock back. If it then returns no error, the
// caller should wait for another grant.
func (l *Lease) begin(ctx context.Context, start life.Time, cancelWork context.CancelCauseFunc) (usable bool, err error) {
	e := l.engine
	cancelled := cancellation(ctx)
	now := e.lock()
	if cancelled == nil && l.usable(now) {
		l.handOut(now, start, cancelWork)
		e.unlock()
		return true, nil
	}
	err = cancelled
	if err == nil && e.closed {
		err = ErrClosed
	}
	r := l.handBack(now)
	e.unlock()
	r.await(ctx, cleanupTimeout)
	return false, err
}

func (l *Lease) usable(now life.Time) bool {
	return !l.engine.closed && l.claim.life.ValidAt(now) && !slices.ContainsFunc(l.rest(), func(part *Lease) bool { return !part.usable(now) })
}

func (l *Lease) handOut(now, start life.Time, cancelWork context.CancelCauseFunc) {
	l.began, l.cancelWork = now, cancelWork
	l.engine.report(l, Acquired, start, nil)
}

// handBack ends a lease that no caller got. It returns the removal, if there is one.
func (l *Lease) handBack(now life.Time) *removal {
	for _, part := range l.rest() {
		part.handBack(now)
	}
	if !l.unlink(now) {
		return nil
	}
	return l.engine.removeInBackground(l.claim, now)
}

// observerBudget is how much of a new lease its observers may use up.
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

// noteExpiry loses cl if the clock says so, since its tick may come late.
func (e *Engine) noteExpiry(cl *claim, now life.Time) {
	if !cl.life.ValidAt(now) && cl.life.State() == life.Held {
		e.stepClaim(cl, now, life.Event{Kind: life.Look}, line.Details{})
	}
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
	case cl.life.Renewed && !e.closed:
		why = "could not be renewed in time"
	}
	if kind == Lost {
		cl.lost = &loss{cl.name, why}
	}
	for _, lease := range cl.leases {
		if kind == Lost {
			lease.lose(cl.lost)
		} else {
			lease.reportHolding(kind, err)
		}
	}
}

// lose ends the lease with a loss, unless it has lost another of its permits before.
func (l *Lease) lose(cause error) {
	l.end(cause)
	l.reportHolding(Lost, cause)
	if c := l.composite; c != nil && c.lost == nil {
		c.lost = cause
	}
}

// reportHolding reports on a lease that was handed out, and was not yet reported as lost.
func (l *Lease) reportHolding(kind ReportKind, err error) {
	if l.began != 0 && (l.composite == nil || l.composite.lost == nil) {
		l.engine.report(l, kind, l.began, err)
	}
}

// loss returns why the lease was lost, or nil.
func (l *Lease) loss() error {
	if c := l.composite; c != nil && c.lost != nil {
		return c.lost
	}
	return l.claim.lost.orNil()
}

// end cancels the lease's contexts.
func (l *Lease) end(cause error) {
	if l.ended != nil {
		return
	}
	l.ended = cause
	if l.signals != nil {
		l.signals.cancel(cause)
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
func (l *Lease) Token() int64 {
	if l.asked == driver.Permit && l.Weight() > 1 { // its claim may be an exclusive one
		return 0
	}
	return l.token
}

// Context returns a context that ends with the lease.
func (l *Lease) Context() context.Context {
	held := newScope(context.WithoutCancel(l.base), l)
	l.engine.lock()
	defer l.engine.unlock()
	if l.signals == nil {
		l.signals = &signals{}
		l.signals.ctx, l.signals.cancel = context.WithCancelCause(held)
		if l.ended != nil {
			l.signals.cancel(l.ended)
		}
	}
	return l.signals.ctx
}

// ValidUntil returns the time up to which the lock is surely held.
func (l *Lease) ValidUntil() time.Time {
	e := l.engine
	e.lock()
	until := l.validUntil()
	e.unlock()
	now := time.Now() // its wall clock may have been set since the epoch
	return now.Add(until - now.Sub(e.epoch))
}

func (l *Lease) validUntil() life.Time {
	until := l.claim.life.ValidUntil()
	if l.released != 0 {
		until = min(until, l.released)
	}
	for _, part := range l.rest() {
		until = min(until, part.validUntil())
	}
	return until
}

// Fresh reports whether the lease is valid, and has most of its TTL left.
func (l *Lease) Fresh() bool {
	now := l.engine.lock()
	defer l.engine.unlock()
	return l.claim.life.FreshAt(now)
}

// Wanted returns a channel that is closed if await returns true. The first call starts await,
// with a context that ends with the lease.
func (l *Lease) Wanted(await func(context.Context, *Engine) bool) <-chan struct{} {
	e, ctx := l.engine, l.Context()
	e.lock()
	defer e.unlock()
	if l.signals.wanted != nil {
		return l.signals.wanted
	}
	l.signals.wanted = make(chan struct{})
	if l.ended == nil && !e.closed {
		e.spawn(func() {
			if await(ctx, e) {
				close(l.signals.wanted)
			}
		})
	}
	return l.signals.wanted
}

// Extend renews the lease now.
func (l *Lease) Extend(ctx context.Context) error {
	if err := l.check(); err != nil {
		return err
	}
	e := l.engine
	err := e.await(ctx, &e.upkeep, func(context.Context) error {
		if l.check() != nil {
			return nil
		}
		return e.renew(append(claimsOf(l.rest()), l.claim))
	})
	if ended := l.check(); ended != nil {
		return ended
	}
	return err
}

// check returns ErrLost unless the lease is valid.
func (l *Lease) check() error {
	now := l.engine.lock()
	defer l.engine.unlock()
	return l.validity(now)
}

func (l *Lease) validity(now life.Time) error {
	l.engine.noteExpiry(l.claim, now)
	for _, part := range l.rest() {
		l.engine.noteExpiry(part.claim, now)
	}
	if l.released != 0 {
		return lostError(l.name, "was released")
	}
	return l.loss()
}
