package etcdlock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// holding returns the state of a claim that was granted, or else the zero state. The caller's
// transaction has to check that the claim still owns that key.
func (s *store) holding(ctx context.Context, req driver.Request) (claimState, error) {
	if st := s.stateOf(req.ID); st.holds {
		return st, nil
	}
	q, _, err := s.read(ctx, req.Name)
	if own, holds := q.holders().find(req.ID); holds {
		return own.asHolder(), nil
	}
	return claimState{}, err
}

func (c claim) asHolder() claimState {
	d := c.details()
	st := claimState{created: c.CreateRevision, holds: true, since: d.Since}
	if c.transferred {
		st.inherited = &inheritance{key: string(c.Key), token: d.Token, owner: d.Owner}
	}
	return st
}

// Renew bypasses the batcher, so that no other call is ahead of it (G10).
func (s *store) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	byTTL := map[time.Duration][]int{}
	for i, req := range reqs {
		byTTL[req.TTL] = append(byTTL[req.TTL], i)
	}
	results := make([]driver.Renewal, len(reqs))
	var groups sync.WaitGroup
	for ttl, group := range byTTL {
		groups.Go(func() {
			for _, i := range group {
				results[i].Err = errClosed // unless renew is called
			}
			_, _ = call(ctx, s, func(ctx context.Context) (struct{}, error) {
				return struct{}{}, s.renew(ctx, ttl, group, reqs, results)
			})
		})
	}
	groups.Wait()
	return results
}

// renew fills in the results at the indexes in group. It fails if time ran out.
func (s *store) renew(ctx context.Context, ttl time.Duration, group []int, reqs []driver.Request, results []driver.Renewal) (timeout error) {
	until := instantOf(time.Now()).add(ttl)
	renewals := make([]renewal, len(group))
	var known []*renewal
	var others sync.WaitGroup
	for n, i := range group {
		r := &renewals[n]
		r.req, r.st = reqs[i], s.stateOf(reqs[i].ID)
		if r.st.holds {
			known = append(known, r)
			continue
		}
		others.Go(func() {
			r.st, r.err = s.holding(ctx, r.req)
			if r.st.holds {
				s.prolong(ctx, ttl, []*renewal{r}, s.send)
			}
		})
	}
	s.prolong(ctx, ttl, known, s.send)
	others.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for n, i := range group {
		r := &renewals[n]
		results[i] = driver.Renewal{Held: r.confirmed != nil, Err: s.explain(r.err)}
		if st, ok := s.claims[r.req.ID]; ok && results[i].Held {
			st.until = max(st.until, until)
			s.claims[r.req.ID] = st
		}
		if errors.Is(r.err, context.DeadlineExceeded) {
			timeout = r.err
		}
	}
	return timeout
}
