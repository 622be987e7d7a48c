package dibs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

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

func (s *scope) Value(key any) any {
	switch key.(type) {
	case scopeKey:
		return s
	case driver.HolderIDKey:
		return s.leases[0].grant.req.ID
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

// FromContext returns the innermost lease on name that ctx descends from, or nil.
// The lease may have ended since.
func FromContext(ctx context.Context, name string) *Lease {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		if lease := s.find(name); lease != nil {
			return lease
		}
	}
	return nil
}

// reenter attaches lease to the grant of a valid lease in scope, if there is
// one. The caller holds mu.
func (c *Client) reenter(s *scope, lease *Lease, mode driver.Mode) (bool, error) {
	for ; s != nil; s = s.outer {
		held := s.find(lease.name)
		if held == nil || held.client != c || held.ended != nil || !held.grant.validAt(time.Now()) {
			continue
		}
		if _, once := splitOnce(lease.name); once {
			return false, fmt.Errorf("%w: Once for %s was called from its own function", ErrDeadlock, quoted(lease.name))
		}
		if held.mode() != driver.Exclusive && held.mode() != mode {
			return false, fmt.Errorf("%w: %q is held in %s mode, and cannot be re-entered in %s mode", ErrDeadlock, lease.name, held.mode(), mode)
		}
		held.grant.attach(lease)
		return true, nil
	}
	return false, nil
}
