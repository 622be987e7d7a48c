package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

var (
	errSilent    error = silence{}
	errForgetful       = errors.New("it restarted, and has no vote until it is refilled")
	errNewEpoch        = errors.New("another node restarted meanwhile")
	errTwice           = errors.New("it is the same server as another node")
	errUnsteady        = errors.New("the majority of the Redlock nodes kept changing")
)

type silence struct{}

func (silence) Error() string { return "no answer in time" }
func (silence) Unwrap() error { return context.DeadlineExceeded }

// anyEpoch makes a poll take every answer, also from a node that has no vote.
const anyEpoch = -1

// poll is one question to all nodes. One goroutine at a time waits on it.
type poll struct {
	store    *store
	deadline time.Time
	inbox    chan answer // has room for every node
	over     atomic.Bool

	// Answers count together only within one epoch. A refill begins a new one, so a
	// vote that a node has forgotten never adds up with those that the refill missed.
	epoch int64

	// An election takes no answer from a node that abstains.
	election bool

	answers []answer // those that count, in order of arrival
	failed  []answer
	heard   uint32 // a bit for each node
}

func (s *store) newPoll(deadline time.Time, epoch int64) *poll {
	return &poll{store: s, deadline: deadline, epoch: epoch, inbox: make(chan answer, len(s.nodes)), answers: make([]answer, 0, len(s.nodes))}
}

// broadcast sends o down every lane.
func (p *poll) broadcast(o *op) *poll {
	o.poll = p
	for _, n := range p.store.nodes {
		n.enqueue(o)
	}
	return p
}

// fanOut asks each node directly, bypassing its lane, for questions whose order does not matter.
func (p *poll) fanOut(ask func(context.Context, *node) answer) {
	for _, n := range p.store.nodes {
		p.store.background.Go(func() {
			a := ask(p.store.ctx, n)
			a.node = n.index
			p.inbox <- a
		})
	}
}

func (p *poll) take(a answer) {
	p.heard |= 1 << a.node
	switch {
	case a.err != nil || p.epoch == anyEpoch:
	case !a.standing.voting:
		a.err = errForgetful
	case a.epoch != p.epoch:
		a.err = errNewEpoch
	case slices.ContainsFunc(p.answers, func(b answer) bool { return a.standing.sameServer(b.standing) }):
		a.err = errTwice
	case p.election:
		a.err = a.abstention()
	}
	if a.err != nil {
		p.failed = append(p.failed, a)
	} else {
		p.answers = append(p.answers, a)
	}
}

func (p *poll) pending(n *node) bool { return p.heard&(1<<n.index) == 0 }

func (p *poll) complete() bool { return len(p.answers)+len(p.failed) == len(p.store.nodes) }

func (p *poll) quorate() bool { return len(p.answers) >= quorum.Majority(len(p.store.nodes)) }

func (p *poll) tally(yes func(answer) bool) quorum.Tally {
	t := quorum.Tally{Nodes: len(p.store.nodes)}
	for _, a := range p.answers {
		t = t.With(yes(a))
	}
	return t
}

func never(*poll) bool { return false }

func flagsAgree(p *poll) bool { return p.tally(answer.flag).Decided() }

// wait gathers answers until decided. A majority has until the deadline. Once
// a majority has answered, the other nodes have the timeout to do so, unless they are
// known to be slower.
func (p *poll) wait(ctx context.Context, timeout time.Duration, decided func(*poll) bool) *poll {
	defer p.over.Store(true)
	nodes := len(p.store.nodes)
	timer := time.NewTimer(time.Until(p.deadline))
	defer timer.Stop()
	for shortened := false; !p.complete() && len(p.failed) < quorum.Blocking(nodes) && !decided(p); {
		if p.quorate() {
			if len(p.inbox) == 0 && p.expected(timeout) == 0 {
				break
			}
			if !shortened {
				shortened = true
				timer.Reset(min(timeout, time.Until(p.deadline)))
			}
		} else if len(p.answers)+p.expected(p.store.nodeTimeout) < quorum.Majority(nodes) {
			p.redialPending()
		}
		if !p.next(ctx, timer.C) {
			break
		}
	}
	return p
}

