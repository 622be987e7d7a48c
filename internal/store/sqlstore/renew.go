package sqlstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/background"
)

// Renew implements driver.Driver. It uses no lane, so that no other call can hold it up (G10).
func (s *Store) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	// The timeout bounds the renewals' wait for the pool, and then their wait for locked rows.
	timeout := driver.CallTimeout / 4
	requests := make([]*request, len(reqs))
	for i, req := range reqs {
		r := &request{Request: req, fastPath: s.extend}
		r.decide = func(state *lockstate.State, change *lockstate.Change) { r.missing = !state.Renew(change.Now, req) }
		requests[i], timeout = r, min(timeout, req.TTL/12)
	}
	return s.renewAll(ctx, requests, timeout)
}

func (s *Store) renewAll(ctx context.Context, requests []*request, timeout time.Duration) []driver.Renewal {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	s.renew(ctx, requests, timeout)

	renewals := make([]driver.Renewal, len(requests))
	for i, r := range requests {
		renewals[i] = driver.Renewal{Held: !r.missing && r.err == nil, Err: r.err}
		if renewals[i].Held {
			s.signalLocks.extend(r.ID, r.TTL)
		}
	}
	return renewals
}

func (s *Store) renew(ctx context.Context, requests []*request, timeout time.Duration) {
	if len(requests) == 0 {
		return
	}
	via := s.conns.orSpare(s.conns.renewalSpares, timeout)
	blocked := func() []*request {
		return slices.DeleteFunc(slices.Clone(requests), func(r *request) bool { return !r.blocked() })
	}
	s.serve(ctx, ordinary, via, requests, 0)
	giveUpAt := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause *= 2 {
		due := blocked()
		if len(due) == 0 {
			return
		}
		name := due[rand.N(len(due))].Name
		s.waitForRow(ctx, via, slices.DeleteFunc(due, func(r *request) bool { return r.Name != name }), giveUpAt)
		due = blocked()
		if len(due) == 0 || time.Now().Add(pause).After(giveUpAt) || !background.Sleep(ctx, pause) {
			return
		}
		s.serve(ctx, ordinary, via, due, 0)
	}
}
