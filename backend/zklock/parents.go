package zklock

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/store/background"
)

const (
	// linger is how long an idle lock's node is kept in case it is wanted again.
	linger = 2 * time.Second

	// tidyEvery lets the deletions of idle nodes gather into transactions.
	tidyEvery = linger / 8
)

// parent is the node of a lock that this client uses or has just used.
//
// It is a container, so the servers remove it when it is empty. But they do so
// at 10,000 a minute at most, so the client that made one also deletes it.
type parent struct {
	name, path string
	seen       atomic.Bool // it existed a moment ago
	made       atomic.Bool // by this client
	tried      atomic.Bool // a claim has set out to make it
	shortWait  atomic.Bool // the last wait was short

	// touch rewrites the empty data of a node that this client made. The reply has
	// the zxid and the number of children, so a free lock is taken in one round trip.
	// Its version keeps it off anyone else's data. One write at a time takes it.
	touch atomic.Pointer[zk.SetDataRequest]

	// Under store.mu:
	users     int    // claims on the lock
	holder    *claim // the last of them to be granted
	idleSince time.Time
	listed    bool // in store.idle
}

// retainParent counts a claim on a lock. The caller holds mu.
func (s *store) retainParent(name string) *parent {
	p := s.parents[name]
	if p == nil {
		p = &parent{name: name, path: s.lockPath(name)}
		s.parents[name] = p
	}
	p.users++
	return p
}

// releaseParent undoes retainParent. The caller holds mu.
func (s *store) releaseParent(cl *claim) {
	p := cl.parent
	if p.holder == cl {
		p.holder = nil
	}
	p.users--
	switch {
	case p.users > 0 || s.open.Err() != nil:
	case p.listed:
		p.idleSince = time.Now()
	case p.seen.Load() || p.made.Load():
		p.idleSince, p.listed = time.Now(), true
		s.idle = append(s.idle, p)
		if len(s.idle) == 1 {
			s.background.Go(s.tidy)
		}
	default: // nothing is known of it, as after a request that was not sent
		delete(s.parents, p.name)
	}
}

// tidy deletes idle parents, and runs for as long as there are any.
func (s *store) tidy() {
	for more := true; more && background.Sleep(s.open, tidyEvery); {
		more = s.evictIdle()
	}
}

func (s *store) evictIdle() (more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var own []string
	longAgo := time.Now().Add(-linger)
	s.idle = slices.DeleteFunc(s.idle, func(p *parent) bool {
		p.listed = p.users == 0 && p.idleSince.After(longAgo)
		if !p.listed && p.users == 0 {
			delete(s.parents, p.name)
			if p.made.Load() {
				own = append(own, p.path)
			}
		}
		return !p.listed
	})
	for nodes := range slices.Chunk(own, maxWrites) {
		s.enqueue(&s.tidying, func() {
			_, _ = query(s.open, s, func(conn *session) (struct{}, error) { return struct{}{}, conn.deleteEmpty(nodes) })
		})
	}
	return len(s.idle) > 0
}

// deleteEmpty deletes those of nodes on which no other client has a claim.
func (conn *session) deleteEmpty(nodes []string) error {
	ops := make([]any, len(nodes))
	for i, node := range nodes {
		ops[i] = &zk.DeleteRequest{Path: node, Version: -1}
	}
	results, err := conn.Multi(ops...)
	failed := failedOp(results)
	if failed < 0 {
		return err
	}
	rest := slices.Delete(slices.Clone(nodes), failed, failed+1)
	for half := range slices.Chunk(rest, len(rest)/2+1) {
		if err := conn.deleteEmpty(half); err != nil {
			return err
		}
	}
	return nil
}
