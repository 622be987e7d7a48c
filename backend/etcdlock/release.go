package etcdlock

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// maxRevokeWait bounds what tidying up may add to a call that has already succeeded.
const maxRevokeWait = 500 * time.Millisecond

func (s *store) Release(ctx context.Context, req driver.Request) (missing bool, _ error) {
	s.mu.Lock()
	s.stopWaiting(req)
	st := s.claims[req.ID]
	delete(s.claims, req.ID)
	s.mu.Unlock()
	return call(ctx, s, func(ctx context.Context) (bool, error) {
		removed, err := s.release(ctx, req, s.titleOf(req, st))
		if err != nil {
			return false, err
		}
		st.slotOn.freeSlot()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.kept.byID, req.ID)
		return !removed, nil
	})
}

// release deletes the key that the claim is expected to own, or else one that a transfer gave it.
// It looks for that as it writes the tombstone, so no late transfer can slip between the two (G9).
func (s *store) release(ctx context.Context, req driver.Request, expected title) (removed bool, _ error) {
	t := &txn{
		ctx: ctx, name: req.Name, when: expected.valid(),
		then:      []clientv3.Op{clientv3.OpDelete(expected.key)},
		otherwise: []clientv3.Op{clientv3.OpGet(s.keys.lock(req.Name), clientv3.WithPrefix())},
	}
	if req.InDoubt {
		l, err := s.leases.forRecord(ctx, driver.TombstoneTTL)
		if err != nil {
			return false, err
		}
		tombstone := clientv3.OpPut(s.keys.tombstone(req.ID), "", clientv3.WithLease(l.id))
		t.then, t.otherwise = append(t.then, tombstone), append(t.otherwise, tombstone)
	}
	if err := s.do(t); err != nil || t.succeeded {
		return t.succeeded, err
	}
	own, found := s.keys.queue(t.results[0].GetResponseRange().Kvs).find(req.ID)
	if !found {
		return false, nil
	}
	removed, err := s.evict(ctx, req.Name, own, s.titleOf(req, own.asHolder()).validFor(own.CreateRevision)...)
	return removed, mayHaveStored(err)
}

func (s *store) Break(ctx context.Context, name, id string) (broken bool, _ error) {
	return call(ctx, s, func(ctx context.Context) (bool, error) {
		for {
			q, _, err := s.read(ctx, name)
			if err != nil {
				return false, driver.NotSent(err)
			}
			holder, found := q.holders().find(id)
			if !found {
				return false, nil
			}
			if broken, err := s.evict(ctx, name, holder, holder.unchanged()); broken || err != nil {
				return broken, err
			}
		}
	})
}

// unchanged is true until c is renewed, transferred or deleted.
func (c claim) unchanged() clientv3.Cmp { return unchanged(string(c.Key), c.ModRevision) }

// evict is remove for a claim that was read.
func (s *store) evict(ctx context.Context, name string, c claim, when ...clientv3.Cmp) (bool, error) {
	removed, err := s.remove(ctx, name, when...)
	if removed {
		s.revokeLeftBy(c)
	}
	return removed, err
}

// remove deletes the key that the conditions name, if they are true.
func (s *store) remove(ctx context.Context, name string, when ...clientv3.Cmp) (bool, error) {
	t := &txn{ctx: ctx, name: name, when: when, then: []clientv3.Op{clientv3.OpDelete(string(when[0].KeyBytes()))}}
	err := s.do(t)
	return t.succeeded, err
}

// revokeLeftBy revokes the lease that c's key has left, if a transfer got it for that key alone.
// A ticket's lease could otherwise stay for ever, since each election starts its 30 days again.
func (s *store) revokeLeftBy(c claim) {
	if c.date().Term != 0 {
		s.revoke(clientv3.LeaseID(c.Lease))
	}
}

// revoke is for a lease that no key is on, or can come to be. A failure only leaves it to expire.
func (s *store) revoke(lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(s.open, maxRevokeWait)
	defer cancel()
	_, _ = withLeader(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) { return s.client.Revoke(ctx, lease) })
}
