package core

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// composite is what a lease has beyond its own claim if a Recipe took it. Only lost
// changes once the lease is handed out.
type composite struct {
	rest []*Lease // its further permits, of which users' code does not hear
	lost error    // the first loss of any permit

	asked
}

// asked is what a lease's call has asked for.
type asked struct {
	names       []string
	weight      int
	priority    int
	hasPriority bool
}

// rest returns the lease's further permits.
func (l *Lease) rest() []*Lease {
	if l.composite == nil {
		return nil
	}
	return l.composite.rest
}

// Weight returns how many permits the lease stands for, or 1.
func (l *Lease) Weight() int {
	if l.composite == nil {
		return 1
	}
	return max(l.composite.weight, 1)
}

// Priority returns the priority with which the lease was taken, if it has one, and the
// names that its call asked for.
func (l *Lease) Priority() (priority int, names []string, ok bool) {
	if c := l.composite; c != nil {
		return c.priority, c.names, c.hasPriority
	}
	return 0, nil, false
}

// takeOver makes l the one lease for those that a recipe has taken, and gives them the limits on time of s.
func (l *Lease) takeOver(ctx context.Context, parts []*Lease, names []string, s Settings) {
	e, first := l.engine, parts[0]
	if !s.Renewed {
		_ = e.await(ctx, &e.upkeep, func(context.Context) error { return e.renew(claimsOf(parts)) }) // or else it ends sooner
	}
	now := e.lock()
	defer e.unlock()
	l.composite = &composite{asked: asked{names, s.Weight, s.Priority, s.HasPriority}}
	first.claim.attach(l)
	first.unlink(now)
	for _, part := range parts[1:] {
		l.addPermit(part)
	}
	e.limit(claimsOf(parts), s, now)
}

// limit gives claims that hold the limits on time of s, from now.
func (e *Engine) limit(claims []*claim, s Settings, now life.Time) {
	for _, cl := range claims {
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
	l.composite = &composite{asked: c.asked}
	for _, other := range c.rest {
		l.addPermit(other.claim.attachHidden(l))
	}
}

// attachHidden returns a further lease on cl for the caller of l, who does not hear of it.
func (cl *claim) attachHidden(l *Lease) *Lease {
	part := &Lease{engine: l.engine, base: l.base, name: l.name, asked: l.asked}
	cl.attach(part)
	return part
}

// releasePermits is Release for a lease with further permits. It releases them all side by
// side, and reports once.
func (l *Lease) releasePermits() error {
	e := l.engine
	now := e.lock()
	if l.released != 0 {
		e.unlock()
		return nil
	}
	_ = l.validity(now) // so that a loss is the cause for its contexts
	parts := append([]*Lease{l.claim.attachHidden(l)}, l.rest()...)
	l.unlink(now)
	e.tasks++ // closing waits for the report
	e.unlock()

	errs := releaseEach(parts)
	err := cmp.Or(errs...)
	if i := slices.IndexFunc(errs, func(err error) bool { return lossIn(err) != nil }); i >= 0 {
		err = errs[i]
	}

	e.lock()
	if e.tasks--; l.composite.lost == nil {
		e.reportRelease(l, err)
	}
	e.unlock()
	e.reporter.awaitDelivery(context.Background(), l.stream, deliveryTimeout)
	return err
}

func claimsOf(leases []*Lease) []*claim {
	claims := make([]*claim, len(leases))
	for i, l := range leases {
		claims[i] = l.claim
	}
	return claims
}
