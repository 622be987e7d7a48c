package zklock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
)

// renewal is one claim's part in a call of Renew.
type renewal struct {
	claim  *claim
	node   node
	result *driver.Renewal
}

func (s *store) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	start := time.Now()
	results := make([]driver.Renewal, len(reqs))
	bySession := map[*session][]renewal{}
	var calls sync.WaitGroup
	s.mu.Lock()
	for i, req := range reqs {
		switch cl := s.claims[req.ID]; {
		case s.open.Err() != nil:
			results[i].Err = zksession.ErrClosed
		case cl == nil || cl.ended:
		case cl.held != nil:
			bySession[cl.conn] = append(bySession[cl.conn], renewal{cl, *cl.held, &results[i]})
		default: // it may have reached the head of the queue since it last asked
			calls.Go(func() {
				reply, err := s.ask(ctx, cl, attempt{start: start, wait: true})
				results[i] = driver.Renewal{Held: reply.Granted, TTL: reply.TTL, Err: err}
			})
		}
	}
	s.mu.Unlock()
	for conn, renewals := range bySession {
		calls.Go(func() { s.renew(ctx, conn, renewals, start) })
	}
	calls.Wait()
	return results
}

func (s *store) renew(ctx context.Context, conn *session, renewals []renewal, start time.Time) {
	gone, err := callOn(ctx, s, conn, nil, func(context.Context) ([]bool, error) { return conn.check(renewals) })
	for i, r := range renewals {
		r.result.Err = err
		if err == nil && !gone[i] {
			ttl, err := conn.Validity(r.node.sessionID, start)
			*r.result = driver.Renewal{Held: err == nil, TTL: ttl, Err: ignore(err, zksession.ErrExpired)}
		}
	}
	timeout := conn.Timeout()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range renewals {
		r.result.Held = r.result.Held && !r.claim.ended
		if r.result.Held {
			r.claim.extend(timeout)
		}
	}
}

// check reports which nodes are gone. It uses a transaction, which needs a quorum
// although it changes nothing. With the longest paths, MaxRenewals just fit into one.
func (conn *session) check(renewals []renewal) (gone []bool, _ error) {
	gone = make([]bool, len(renewals))
	ops := make([]any, len(renewals))
	for i, r := range renewals {
		ops[i] = &zk.CheckVersionRequest{Path: r.node.path, Version: -1}
	}
	results, err := conn.Multi(ops...)
	if !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrNoAuth) {
		return gone, err
	}
	// The failure was committed too, so these reads are up to date.
	passed := max(failedOp(results), 0)
	return gone, inParallel(len(renewals)-passed, func(i int) error {
		exists, _, err := conn.Exists(renewals[passed+i].node.path)
		gone[passed+i] = err == nil && !exists
		return ignore(err, zk.ErrNoAuth) // only a node that is there has an ACL
	})
}
