package zksession

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"
)

// Only the leader expires sessions, and a write that a follower forwards does not
// count there as activity. The leader learns of activity by polling its followers
// twice a tick, and a timeout is at least two ticks. Probes, which go through the
// leader, supply both the activity and the proof. One that is sent a quarter of the
// timeout after another was answered has a poll ahead of its own answer, on the same
// ordered link. The follower's reply to that poll is ahead of any later write, so if
// such a write commits, the leader has heard of the earlier probe.
const (
	reportsPerTimeout = 4
	probesPerTimeout  = 16
)

// ErrExpired says that the session which made a node is over, or was given up.
var ErrExpired = errors.New("the ZooKeeper session has expired")

var errUnproven = errors.New("ZooKeeper's leader may not have heard of this session lately")

// activity is a request that the server saw between these two times.
type activity struct{ sent, answered time.Time }

// activityLog is the recent probes on a link, oldest first.
type activityLog []activity

func (log activityLog) add(a activity) activityLog {
	return append(log[max(0, len(log)-probesPerTimeout):], a)
}

// reported returns a time at or after which the leader has heard of the session,
// given that a write sent at write has committed. The handshake went to the leader.
func (log activityLog) reported(handshake, write time.Time, timeout time.Duration) time.Time {
	var polled time.Time // when the last probe that was answered before the write was sent
	for _, a := range log {
		if !a.answered.After(write) {
			polled = a.sent
		}
	}
	heard := handshake
	for _, a := range log {
		if polled.Sub(a.answered) >= timeout/reportsPerTimeout {
			heard = a.sent
		}
	}
	return heard
}

func (s *Session) probe(l *link) {
	ticker := time.NewTicker(l.timeout / probesPerTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-l.closed:
			return
		}
		sent := time.Now()
		_, err := s.Sync(ConfigNode)
		s.mu.Lock()
		if !l.dropped && err == nil {
			l.probes = l.probes.add(activity{sent, time.Now()})
		}
		s.mu.Unlock()
	}
}

// Validity returns how long after start the session with this ID surely lives,
// given that a write which was sent after start has been answered. That is the
// negotiated timeout on a standalone server, and from five eighths of it up on an
// ensemble.
func (s *Session) Validity(id int64, start time.Time) (time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.ready
	if l.sessionID != id || s.SessionID() != id {
		return 0, ErrExpired
	}
	if l.standalone {
		return l.timeout, nil
	}
	unreported := max(0, start.Sub(l.probes.reported(l.dialled, start, l.timeout)))
	if unreported > l.timeout*3/4 {
		return 0, errUnproven
	}
	return l.timeout - unreported, nil
}

// Timeout returns the negotiated session timeout, or 0 before the first handshake.
func (s *Session) Timeout() time.Duration { return time.Duration(s.negotiated.Load()) }

// Barrier returns once this session's server has caught up with a quorum, and
// every earlier request of the session has taken effect or never will. Sync
// promises neither: a leader that has been deposed answers it alone.
func (s *Session) Barrier() error {
	_, err := s.Multi(&zk.CheckVersionRequest{Path: "/", Version: -1})
	if errors.Is(err, zk.ErrNoAuth) { // a refusal is committed like any write
		return nil
	}
	return err
}
