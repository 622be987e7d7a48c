package redlock

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// Renew bypasses the lanes, so that one dead connection cannot hold it up. It
// creates nothing, so it does no harm by arriving late.
func (s *store) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	ops := make([]*op, len(reqs))
	timeout := s.longTimeout()
	for i, req := range reqs {
		ops[i] = newOp("renew", req.Name, s.keys.AppendLockKeys(nil, req.Name), req.ID, req.TTL.Milliseconds())
		timeout = min(timeout, max(req.TTL/6, s.nodeTimeout))
	}
	send := func(p *poll) {
		p.fanOut(func(ctx context.Context, n *node) answer {
			answers, err := n.exchange(ctx, redisnode.Renewal(reqs), ops)
			if err != nil {
				return answer{err: err}
			}
			return answer{value: answers, standing: answers[0].standing, epoch: answers[0].epoch}
		})
	}
	p, err := s.pollVoters(ctx, timeout, send, func(p *poll) bool {
		for i := range reqs {
			if !tallyRenewal(p, i).Decided() {
				return false
			}
		}
		return true
	})
	if err != nil {
		return slices.Repeat([]driver.Renewal{{Err: err}}, len(reqs))
	}
	renewals := make([]driver.Renewal, len(reqs))
	for i := range reqs {
		if t := tallyRenewal(p, i); t.Decided() {
			renewals[i].Held = t.Won()
			continue
		}
		if err == nil { // finding the cause takes time, so all share the first
			err = p.outage(ctx)
		}
		renewals[i].Err = err
		for _, a := range p.answers {
			if own := a.value.([]answer)[i].err; own != nil {
				renewals[i].Err = own
			}
		}
	}
	s.background.Go(func() { s.restore(reqs, renewals, p) })
	return slices.Clone(renewals)
}

func tallyRenewal(p *poll, i int) quorum.Tally {
	t := quorum.Tally{Nodes: len(p.store.nodes)}
	for _, a := range p.answers {
		if own := a.value.([]answer)[i]; own.err == nil {
			t = t.With(own.flag())
		}
	}
	return t
}

// restore asks the other nodes to vote for each claim that kept its majority, so that
// failures one after another cannot wear that majority down. A majority that was lost
// is never repaired.
func (s *store) restore(reqs []driver.Request, renewals []driver.Renewal, p *poll) {
	p.waitForAll(s.ctx, s.longTimeout())
	s.mu.Lock() // so that no restore gets behind its claim's release
	defer s.mu.Unlock()
	for i, req := range reqs {
		c := s.claims[req.ID]
		if c == nil || c.released || !renewals[i].Held {
			continue
		}
		c.keepFor(req.TTL)
		for _, a := range p.answers {
			if !a.value.([]answer)[i].flag() {
				o := newOp("restore", req.Name, c.keys, req.ID, req.TTL.Milliseconds(), c.token, time.Since(c.granted).Milliseconds(), redisnode.Terms(req))
				o.claim = c
				s.nodes[a.node].enqueue(o)
			}
		}
	}
}