// waitForAll gathers what answers come within the timeout, from any node.
func (p *poll) waitForAll(ctx context.Context, timeout time.Duration) *poll {
	defer p.over.Store(true)
	p.redialPending()
	for expired := time.After(timeout); !p.complete() && p.next(ctx, expired); {
	}
	return p
}

func (p *poll) next(ctx context.Context, expired <-chan time.Time) bool {
	select {
	case a := <-p.inbox:
		p.take(a)
		return true
	case <-expired:
	case <-ctx.Done():
	case <-p.store.ctx.Done():
	}
	for len(p.inbox) > 0 { // this process may have been slow, and not the nodes
		p.take(<-p.inbox)
	}
	return false
}

// expected counts the nodes that are likely to answer yet.
func (p *poll) expected(timeout time.Duration) (count int) {
	for _, n := range p.store.nodes {
		if p.pending(n) && !n.stalled(timeout) {
			count++
		}
	}
	return count
}

// redialPending makes the lanes of unanswered nodes that are down try again now.
func (p *poll) redialPending() {
	for _, n := range p.store.nodes {
		if p.pending(n) && n.down.Load() {
			background.Notify(n.needed)
		}
	}
}

func (p *poll) met(err error) bool {
	return slices.ContainsFunc(p.failed, func(a answer) bool { return errors.Is(a.err, err) })
}

// pollVoters polls the nodes that may vote. If a restart leaves too few answers from one
// epoch, it asks again, since a refill soon brings the node back.
func (s *store) pollVoters(ctx context.Context, timeout time.Duration, send func(*poll), decided func(*poll) bool) (*poll, error) {
	deadline := time.Now().Add(driver.CallTimeout)
	if err := s.firstSurvey(ctx); err != nil {
		return nil, err
	}
	for pause := time.Millisecond; ; pause = min(2*pause, redialPause) {
		p := s.newPoll(deadline, s.epoch.Load())
		send(p)
		p.wait(ctx, timeout, decided)
		if err := s.refusal(); err != nil {
			return nil, err
		}
		inTime := time.Until(deadline) > 2*redialPause
		switch {
		case inTime && p.met(errNewEpoch) && !decided(p): // ask again at once
		case p.quorate():
			return p, nil
		case p.recovery() != nil:
			return nil, p.recovery()
		case !inTime || !p.met(errForgetful) || !s.sleep(ctx, pause):
			return nil, p.outage(ctx)
		}
	}
}

func (p *poll) outage(ctx context.Context) error { return p.shortOf(ctx, "no majority") }

// shortOf names the nodes that gave no answer, each with its reason.
func (p *poll) shortOf(ctx context.Context, need string) error {
	s := p.store
	p.waitForAll(ctx, min(s.nodeTimeout, time.Until(p.deadline))) // or nodes that are about to answer would be named
	reasons := make([]error, len(s.nodes))
	for _, a := range p.failed {
		reasons[a.node] = a.err
		if driver.Refused(a.err) {
			return fmt.Errorf("%s: %w", s.nodes[a.node].name, a.err)
		}
	}
	var parts []string
	for i, n := range s.nodes {
		if p.pending(n) {
			reasons[i] = errSilent
			// The last of many polls may have had little time, and its answer would not have counted.
			if last := n.standing.Load(); last != nil && !last.voting && p.epoch != anyEpoch && !n.down.Load() {
				reasons[i] = errForgetful
			}
		}
		if !s.surveyed.Load() {
			reasons[i] = s.advice.Explain(reasons[i])
		}
		if reasons[i] != nil {
			parts = append(parts, n.name+": "+reasons[i].Error())
		}
	}
	if why := s.refillFailure.Load(); why != nil && slices.Contains(reasons, errForgetful) {
		parts = append(parts, *why)
	}
	return fmt.Errorf("%s of the %d Redlock nodes: %s", need, len(s.nodes), strings.Join(parts, "; "))
}
