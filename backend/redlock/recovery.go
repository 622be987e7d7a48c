package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dibs/dibs/backend/redlock/internal/quorum"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

// A refill cannot give a node back a vote that too few of the others remember, nor one
// that it evicted. Such a node recovers: for recoveryTime after it forgot, it votes for
// nothing new, and takes back the leases that holders bring. Each majority shares a node
// with a lease's own, so none forms while a lease of that TTL is valid (G13).
const recoveryTime = driver.DefaultRecovery

var errEvicting = fmt.Errorf("it is evicting keys, so a held lock may be gone, and it has no vote until it has evicted nothing for %v: "+
	"give it more memory, set maxmemory-policy noeviction, or accept the risk with ?eviction=allow in the URL (redlock.WithEvictionAllowed)", recoveryTime)

// abstention says why a node that has its standing votes for nothing new, or is nil.
func (a answer) abstention() error {
	switch {
	case a.evicting:
		return errEvicting
	case a.recovery > 0:
		return &driver.RecoveryError{Left: a.recovery}
	}
	return nil
}

// remembers is true of a node that still knows every vote that it gave.
func (a answer) remembers() bool { return a.standing.voting && a.abstention() == nil }

// needsRecovery is mayMissLeases, but trusts the nodes that cannot have lost a write in their restart.
func (s *store) needsRecovery(c surveyResult) bool {
	if !c.mayMissLeases() {
		return false
	}
	sure := quorum.Survey{Nodes: c.Nodes}
	for _, a := range c.members {
		keptItsData := !a.standing.blank && a.abstention() == nil
		if a.remembers() || keptItsData && s.nodes[a.node].durable() {
			sure.Intact++
		}
	}
	return !sure.Complete()
}

// durable is true of a server that shows that it syncs every write, and has no part in replication.
func (n *node) durable() bool {
	if n.cluster {
		return false
	}
	ctx, cancel := context.WithTimeout(n.store.ctx, surveyTimeout)
	defer cancel()
	settings := n.Client.ConfigGet(ctx, "*append*").Val()
	if settings["appendonly"] != "yes" || settings["appendfsync"] != "always" || settings["no-appendfsync-on-rewrite"] != "no" {
		return false
	}
	replication := n.Client.InfoMap(ctx, "replication").Val()["Replication"]
	return replication["second_repl_offset"] == "-1" && replication["connected_slaves"] == "0"
}

// recovery is the first of the recoveries to end, if only they keep a majority from voting.
func (p *poll) recovery() error {
	var left []time.Duration
	for _, a := range p.failed {
		if recovery, ok := errors.AsType[*driver.RecoveryError](a.err); ok {
			left = append(left, recovery.Left)
		}
	}
	if left == nil || p.met(errEvicting) {
		return nil
	}
	return &driver.RecoveryError{Left: slices.Min(left)}
}

// forgot reports whether this client has seen the node vote in another incarnation.
func (n *node) forgot(current *standing) bool {
	first := n.firstVoting.Load()
	return first != nil && first.incarnation != current.incarnation
}

// noteRecovery returns how much is left of the node's recovery. It begins one if a new
// process, which could not know better, has taken the nodes for a new set.
func (n *node) noteRecovery(current *standing) time.Duration {
	if current.voting {
		n.firstVoting.CompareAndSwap(nil, current)
	}
	until := current.recoversUntil
	unaware := until.IsZero() && current.founder && n.forgot(current)
	if unaware {
		until = current.since.Add(recoveryTime)
	}
	if until.IsZero() {
		return 0
	}
	left := min(until.Sub(time.UnixMicro(n.clockOffset.Load()).Add(time.Since(n.store.started))), recoveryTime)
	switch {
	case unaware && left <= 0:
		return 0
	case unaware:
		n.enqueue(newOp("recover", "", nil, current.incarnation))
	}
	left = max(left, time.Millisecond) // the node itself says when it is over
	n.store.announceRecovery(left)
	return left
}

// announceRecovery tells the client once of nodes that recover together.
func (s *store) announceRecovery(left time.Duration) {
	end, announced := int64(time.Since(s.started)+left), s.announcedEnd.Load()
	if (announced == 0 || end > announced+int64(time.Second)) && s.announcedEnd.CompareAndSwap(announced, end) {
		s.listener.Recovering(left)
	}
}

func (s *store) Capabilities() driver.Capabilities {
	return driver.Capabilities{Recovery: recoveryTime}
}

// CheckIncarnation does nothing, since each lane already probes its node every second.
func (s *store) CheckIncarnation(context.Context) error { return nil }

// Restore uses the lanes, so that it never reaches a node after its claim's release.
func (s *store) Restore(ctx context.Context, holders []driver.Holder) []driver.Renewal {
	refilled, err := s.pollVoters(ctx, s.nodeTimeout, func(p *poll) { p.broadcast(surveyOp(0)) }, never)
	if err != nil {
		return slices.Repeat([]driver.Renewal{{Err: err}}, len(holders))
	}
	deadline, polls := time.Now().Add(driver.CallTimeout), make([]*poll, len(holders))
	s.mu.Lock()
	for i, h := range holders {
		if c := s.claims[h.ID]; c != nil && !c.released {
			o := newOp("reinstate", h.Name, c.keys, h.ID, h.TTL.Milliseconds(), h.Token, s.bucket(h.Name), time.Since(c.granted).Milliseconds(), redisnode.Terms(h.Request))
			o.claim, o.token = c, h.Token
			polls[i] = s.newPoll(deadline, refilled.epoch).broadcast(o)
		}
	}
	s.mu.Unlock()
	renewals := make([]driver.Renewal, len(holders))
	for i, p := range polls {
		if p == nil {
			continue
		}
		votes := p.wait(ctx, s.longTimeout(), flagsAgree).tally(answer.flag)
		if votes.Decided() {
			renewals[i].Held = votes.Won()
			continue
		}
		if err == nil { // finding the cause takes time, so all share the first
			err = p.outage(ctx)
		}
		renewals[i].Err = err
	}
	return renewals
}
