package etcdlock

import (
	"context"
	"math"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const expiryInterval = 250 * time.Millisecond

// keptClaims is the claims whose keys may be on a lease that is kept alive. Other claims
// can keep such a key from expiring, so the client deletes it when its own time is up (G2).
// The store's mutex guards all of it.
type keptClaims struct {
	byID     map[string]*keptClaim
	soonest  instant // no entry is due before then
	expiring bool    // keepExpiring runs
}

type keptClaim struct {
	name     string
	title    title
	created  int64 // the revision that made the key, or 0 if none is to be deleted
	deadline instant

	// overdue is set until a deletion is confirmed. One may arrive at any time, so
	// meanwhile the key must be neither granted nor renewed (G1).
	overdue bool

	// lease is the one that the key is on. It is nil while a move may still take effect, since that
	// could put the key on a lease that ends sooner than a keep-alive has promised (G1).
	lease    *etcdLease
	since    instant // as the key's value has it
	moves    int     // under way
	furthest instant // the latest end of a lease that a move was sent for
}

// keep returns a claim's entry, which it makes if need be, and extends it.
func (s *store) keep(req driver.Request, deadline instant) *keptClaim {
	k := s.kept.byID[req.ID]
	if k == nil {
		k = &keptClaim{name: req.Name}
		s.kept.byID[req.ID] = k
		s.kept.soonest = min(s.kept.soonest, deadline)
	}
	if !s.kept.expiring {
		s.kept.expiring = true
		s.background.Go(s.keepExpiring)
	}
	k.extend(deadline)
	return k
}

// extend postpones the deadline. It reports false if the key is already being deleted.
func (k *keptClaim) extend(deadline instant) bool {
	k.deadline = max(k.deadline, deadline)
	return !k.overdue
}

// leaseFor points k at the key that st describes. It returns the lease to keep alive, or nil if
// the key has to be moved.
func (k *keptClaim) leaseFor(own title, st claimState) *etcdLease {
	k.title = own
	if k.created != st.created || k.since != st.since {
		k.created, k.lease = st.created, nil
	}
	return k.lease
}

// beginMove comes before the choice of a lease, which therefore covers all that was promised.
func (k *keptClaim) beginMove() {
	k.moves++
	k.lease = nil
}

// endMove notes when the move's lease ends, since a move that went unanswered may still arrive.
func (k *keptClaim) endMove(until instant) {
	k.moves--
	k.furthest = max(k.furthest, until)
}

// confirmMove notes that the key was put on l. A move to a lease that ends no later now does nothing.
func (k *keptClaim) confirmMove(l *etcdLease, since instant) {
	if k.moves == 0 && l.until >= k.furthest && l.sureOfTerm {
		k.lease, k.since = l, since
	}
}

// asMove runs an Acquire as a move, since it may put the key on another lease without prolong.
func (a *attempt) asMove(ctx context.Context, acquire func(context.Context) (driver.Reply, error)) (reply driver.Reply, err error) {
	a.mu.Lock()
	k := a.kept.byID[a.req.ID]
	if k != nil {
		k.extend(a.began.add(a.req.PlaceTTL()))
		k.beginMove()
	}
	a.mu.Unlock()
	if k != nil {
		err = a.deleteIfOverdue(ctx, k)
	}
	if err == nil {
		reply, err = acquire(ctx)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case k != nil:
		k.endMove(a.furthest)
	case err != nil && a.furthest != 0:
		k = a.keep(a.req, a.furthest)
		k.furthest = max(k.furthest, a.furthest)
	}
	return reply, err
}

// deleteIfOverdue deletes the key of a claim that is overdue. It takes the mutex itself.
func (s *store) deleteIfOverdue(ctx context.Context, k *keptClaim) error {
	s.mu.Lock()
	overdue, own, created := k.overdue, k.title, k.created
	s.mu.Unlock()
	if !overdue {
		return nil
	}
	if _, err := s.remove(ctx, k.name, own.validFor(created)...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if k.created == created {
		k.created, k.overdue, k.lease = 0, false, nil
	}
	return nil
}

// keepExpiring deletes overdue keys for as long as there are kept claims.
func (s *store) keepExpiring() {
	for more := true; more && background.Sleep(s.open, expiryInterval); {
		var overdue []*keptClaim
		overdue, more = s.findOverdue()
		if len(overdue) == 0 {
			continue
		}
		// A key whose deletion fails is still overdue in the next round.
		ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
		background.Each(len(overdue), lanes*maxBatch, func(i int) { _ = s.deleteIfOverdue(ctx, overdue[i]) })
		cancel()
	}
}

// findOverdue returns the claims whose time is up, and drops the entries that are of no more use.
// It takes the mutex itself.
func (s *store) findOverdue() (overdue []*keptClaim, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := instantOf(time.Now()); now > s.kept.soonest {
		s.kept.soonest = math.MaxInt64
		for id, k := range s.kept.byID {
			switch {
			case k.overdue || k.created != 0 && now > k.deadline:
				k.overdue = true
				overdue = append(overdue, k)
				s.kept.soonest = now
			case k.created == 0 && k.moves == 0 && now > max(k.deadline, k.furthest):
				delete(s.kept.byID, id)
			default:
				s.kept.soonest = min(s.kept.soonest, k.deadline)
			}
		}
	}
	s.kept.expiring = len(s.kept.byID) > 0
	return overdue, s.kept.expiring
}
