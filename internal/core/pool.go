package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// maxIdlePools is how many pools an engine remembers that no caller is asking for.
const maxIdlePools = 8

// pool is what the callers share that ask for one list of names on the same terms. So a thousand
// of them try each name once, and have one place in each queue.
//
// It has stand-ins exactly while callers wait.
type pool struct {
	names   []string
	terms   Terms
	members []member // by index in names

	callers  int
	waiting  []*poolCaller // in order of arrival
	standIns *standIns
}

// member is what a client knows of one name of a pool.
type member struct {
	claim  *claim    // the last that won it for the pool
	tries  int       // under way
	busyAt life.Time // when the last try began that found it busy
}

// AcquireAny takes the first of names that is free, or else the first to come free.
func (e *Engine) AcquireAny(ctx context.Context, names []string, s Settings) (*Lease, error) {
	if s.waits() && e.blocksAll(scopeFor(ctx, s), names, s) {
		return nil, fmt.Errorf("%w: the caller itself holds every lock of the pool that begins with %q", ErrDeadlock, names[0])
	}
	s.Reenter = false
	if !s.needsRecipe() {
		return e.acquireAny(ctx, names, s, e.now())
	}
	if err := CheckPool(names); err != nil {
		return nil, err
	}
	if s.Weight > 1 {
		return nil, driver.Invalidf("a pool takes no weight: ask for the permits of one name")
	}
	return e.acquireByRecipe(ctx, slices.Clone(names), s, e.now(), nil)
}

func (e *Engine) acquireAny(ctx context.Context, names []string, s Settings, start life.Time) (*Lease, error) {
	p, err := e.enterPool(names, s.Terms)
	if err != nil {
		return nil, err
	}
	defer e.leavePool(p)
	if lease, err := e.tryEach(ctx, p, s, start, false); lease != nil || err != nil {
		return lease, err
	}
	if s.waits() {
		return e.awaitAny(ctx, p, s, start)
	}
	if lease, err := e.tryEach(ctx, p, s, start, true); lease != nil || err != nil {
		return lease, err
	}
	return e.acquire(ctx, names[0], s, start, nil) // for the error, and for the observers
}

// tryEach tries one name at a time: a caller that held several for a moment could turn others away
// from a pool with room for all. It returns neither a lease nor an error if all were busy.
func (e *Engine) tryEach(ctx context.Context, p *pool, s Settings, start life.Time, alsoBeingTried bool) (*Lease, error) {
	for i := 0; ; i++ {
		now := e.lock()
		for i < len(p.names) && p.passesOver(i, start, alsoBeingTried) {
			i++
		}
		if i == len(p.names) || s.waits() && len(p.waiting) > 0 { // a name that is free goes to those who wait
			e.unlock()
			return nil, nil
		}
		m := &p.members[i]
		m.tries++
		e.unlock()

		free, err := e.tryAll(ctx, p.names[i:i+1], s, start, nil)
		busy := errors.Is(err, ErrBusy)

		e.lock()
		m.tries--
		if len(free) > 0 {
			m.claim = free[0].claim
		} else if busy {
			m.busyAt = max(m.busyAt, now)
		}
		e.unlock()
		if len(free) > 0 {
			return free[0], nil
		} else if err != nil && !busy {
			return nil, err
		}
	}
}

// passesOver reports whether a caller that began at start has nothing to gain from trying a name.
func (p *pool) passesOver(i int, start life.Time, alsoBeingTried bool) bool {
	m := &p.members[i]
	taken := m.claim != nil && m.claim.life.State() == life.Held || m.tries > 0 && !alsoBeingTried
	return m.busyAt > start || taken && p.terms.Mode == driver.Exclusive
}

// enterPool checks names only if they are new to the engine, since that takes as long as a round trip.
func (e *Engine) enterPool(names []string, terms Terms) (*pool, error) {
	if p := e.enterKnownPool(names, terms, nil); p != nil {
		return p, nil
	}
	if err := CheckPool(names); err != nil {
		return nil, err
	}
	return e.enterKnownPool(names, terms, &pool{names: slices.Clone(names), terms: terms, members: make([]member, len(names))}), nil
}

// enterKnownPool counts a caller of the pool. If there is no such pool it adds fresh, which may be nil.
func (e *Engine) enterKnownPool(names []string, terms Terms, fresh *pool) *pool {
	if len(names) == 0 {
		return nil
	}
	e.lock()
	defer e.unlock()
	for _, p := range e.pools[names[0]] {
		if p.terms == terms && slices.Equal(p.names, names) {
			p.callers++
			e.idlePools = slices.DeleteFunc(e.idlePools, func(idle *pool) bool { return idle == p })
			return p
		}
	}
	if fresh != nil {
		fresh.callers, e.pools[names[0]] = 1, append(e.pools[names[0]], fresh)
	}
	return fresh
}

func (e *Engine) leavePool(p *pool) {
	e.lock()
	defer e.unlock()
	if p.callers--; p.callers == 0 {
		e.idlePools = append(e.idlePools, p)
	}
	if len(e.idlePools) <= maxIdlePools {
		return
	}
	oldest := e.idlePools[0]
	first := oldest.names[0]
	e.idlePools = slices.Delete(e.idlePools, 0, 1)
	e.pools[first] = slices.DeleteFunc(e.pools[first], func(other *pool) bool { return other == oldest })
	if len(e.pools[first]) == 0 {
		delete(e.pools, first)
	}
}
