package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

// judge is what the guarantees are checked against. It shares no rule with the product.
type judge struct {
	holds   map[string][]*hold // by name
	tokens  map[string]int64   // the latest of each name
	broken  map[string]bool    // holders that an operator has tried to break, by ID, and their clients
	results map[string]string  // of Once
	periods map[time.Time]bool // those with a success
	tickets []*ticket

	candidates map[string][]*waiter // those with a priority, by name
}

func newJudge() judge {
	return judge{
		holds: map[string][]*hold{}, tokens: map[string]int64{}, broken: map[string]bool{},
		results: map[string]string{}, periods: map[time.Time]bool{}, candidates: map[string][]*waiter{},
	}
}

// terms is a mode, and the limit and further weight of a permit.
type terms struct {
	mode  dibs.Mode
	limit int
	extra int // how many permits it has beyond the first
}

func (t terms) option() dibs.Option {
	switch t.mode {
	case dibs.Shared:
		return dibs.WithShared()
	case dibs.Permit:
		return dibs.WithLimit(t.limit)
	}
	return dibs.WithExclusive()
}

// hold is a lease, or a ticket if it has none.
type hold struct {
	terms
	id    string
	by    *process
	lease *dibs.Lease
	until time.Time // when it was last looked at
	asked time.Time
	ttl   time.Duration
}

// notePause keeps the validity of leases that cannot be asked during a pause.
func (w *world) notePause(p *process) {
	for _, holds := range w.holds {
		for _, h := range holds {
			if h.by == p {
				h.until = h.lease.ValidUntil()
			}
		}
	}
}

func (w *world) valid(h *hold) bool {
	if h.lease != nil && h.by.fault != "pause" {
		h.until = h.lease.ValidUntil()
	}
	return time.Now().Before(h.until) && !w.mayBeBroken(h) && !w.exposed(h)
}

// mayBeBroken goes by the client for a lease with a weight, which shows only one of its IDs.
func (w *world) mayBeBroken(h *hold) bool {
	return w.broken[h.id] || h.extra > 0 && w.broken[driver.ClientOf(h.id)]
}

// enter checks a lease that a call has just been given.
func (c *call) enter(lease *dibs.Lease) {
	w, p, t := c.world, c.process, c.terms
	w.count("acquisitions")
	if w.values != nil {
		w.count("acquisitions on caslock")
	}
	name, h := lease.Name(), &hold{terms: t, id: peek.ID(lease), by: p, lease: lease, until: lease.ValidUntil(), asked: c.began, ttl: c.ttl}
	w.log("host %d holds %q: %v, token %d, as %s, for %v", p.on.number, name, t, lease.Token(), h.id, time.Until(h.until))
	if !w.admit(name, h) {
		return
	}
	if exclusive := t.mode == dibs.Exclusive; exclusive && lease.Token() <= w.tokens[name] || !exclusive && lease.Token() != 0 {
		w.failf("G7: %q has token %d in %s mode, after %d", name, lease.Token(), t.mode, w.tokens[name])
	} else if exclusive {
		w.tokens[name] = lease.Token()
	}
}

// admit reports whether h is valid, and then checks it against the others that are.
func (w *world) admit(name string, h *hold) bool {
	if !time.Now().Before(h.until) || w.mayBeBroken(h) || w.exposed(h) {
		return false
	}
	all := append(slices.DeleteFunc(w.holds[name], func(other *hold) bool { return !w.valid(other) }), h)
	total := 0
	for _, other := range all {
		total += 1 + other.extra
	}
	for _, other := range all {
		if len(all) > 1 && (other.mode != h.mode || h.mode == dibs.Exclusive) || h.mode == dibs.Permit && other.limit < total {
			w.failf("G1: %s holds %q as %v beside %s as %v, of %d", h.id, name, h.terms, other.id, other.terms, total)
		}
	}
	w.holds[name] = all
	return true
}

// waiter is a call for an exclusive lock that waits for ever.
type waiter struct {
	since    time.Time
	by       *process
	priority *int
}

// checkOrder is for a call that began then, and has the lock.
func (c *call) checkOrder(name string) {
	for _, other := range c.lines[name] {
		if other.since.Before(c.began) && c.troubledUntil.Before(other.since) && !c.breaks && !c.forgotSince(other.since) {
			c.failf("G8: a call for %q has overtaken one that came %v earlier", name, c.began.Sub(other.since))
		}
	}
}

// checkPriority is for a call that has a priority and the lock. Another has a second to be seen.
func (c *call) checkPriority(name string) {
	for _, other := range c.candidates[name] {
		seen := other.since.Add(time.Second)
		first := *other.priority > *c.priority && seen.Before(time.Now()) || *other.priority == *c.priority && seen.Before(c.began)
		untroubled := other.by.troubledUntil.Before(other.since) && c.troubledUntil.Before(c.began) && !c.forgotSince(other.since.Add(-c.recovery))
		if first && untroubled && c.memory != nil {
			c.failf("priority %d has overtaken priority %d, which has waited for %q for %v", *c.priority, *other.priority, name, time.Since(other.since))
		}
	}
}

// checkHeard is for the end of some work.
func (c *call) checkHeard(ctx context.Context, lease *dibs.Lease) {
	if until := lease.ValidUntil(); time.Now().After(until) && ctx.Err() == nil && c.pausedUntil.Before(until) {
		c.failf("G6: the work on %q goes on after its lease", lease.Name())
	}
}

// checkOutcome wants a cause for every failure.
func (c *call) checkOutcome(ctx context.Context, err error) {
	troubled := c.troubledUntil.After(c.began.Add(-c.ttl))
	_, hasDeadline := ctx.Deadline()
	switch {
	case err == nil:
		c.count("outcome done")
	case errors.Is(err, dibs.ErrBusy) && errors.Is(err, dibs.ErrUnavailable):
		c.failf("both busy and unavailable: %v", err)
	case errors.Is(err, dibs.ErrClosed):
		c.count("outcome closed")
		if !troubled {
			c.failf("nobody has closed it: %v", err)
		}
	case errors.Is(err, dibs.ErrLost):
		c.count("outcome lost")
		if !troubled && !c.mayLapse && !c.mayBeDisplaced() && !slices.ContainsFunc(c.ids, func(id string) bool { return c.broken[id] }) {
			c.failf("G10: with no cause: %v", err)
		}
	case errors.Is(err, errRefused):
		c.count("outcome refused")
		if !troubled {
			c.failf("with no fault: %v", err)
		}
	case driver.IsRecovery(err):
		c.count("outcome recovering")
		if !hasDeadline && !c.boundedWait {
			c.failf("G13: a call that waits for ever has not waited out a recovery: %v", err)
		}
	case errors.Is(err, dibs.ErrUnavailable):
		c.count("outcome unavailable")
		if !troubled && ctx.Err() == nil && !hasDeadline {
			c.failf("with no fault: %v", err)
		}
	case errors.Is(err, dibs.ErrBusy):
		c.count("outcome busy")
		if !hasDeadline && !c.boundedWait {
			c.failf("a call that waits for ever has given up: %v", err)
		}
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		c.count("outcome cancelled")
	case !errors.Is(err, errOnPurpose):
		c.failf("an error of no known kind: %v", err)
	}
}
