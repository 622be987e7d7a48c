package core

import (
	"context"
	"errors"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// composite is what a lease has beyond its own claim if a Recipe took it. Only lost
// changes once the lease is handed out.
type composite struct {
	rest []*Lease // its further permits, of which users' code does not hear
	lost error    // the first loss of any permit

	priority    int
	hasPriority bool
	names       []string // as its call gave them
}

// rest returns the lease's further permits.
func (l *Lease) rest() []*Lease {
	if l.composite == nil {
		return nil
	}
	return l.composite.rest
}

// Weight returns how many claims the lease has.
func (l *Lease) Weight() int { return 1 + len(l.rest()) }

// Priority returns the priority with which the lease was taken, if it has one, and the
// names that its call asked for.
func (l *Lease) Priority() (priority int, names []string, ok bool) {
	if c := l.composite; c != nil {
		return c.priority, c.names, c.hasPriority
	}
	return 0, nil, false
}

// takeOver makes l the one lease for those that a recipe has taken. Several permits come one
// by one, so they are renewed until then, and only from now on have the limits of s.
func (l *Lease) takeOver(ctx context.Context, parts []*Lease, names []string, s Settings) {
	e, first := l.engine, parts[0]
	if len(parts) > 1 && !s.Renewed {
		_ = e.await(ctx, &e.upkeep, func(context.Context) error { return e.renew(claimsOf(parts)) }) // or else it ends sooner
	}
	now := e.lock()
	defer e.unlock()
	l.composite = &composite{priority: s.Priority, hasPriority: s.HasPriority, names: names}
	first.claim.attach(l)
	first.unlink(now)
	for _, part := range parts[1:] {
		l.addPermit(part)
	}
	for i := 0; i < len(parts) && len(parts) > 1; i++ {
		cl := parts[i].claim
		cl.life.MaxHold, cl.life.Renewed = s.MaxHold, s.Renewed
		e.stepClaim(cl, now, life.Event{Kind: life.Passed}, line.Details{})
	}
}

func (l *Lease) addPermit(part *Lease) {
	l.composite.rest = append(l.composite.rest, part)
	part.cancelWork = func(cause error) {
		if errors.Is(cause, ErrLost) {
			l.lose(cause)
		}
	}
}

// share gives l, which re-enters held, the priority and all the permits of that.
func (l *Lease) share(held *Lease) {
	c := held.composite
	if c == nil {
		return
	}
	l.composite = &composite{priority: c.priority, hasPriority: c.hasPriority, names: c.names}
	for _, other := range c.rest {
		part := &Lease{engine: l.engine, base: l.base, name: l.name, asked: l.asked}
		other.claim.attach(part)
		l.addPermit(part)
	}
}

// releaseRest ends the lease, and releases its further permits.
func (l *Lease) releaseRest() {
	e := l.engine
	now := e.lock()
	_ = l.validity(now) // so that a loss is the cause
	l.end(context.Canceled)
	e.unlock()
	lost := releaseAll(l.rest())
	e.lock()
	defer e.unlock()
	if first, ok := errors.AsType[*loss](lost); ok && l.released == 0 {
		l.lose(first)
	}
}

func claimsOf(leases []*Lease) []*claim {
	claims := make([]*claim, len(leases))
	for i, l := range leases {
		claims[i] = l.claim
	}
	return claims
}
