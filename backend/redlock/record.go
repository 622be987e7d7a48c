package redlock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// result is one node's copy of the outcome of a run. The nodes agree on one by
// single-decree Paxos: the holder of the key's lock proposes, with its token as
// the ballot. A result is chosen once a majority has accepted it under one ballot,
// and no other is ever shown to a caller.
type result struct {
	runner   string // the ID of the claim that did the work
	ballot   int64
	accepted bool // false for a refill's copy of a result that may not be chosen
	value    string
	expiry   time.Time
}

const (
	resultKind  = "result"
	promiseKind = "promise"
)

func (r *result) stored() string {
	accepted := 0
	if r.accepted {
		accepted = 1
	}
	return fmt.Sprintf("dibs1 %s %d %d %s", r.runner, r.ballot, accepted, r.value)
}

// follows orders results. Under one ballot a holder may complete a result, and then replace
// it with a greater value.
func (r *result) follows(other *result) bool {
	return r.ballot > other.ballot || r.ballot == other.ballot && r.value > other.value
}

// is reports whether other, which may be nil, is the same run's result.
func (r *result) is(other *result) bool {
	return other != nil && other.runner == r.runner && other.value == r.value
}

func (r *result) keep() int64 { return max(time.Until(r.expiry).Milliseconds(), 1) }

func parseResult(stored string) (*result, error) {
	if err := redisnode.CheckFormat("the record", stored); err != nil {
		return nil, err
	}
	if fields := strings.SplitN(stored, " ", 5); len(fields) == 5 && fields[0] == "dibs1" {
		if ballot, err := strconv.ParseInt(fields[2], 10, 64); err == nil {
			return &result{runner: fields[1], ballot: ballot, accepted: fields[3] == "1", value: fields[4]}, nil
		}
	}
	return nil, errors.New("the record's key holds something that dibs did not write")
}

func (s *store) resultOp(operation, name string, args ...any) *op {
	slot := s.keys.Slot(name)
	keys := []string{s.keys.Lock(name), s.keys.Companion(slot, resultKind, name), s.keys.Companion(slot, promiseKind, name)}
	return newOp(operation, name, keys, args...)
}

// readings is what the nodes answered to recall or prepare.
type readings struct {
	chosen *result // nil unless they prove it
	latest *result // the one that follows all others
	barred int64   // the highest ballot that any had promised

	empty    quorum.Tally // of the nodes without a result
	promised quorum.Tally
	unbound  quorum.Tally // of the nodes that are both
}

func read(nodes int, answers []answer) (readings, error) {
	none := quorum.Tally{Nodes: nodes}
	r := readings{empty: none, promised: none, unbound: none}
	var results []*result
	for _, a := range answers {
		parts, _ := a.value.([]any)
		if len(parts) != 4 {
			return r, redisnode.Unexpected(a.value)
		}
		stored, _ := parts[0].(string)
		left, _ := parts[1].(int64)
		barred, _ := parts[2].(int64)
		promised := parts[3] == int64(1)
		r.barred = max(r.barred, barred)
		r.empty, r.promised, r.unbound = r.empty.With(stored == ""), r.promised.With(promised), r.unbound.With(promised && stored == "")
		if stored == "" {
			continue
		}
		found, err := parseResult(stored)
		if err != nil {
			return r, err
		}
		found.expiry = time.Now().Add(time.Duration(left) * time.Millisecond)
		if r.latest == nil || found.follows(r.latest) {
			r.latest = found
		}
		results = append(results, found)
		alike := none
		for _, other := range results {
			alike = alike.With(other.accepted && other.ballot == found.ballot && other.value == found.value)
		}
		if alike.Won() {
			r.chosen = found
		}
	}
	return r, nil
}

func (r readings) recalled() bool { return r.chosen != nil || r.empty.Won() }

// readResults sends a recall or a prepare, and waits until enough is known.
func (s *store) readResults(ctx context.Context, o func() *op, enough func(readings) bool) (*poll, readings, error) {
	p, err := s.pollVoters(ctx, s.longTimeout(), func(p *poll) { p.broadcast(o()) }, func(p *poll) bool {
		if !p.quorate() {
			return false
		}
		r, err := read(len(s.nodes), p.answers)
		return err != nil || enough(r)
	})
	if err != nil {
		return nil, readings{}, err
	}
	r, err := read(len(s.nodes), p.answers)
	return p, r, err
}

