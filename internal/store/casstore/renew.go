package casstore

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

var errStillRenewing = errors.New("the store is slow to renew this lock")

// Renew implements driver.Driver. Once it has one answer, it waits only briefly for the others, so
// that a name that is stuck does not delay the results of the rest (G10).
func (s *Store) Renew(_ context.Context, reqs []driver.Request) []driver.Renewal {
	type answer struct {
		index int
		driver.Renewal
	}
	answers, deadline := make(chan answer, len(reqs)), time.Now().Add(driver.CallTimeout)
	var over atomic.Bool
	defer over.Store(true)
	started := s.background.Go(func() {
		s.backlog.add(len(reqs))
		background.Each(len(reqs), maxRenewing, func(i int) {
			defer s.backlog.add(-1)
			if !over.Load() {
				answers <- answer{i, s.renew(reqs[i], deadline)}
			}
		})
	})
	if !started {
		return slices.Repeat([]driver.Renewal{{Err: errClosed}}, len(reqs))
	}

	maxWait := driver.CallTimeout
	for _, req := range reqs {
		maxWait = min(maxWait, req.TTL/6)
	}
	renewals := slices.Repeat([]driver.Renewal{{Err: errStillRenewing}}, len(reqs))
	var enough <-chan time.Time
	for range reqs {
		select {
		case a := <-answers:
			renewals[a.index] = a.Renewal
			if enough == nil {
				enough = time.After(maxWait)
			}
		case <-enough:
			return renewals
		}
	}
	return renewals
}

func (s *Store) renew(req driver.Request, deadline time.Time) driver.Renewal {
	held := false
	err := s.apply(req.Name, &op{renews: true, deadline: deadline, decide: func(d *draft) error {
		padded := req
		padded.TTL += d.change.Slack
		held = d.Renew(d.change.Now, padded)
		return nil
	}})
	return driver.Renewal{Held: held && err == nil, Err: err}
}
