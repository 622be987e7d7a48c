package etcdlock

import (
	"context"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// maxKeepAliveWait bounds how long a renewal waits for a keep-alive before it moves the key (G10).
const maxKeepAliveWait = time.Second

// renewal is one claim's part in prolong.
type renewal struct {
	req   driver.Request
	st    claimState
	when  []clientv3.Cmp // further conditions
	reads []clientv3.Op  // their results come last

	kept  *keptClaim
	lease *etcdLease // the one to keep alive, if any

	confirmed *txn // nil on an error, or if a condition failed
	err       error
}

// prolong makes claims last for ttl from now, if their keys are still there.
//
// Moving a key to a newer lease always does that, but adds to etcd's history. So a key
// is moved once, to a lease that is then kept alive, and again only if that fails.
func (s *store) prolong(ctx context.Context, ttl time.Duration, renewals []*renewal, send func([]*txn)) {
	needed := instantOf(time.Now()).add(ttl)
	var staying, moving, overdue []*renewal
	s.mu.Lock()
	for _, r := range renewals {
		r.kept = s.keep(r.req, needed)
		if r.kept.overdue {
			overdue = append(overdue, r)
			continue
		}
		r.lease = r.kept.leaseFor(s.titleOf(r.req, r.st), r.st)
		if r.lease != nil && r.lease.term == s.term.Load() {
			staying = append(staying, r)
		} else {
			moving = append(moving, r)
		}
	}
	s.mu.Unlock()

	var others sync.WaitGroup
	if len(moving) > 0 {
		others.Go(func() { s.move(ctx, ttl, moving, send) })
	}
	for _, r := range overdue {
		others.Go(func() { r.err = s.deleteIfOverdue(ctx, r.kept) })
	}
	s.keepLeasesAlive(ctx, needed, min(ttl/10, maxKeepAliveWait), staying)
	s.move(ctx, ttl, s.confirm(ctx, staying, send), send)
	others.Wait()
}

// keepLeasesAlive sends keep-alives, and clears the lease of each renewal whose own did not
// succeed in time.
func (s *store) keepLeasesAlive(ctx context.Context, needed instant, wait time.Duration, renewals []*renewal) {
	sent := make([]*keepAlive, len(renewals))
	for i, r := range renewals {
		sent[i] = s.keepAlive(r.lease, needed)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for i, r := range renewals {
		if !sent[i].await(ctx) || r.lease.endIfRenewed(sent[i].asked) < needed {
			r.lease = nil
		}
	}
}

// confirm returns the renewals that a keep-alive has not settled.
//
// A keep-alive needs no quorum, so a leader that was deposed still answers it, and may later
// revoke a lease that its successor has renewed. It counts only if a transaction after it
// shows that the leader who granted the lease has no successor yet (G1).
func (s *store) confirm(ctx context.Context, renewals []*renewal, send func([]*txn)) (unsettled []*renewal) {
	var asking []*renewal
	var txns []*txn
	for _, r := range renewals {
		if r.lease == nil {
			unsettled = append(unsettled, r)
			continue
		}
		key := s.titleOf(r.req, r.st).key // a transfer would have taken it off this lease
		when := []clientv3.Cmp{createdAt(key, r.st.created), clientv3.Compare(clientv3.LeaseValue(key), "=", r.lease.id)}
		asking = append(asking, r)
		txns = append(txns, &txn{ctx: ctx, name: r.req.Name, when: append(when, r.when...), then: r.reads})
	}
	send(txns)
	for i, r := range asking {
		switch t := txns[i]; {
		case t.err != nil:
			r.err = t.err
		case t.succeeded && t.term == r.lease.term:
			r.confirmed = t
		default:
			unsettled = append(unsettled, r)
		}
	}
	return unsettled
}

// move puts keys on new leases, which can be kept alive.
func (s *store) move(ctx context.Context, ttl time.Duration, renewals []*renewal, send func([]*txn)) {
	groups := slices.Collect(slices.Chunk(renewals, maxKeys))
	background.Each(len(groups), len(groups), func(i int) { s.moveToOneLease(ctx, ttl, groups[i], send) })
}

func (s *store) moveToOneLease(ctx context.Context, ttl time.Duration, renewals []*renewal, send func([]*txn)) {
	s.mu.Lock()
	for _, r := range renewals {
		r.kept.beginMove()
	}
	s.mu.Unlock()

	l, err := s.keptLeases.forClaims(ctx, ttl, len(renewals))
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range renewals {
			r.err = driver.NotSent(err)
			r.kept.endMove(0)
		}
		return
	}
	txns := make([]*txn, len(renewals))
	for i, r := range renewals {
		t := s.refresh(ctx, r.req, r.st, l)
		t.when, t.then = append(t.when, r.when...), append(t.then, r.reads...)
		txns[i] = t
	}
	send(txns)

	s.mu.Lock()
	defer s.mu.Unlock()
	for i, r := range renewals {
		t := txns[i]
		r.err = t.err
		r.kept.endMove(l.until)
		if !t.succeeded {
			continue
		}
		r.confirmed = t
		if t.results[0].GetResponseTxn().Succeeded {
			r.kept.confirmMove(l, r.st.since)
		}
	}
}
