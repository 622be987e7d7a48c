package redlock

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
)

const (
	// surveyTimeout is how long a node has to answer each of a refill's two surveys. If no
	// node shows that it kept its data, a forgetful majority is taken for a new set.
	surveyTimeout = 750 * time.Millisecond

	// reservationTTL is how long other clients leave a refill to one that has gone quiet.
	reservationTTL = 2 * time.Second
)

var (
	errRefillTaken       = errors.New("another client is at it")
	errRefillInterrupted = errors.New("a node restarted or failed meanwhile")
)

// maintain refills the nodes that any call found forgetful, and sweeps expired claims.
func (s *store) maintain() {
	sweep := time.NewTicker(time.Minute)
	defer sweep.Stop()
	for failures := 0; ; {
		select {
		case <-s.ctx.Done():
			return
		case now := <-sweep.C:
			s.sweep(now)
		case <-s.forgetful:
			s.refilling.Store(true)
			err := s.refill()
			if err == nil {
				failures = 0
				s.refillFailure.Store(nil)
			} else {
				failures++
				s.refillFailure.Store(new("the refill failed: " + err.Error()))
			}
			s.refilling.Store(false)
			if failures > 0 {
				s.sleep(s.ctx, min(5*time.Millisecond<<min(failures, 8), probeInterval/2))
			}
		}
	}
}

// surveyResult is the nodes' answers to a survey.
type surveyResult struct {
	quorum.Survey
	members []answer
}

func (s *store) surveyNodes() surveyResult {
	count := func(p *poll) surveyResult {
		c := surveyResult{quorum.Survey{Nodes: len(s.nodes)}, p.answers}
		c.Forgetful = len(c.forgetful())
		c.Intact = len(c.members) - c.Forgetful
		return c
	}
	p := s.survey().wait(s.ctx, s.nodeTimeout, never)
	if c := count(p); !c.mayMissLeases() {
		return c
	}
	// A poll that is over may be dropped from the lanes, so this takes a new one.
	return count(s.survey().waitForAll(s.ctx, surveyTimeout))
}

func (c surveyResult) forgetful() []answer {
	return slices.DeleteFunc(slices.Clone(c.members), func(a answer) bool { return a.standing.voting })
}

func (c surveyResult) has(a answer) bool {
	return slices.ContainsFunc(c.members, func(b answer) bool { return b.standing.incarnation == a.standing.incarnation })
}

// mayMissLeases is true if a majority could have granted a lease that no member remembers.
func (c surveyResult) mayMissLeases() bool {
	sure := slices.DeleteFunc(slices.Clone(c.members), func(a answer) bool { return !a.remembers() })
	return !quorum.Survey{Nodes: c.Nodes, Intact: len(sure)}.Complete()
}

func (c surveyResult) blank() bool {
	return !slices.ContainsFunc(c.members, func(a answer) bool { return !a.standing.blank })
}

// top is the highest token that any member knows of.
func (c surveyResult) top() (top int64) {
	for _, a := range c.members {
		own, _ := a.value.(int64)
		top = max(top, own, a.standing.floor)
	}
	return top
}

// obstacle says why the nodes cannot be refilled yet.
func (c surveyResult) obstacle() error {
	if c.MayRefill() {
		return nil
	}
	return fmt.Errorf("it needs %d nodes that did not restart, or else all %d: start those that are down, even empty", quorum.Blocking(c.Nodes), c.Nodes)
}

// refill gives the nodes that may have forgotten their votes all that the others
// know, and then lets them vote again. New nodes are admitted in the same way.
func (s *store) refill() error {
	before := s.surveyNodes()
	if err := s.refusal(); err != nil || before.Forgetful == 0 {
		return err
	}
	if resumed, err := s.resumeAdmission(before); resumed {
		return err
	}
	if err := before.obstacle(); err != nil {
		return err
	}
	if !before.blank() {
		if err := s.reserve(before.forgetful()[0]); err != nil {
			return err
		}
	}

	// In the new epoch forgotten votes no longer count. So any lease that was granted with
	// one is already on the other nodes, where the copy finds it.
	epoch := max(s.epoch.Load()+1, s.clock())
	raise(&s.epoch, epoch)
	c := s.surveyNodes()
	if resumed, err := s.resumeAdmission(c); resumed {
		return err
	}
	targets := slices.DeleteFunc(c.forgetful(), func(a answer) bool { return !before.has(a) })
	if err := c.obstacle(); err != nil || len(targets) == 0 {
		return err
	}
	if !c.blank() {
		if err := s.copyAll(c, targets); err != nil {
			return err
		}
		for _, a := range c.members {
			after, err := s.nodes[a.node].run(surveyOp(0))
			if err != nil || !c.has(after[0]) {
				return errRefillInterrupted
			}
		}
	}
	var peers []string
	for _, a := range targets {
		peers = append(peers, a.standing.incarnation)
	}
	newSet := c.blank() && !slices.ContainsFunc(c.members, func(a answer) bool { return s.nodes[a.node].forgot(a.standing) })
	if newSet {
		peers = append(peers, founderMark)
	}
	return s.admit(targets, c.top(), peers, !newSet && s.needsRecovery(c))
}

// resumeAdmission finishes the work of a client that is halfway through admitting several nodes.
func (s *store) resumeAdmission(c surveyResult) (resumed bool, _ error) {
	for _, a := range c.members {
		left := slices.DeleteFunc(c.forgetful(), func(b answer) bool { return !slices.Contains(a.standing.peers, b.standing.incarnation) })
		if len(left) > 0 {
			return true, s.admit(left, a.standing.floor, a.standing.peers, !a.standing.founder && s.needsRecovery(c))
		}
	}
	return false, nil
}

func (s *store) reserve(target answer) error {
	answers, err := s.nodes[target.node].run(newOp("reserve", "", nil, target.standing.incarnation, s.listener.ID(), reservationTTL.Milliseconds()))
	if err == nil && !answers[0].flag() {
		return errRefillTaken
	}
	return err
}

func (s *store) admit(targets []answer, floor int64, peers []string, incomplete bool) (failures error) {
	for _, a := range targets {
		_, err := s.nodes[a.node].run(newOp("admit", "", nil, a.standing.incarnation, floor, strings.Join(peers, ","), incomplete))
		failures = errors.Join(failures, err)
	}
	s.listener.WakeAll() // the nodes have lost their places
	return failures
}

// run is exchange for ops that all have to succeed.
func (n *node) run(ops ...*op) ([]answer, error) {
	answers, err := n.exchange(n.store.ctx, purposeOf(ops), ops)
	for i := 0; i < len(answers) && err == nil; i++ {
		err = answers[i].err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", n.name, err)
	}
	return answers, nil
}