// Recall leaves a result that is partly written to the next holder, who either
// completes it or rules it out.
func (s *store) Recall(ctx context.Context, name string) (none driver.Record, _ error) {
	_, r, err := s.readResults(ctx, func() *op { return s.resultOp("recall", name) }, readings.recalled)
	if err != nil {
		return none, err
	}
	s.mu.Lock()
	c := s.runs[name]
	holds := c != nil && !c.released
	s.mu.Unlock()
	chosen := r.chosen
	// Even a chosen result may be giving way to an earlier holder's that is partly written.
	if holds && (!r.empty.Won() || c.hasProposed()) {
		// A claim that has lost its lock can record nothing, so it need not be told of more.
		chosen, err = s.settle(ctx, name, c, nil)
		if errors.Is(err, errNotHeld) {
			chosen, err = r.chosen, nil
		}
	}
	if chosen == nil {
		return none, err
	}
	return driver.Record{Value: []byte(chosen.value), Remaining: max(time.Until(chosen.expiry), 0)}, nil
}

func (s *store) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	own := &result{runner: req.ID, value: string(value), expiry: time.Now().Add(keep)}
	c, write := s.track(req), s.settle
	if req.Replaces {
		// No later holder can record between this and the write, since its ballot would be higher.
		switch old, err := s.settle(ctx, req.Name, c, nil); {
		case errors.Is(err, errNotHeld): // it may be a replay, and must write to no node
			chosen, err := s.chosen(ctx, req.Name)
			return own.is(chosen), err
		case err != nil || old != nil && !req.MayReplace([]byte(old.value), value):
			return false, err
		}
		write = s.replace
	}
	chosen, err := write(ctx, req.Name, c, own)
	if errors.Is(err, errNotHeld) {
		return false, nil
	}
	return own.is(chosen), err
}

func (c *claim) hasProposed() bool {
	c.recording.Lock()
	defer c.recording.Unlock()
	return c.proposal != nil
}

var errNotHeld = errors.New("the lock was lost before its record was settled")

// settle returns the chosen result. If there is none yet it has one chosen: what
// an earlier holder may have written to a majority, or else own, which may be nil.
func (s *store) settle(ctx context.Context, name string, c *claim, own *result) (*result, error) {
	c.recording.Lock()
	defer c.recording.Unlock()
	s.mu.Lock()
	ballot := c.token
	s.mu.Unlock()
	for range maxRounds {
		p, r, err := s.readResults(ctx, func() *op { return s.resultOp("prepare", name, c.id, ballot) }, func(r readings) bool {
			return r.unbound.Won() || r.chosen != nil && r.promised.Won()
		})
		settled := r.chosen != nil && !r.latest.follows(r.chosen)
		switch {
		case err != nil:
			return nil, err
		case settled && (own != nil || r.promised.Won()):
			return r.chosen, nil
		case r.promised.Lost():
			return nil, errNotHeld
		case !r.promised.Won():
			return nil, p.outage(ctx)
		case c.proposal != nil && time.Now().Before(c.proposal.expiry): // a ballot carries one value
		case r.unbound.Won():
			c.proposal = own
		default:
			c.proposal = r.latest
		}
		if c.proposal == nil {
			return nil, nil
		}
		c.proposal.ballot, c.proposal.accepted = ballot, true
		accept := s.resultOp("accept", name, c.id, ballot, p.epoch, c.proposal.stored(), c.proposal.keep())
		p = s.newPoll(time.Now().Add(driver.CallTimeout), p.epoch).broadcast(accept).wait(ctx, s.longTimeout(), flagsAgree)
		if p.tally(answer.flag).Won() {
			return c.proposal, s.refusal()
		}
		if !p.quorate() && !p.met(errNewEpoch) {
			return nil, p.outage(ctx)
		}
	}
	return nil, errUnsteady
}

// replace has own chosen in place of whatever was, and returns the chosen result. It
// needs no promises, since it does not depend on what earlier holders wrote.
func (s *store) replace(ctx context.Context, name string, c *claim, own *result) (*result, error) {
	c.recording.Lock()
	defer c.recording.Unlock()
	s.mu.Lock()
	own.ballot, own.accepted, c.proposal = c.token, true, own
	s.mu.Unlock()
	p, err := s.pollVoters(ctx, s.longTimeout(), func(p *poll) {
		p.broadcast(s.resultOp("accept", name, c.id, own.ballot, p.epoch, own.stored(), own.keep()))
	}, flagsAgree)
	switch {
	case err != nil:
		return nil, err
	case p.tally(answer.flag).Won():
		return own, nil
	case !p.tally(answer.flag).Lost():
		return nil, p.outage(ctx)
	}
	return s.chosen(ctx, name) // an earlier try may have done it
}

// chosen returns the result that the nodes show to be chosen, or nil. It writes nothing.
func (s *store) chosen(ctx context.Context, name string) (*result, error) {
	_, r, err := s.readResults(ctx, func() *op { return s.resultOp("recall", name) }, readings.recalled)
	return r.chosen, err
}
