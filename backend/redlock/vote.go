package redlock

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/redisnode"
)

const (
	tokenBuckets = 1024

	// maxRounds bounds an attempt. It takes a third only when the majority changes under it.
	maxRounds = 5

	// pollInterval is for waits that no signal will end: behind another library's
	// lock, or without subscriptions.
	pollInterval = 50 * time.Millisecond

	firstBackoff = 4 * time.Millisecond
)

// bucket is where the nodes count a name's tokens.
func (s *store) bucket(name string) int { return int(s.keys.Slot(name) % tokenBuckets) }

// vote reads a node's answer to a claim. prior is at least every earlier token of
// the name that the node has seen, and kept says that the claim had its vote already.
func vote(a answer) (granted bool, prior int64, kept bool) {
	prior, granted = a.value.(int64)
	kept = prior < 0
	if kept {
		prior = -1 - prior
	}
	return granted, max(prior, a.standing.floor), kept
}

func votedFor(a answer) bool {
	granted, _, _ := vote(a)
	return granted
}

func votesAgree(p *poll) bool { return p.tally(votedFor).Decided() }

func (s *store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if req.Mode == driver.Permit {
		return driver.Reply{}, driver.Unsupportedf("Redlock has no semaphores: majorities that each admit a limit can together admit more")
	}
	if ctx.Err() != nil {
		return driver.Reply{}, driver.ErrNotSent
	}
	if err := s.firstSurvey(ctx); err != nil {
		return driver.Reply{}, driver.NotSent(err)
	}
	c := s.track(req)
	if req.Wait && c.arrival == 0 {
		c.arrival = s.clock()
	}
	try := &attempt{ctx: ctx}
	p, token, err := s.elect(try, req, c)
	recovery, recovers := errors.AsType[*driver.RecoveryError](err)
	if recovers {
		s.undo(req, c, nil)
		if !req.Wait {
			s.untrack(req)
		}
		return driver.Reply{Recovery: recovery.Left}, nil
	}
	if err != nil && try.drop() {
		if c.sentTo.Load() == 0 {
			s.untrack(req) // no Release will follow
		}
		return driver.Reply{}, driver.NotSent(err)
	}
	if err != nil {
		s.undo(req, c, nil)
		return driver.Reply{}, err
	}
	if !p.tally(votedFor).Won() {
		c.contended = true
		s.undo(req, c, p)
		if !req.Wait {
			s.untrack(req)
		}
		return s.busyReply(req, c, p), nil
	}
	c.firstVoters = 0
	if !c.contended && p.tally(votedFor).No == 0 {
		for _, a := range p.answers {
			c.firstVoters |= 1 << a.node
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.token, c.granted = token, time.Now()
	if strings.HasPrefix(req.Name, driver.OncePrefix) {
		s.runs[req.Name] = c
	}
	return driver.Reply{Granted: true, Token: token}, nil
}

// elect asks for the nodes' votes, and proposes a token in the same call. The token is
// good once it is stored on a majority of nodes that knew no token as high when they first
// voted (G7). If the first proposal was too low, the second is above all that those nodes
// reported. No rival can get in between, since they hold the lock for this claim.
func (s *store) elect(try *attempt, req driver.Request, c *claim) (*poll, int64, error) {
	timeout := s.nodeTimeout
	if !req.Wait {
		timeout = s.longTimeout()
	}
	var token int64
	var vouching uint32 // the nodes whose earlier tokens are known to be lower
	var vouchedIn int64
	var polls int // since those nodes answered: only the next poll can show that they kept the claim
	propose := func(p *poll) {
		polls++
		now := s.clock()
		if req.Mode == driver.Exclusive {
			token = s.nextToken(time.UnixMicro(now))
		}
		o := newOp("vote", req.Name, c.keys, req.ID, req.TTL.Milliseconds(), token, s.bucket(req.Name), now/1000, c.arrival, redisnode.Terms(req), s.evictionAllowed)
		o.claim, o.attempt, o.token = c, try, token
		p.election = true
		p.broadcast(o)
	}
	for round := 1; ; round++ {
		p, err := s.pollVoters(context.Background(), timeout, propose, votesAgree)
		if err != nil || req.Mode != driver.Exclusive || !p.tally(votedFor).Won() {
			return p, 0, err
		}
		stored := p.tally(func(a answer) bool {
			granted, prior, kept := vote(a)
			vouched := polls == 1 && vouchedIn == p.epoch && vouching&(1<<a.node) != 0
			return granted && (prior < token || kept && vouched)
		})
		if stored.Won() {
			return p, token, nil
		}
		if round == maxRounds {
			return nil, 0, errUnsteady
		}
		vouching, vouchedIn, polls = 0, p.epoch, 0
		for _, a := range p.answers {
			if granted, prior, _ := vote(a); granted {
				raise(&s.lastToken, prior)
				vouching |= 1 << a.node
			}
		}
	}
}

// nextToken is above every token that this client has proposed or seen.
func (s *store) nextToken(now time.Time) int64 {
	for {
		last := s.lastToken.Load()
		next := lockstate.NextToken(last, now)
		if s.lastToken.CompareAndSwap(last, next) {
			return next
		}
	}
}

// undo gives back the votes of an attempt that failed, late ones too.
func (s *store) undo(req driver.Request, c *claim, p *poll) {
	var refused uint32
	if p != nil {
		for _, a := range p.answers {
			if !votedFor(a) {
				refused |= 1 << a.node
			}
		}
	}
	o := newOp("undo", req.Name, c.keys, req.ID, req.TTL.Milliseconds(), c.arrival, redisnode.Terms(req))
	o.claim, o.removes = c, true
	for _, n := range s.nodes {
		if refused&(1<<n.index) == 0 {
			n.enqueue(o)
		}
	}
}

// busyReply says who is in the way, and when to ask again.
func (s *store) busyReply(req driver.Request, c *claim, p *poll) driver.Reply {
	reply := driver.Reply{RetryIn: driver.MaxPlaceTTL}
	seen, most := map[string]int{}, 0
	for _, a := range p.answers {
		expiresIn, holder, ok := redisnode.ParseObstacle(a.value)
		if !ok {
			continue
		}
		if expiresIn < 0 {
			expiresIn = pollInterval.Milliseconds()
		}
		reply.RetryIn = min(reply.RetryIn, time.Duration(expiresIn)*time.Millisecond)
		if holder == nil {
			continue
		}
		seen[holder.ID]++
		if seen[holder.ID] > most {
			most, reply.Holder = seen[holder.ID], holder
		}
	}
	if most > 0 && most < quorum.Majority(len(s.nodes)) {
		reply.Holder.Token = 0 // it may be a mere proposal
	}
	if !req.Wait {
		return reply
	}
	if p.tally(votedFor).Yes == 0 {
		c.splits = 0
	} else {
		// The rivals that took the other votes are backing off as well.
		pause := firstBackoff << min(c.splits, 8)
		reply.RetryIn = min(reply.RetryIn, pause/4+rand.N(pause))
		c.splits++
	}
	listening := 0
	for _, n := range s.nodes {
		if n.signals.Ensure() {
			listening++
		}
	}
	if listening < quorum.Blocking(len(s.nodes)) {
		reply.RetryIn = min(reply.RetryIn, pollInterval)
	}
	return reply
}

// Release returns when a majority has done it. The lanes see to the rest.
func (s *store) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	operation := "release"
	if req.InDoubt {
		if err := s.firstSurvey(ctx); err != nil {
			return false, err
		}
		operation = "bury"
	}
	if !s.surveyed.Load() {
		return false, nil // no claim has left this client
	}
	c := s.track(req)
	s.mu.Lock()
	c.released = true
	decided := flagsAgree
	if c.granted.IsZero() {
		decided = (*poll).quorate
	}
	s.mu.Unlock()

	o := newOp(operation, req.Name, c.keys, req.ID)
	o.claim, o.removes = c, true
	if c.firstVoters != 0 {
		o.mayLinger = ^c.firstVoters // on the other nodes it can wait for the next batch
	}
	p := s.newPoll(time.Now().Add(driver.CallTimeout), anyEpoch).broadcast(o).wait(ctx, s.longTimeout(), decided)
	if !p.quorate() {
		return false, p.outage(ctx)
	}
	s.untrack(req)
	return p.tally(answer.flag).Lost(), nil
}

// Break needs a majority that does not abstain, or the holder would put its lease back.
func (s *store) Break(ctx context.Context, name, id string) (bool, error) {
	_, err := s.pollVoters(ctx, s.nodeTimeout, func(p *poll) {
		p.election = true
		p.broadcast(surveyOp(0))
	}, (*poll).quorate)
	if err != nil {
		return false, driver.NotSent(err)
	}
	o := newOp("evict", name, s.keys.AppendLockKeys(nil, name), id)
	p := s.newPoll(time.Now().Add(driver.CallTimeout), anyEpoch).broadcast(o).wait(ctx, s.longTimeout(), never)
	if !p.quorate() {
		return false, p.outage(ctx)
	}
	found := quorum.Tally{Nodes: len(s.nodes)}
	for _, a := range p.answers {
		if a.flag() || a.remembers() {
			found = found.With(a.flag())
		}
	}
	if found.Yes == 0 && !found.Lost() { // a node whose reply was lost may have had it
		return false, p.outage(ctx)
	}
	return !found.Lost(), nil
}
