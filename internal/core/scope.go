package core

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// scope is a context that carries leases. Re-entry follows it (G4), because Go
// has no thread identity.
type scope struct {
	context.Context
	leases []*Lease // sorted by name
	outer  *scope
}

type scopeKey struct{}

func newScope(parent context.Context, leases ...*Lease) *scope {
	return &scope{Context: parent, leases: leases, outer: scopeOf(parent)}
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// scopeFor returns the leases that a call may re-enter.
func scopeFor(ctx context.Context, s Settings) *scope {
	if !s.Reenter {
		return nil
	}
	return scopeOf(ctx)
}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func (s *scope) find(name string) *Lease {
	i, found := slices.BinarySearchFunc(s.leases, name, func(l *Lease, name string) int { return strings.Compare(l.name, name) })
	if !found {
		return nil
	}
	return s.leases[i]
}

// LeaseIn returns the innermost lease on name that ctx descends from, or nil.
func LeaseIn(ctx context.Context, name string) *Lease {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		if lease := s.find(name); lease != nil {
			return lease
		}
	}
	return nil
}

// validIn returns the lease on name in s itself, if it is this engine's and still holds.
func (e *Engine) validIn(s *scope, name string, now life.Time) *Lease {
	if held := s.find(name); held != nil && held.engine == e && held.ended == nil && held.usable(now) {
		return held
	}
	return nil
}

// reenter attaches lease to the claim of a valid lease in scope, if there is one. It
// is the first step of every acquisition, and refuses it if the engine is closed.
func (e *Engine) reenter(s *scope, lease *Lease, asked Settings, now life.Time) (bool, error) {
	if e.closed {
		return false, ErrClosed
	}
	for ; s != nil; s = s.outer {
		held := e.validIn(s, lease.name, now)
		if held == nil {
			continue
		}
		if _, once := driver.SplitOnce(lease.name); once {
			return false, fmt.Errorf("%w: Once for %s was called from its own function", ErrDeadlock, Quoted(lease.name))
		}
		if mode := held.claim.terms.Mode; mode != driver.Exclusive && mode != lease.asked {
			return false, fmt.Errorf("%w: %q is held in %s mode, and cannot be re-entered in %s mode", ErrDeadlock, lease.name, mode, lease.asked)
		}
		if held.claim.terms.Mode == driver.Permit && asked.Weight > held.Weight() {
			return false, fmt.Errorf("%w: %q is held with weight %d, and cannot be re-entered with weight %d", ErrDeadlock, lease.name, held.Weight(), asked.Weight)
		}
		held.claim.attach(lease)
		lease.share(held)
		return true, nil
	}
	return false, nil
}

// blocksAll reports whether the leases in scope keep a caller out of every one of names.
func (e *Engine) blocksAll(s *scope, names []string, asked Settings) bool {
	if s == nil || len(names) == 0 {
		return false
	}
	now := e.lock()
	defer e.unlock()
	return !slices.ContainsFunc(names, func(name string) bool { return !e.blocks(s, name, asked, now) })
}

func (e *Engine) blocks(s *scope, name string, asked Settings, now life.Time) bool {
	permits := map[*claim]bool{}
	for ; s != nil; s = s.outer {
		held := e.validIn(s, name, now)
		if held == nil {
			continue
		}
		if mode := held.claim.terms.Mode; mode == driver.Exclusive || mode != asked.Mode {
			return true
		}
		for _, cl := range append(claimsOf(held.rest()), held.claim) {
			permits[cl] = true
		}
	}
	return asked.Mode == driver.Permit && len(permits) >= asked.Limit
}
