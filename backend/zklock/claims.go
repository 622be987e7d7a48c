package zklock

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
)

const (
	// nodeOverhead is what the sequence number and the encoding add to a path.
	nodeOverhead = 16

	retryPause = 250 * time.Millisecond
)

var (
	errEnded     = errors.New("the claim was withdrawn")
	errTombstone = errors.New("the claim was released in doubt")
)

// claim is what this client knows of one request's node.
type claim struct {
	req    driver.Request
	conn   *session
	parent *parent
	prefix string // the node's path without its sequence number
	timer  *time.Timer

	// Under store.mu:
	deadline time.Time // ends a claim that is not renewed, since its session lives on
	asking   int       // calls under way, which put the deadline off
	held     *node     // set once the grant is confirmed
	ended    bool      // for good: its node is being removed
	expired  bool
	retrying bool

	// busy is held while requests are made for the claim, also by a call whose
	// caller has given up. So a removal always comes after the creation that it
	// undoes. It guards the rest.
	busy          *semaphore.Weighted
	node          node
	creation      creation // of node; zero if its reply was lost
	createInDoubt bool     // a node may have been made whose name is not known
	deleteInDoubt bool     // a deletion may have gone through
	missing       bool     // the node had gone before it was deleted
	watch         zksession.Watch
	holder        holder
}

// node is a claim's node, if path is set.
type node struct {
	path      string
	sessionID int64
}

// claimFor finds or starts the claim for req.
func (s *store) claimFor(req driver.Request) (_ *claim, fresh bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch cl := s.claims[req.ID]; {
	case s.tombstones.has(req.ID, time.Now()):
		return nil, false, errTombstone
	case cl != nil && cl.ended:
		return nil, false, errEnded
	case cl != nil:
		return cl, false, nil
	}
	cl := &claim{req: req, prefix: s.lockPath(req.Name) + "/" + zknode.Prefix(req), busy: semaphore.NewWeighted(1)}
	if cl.conn, err = s.sessionFor(req.TTL, cl.load()); err != nil {
		return nil, false, err
	}
	cl.conn.users++
	cl.conn.load += cl.load()
	cl.parent = s.retainParent(req.Name)
	cl.deadline = time.Now().Add(req.PlaceTTL())
	cl.timer = time.AfterFunc(req.PlaceTTL(), func() { s.onTimer(cl) })
	s.claims[req.ID] = cl
	return cl, true, nil
}

func (cl *claim) load() int { return len(cl.prefix) + nodeOverhead }

// extend keeps the claim for at least ttl more. The caller holds mu.
func (cl *claim) extend(ttl time.Duration) {
	ttl = max(ttl, time.Until(cl.deadline))
	if !cl.ended {
		cl.deadline = time.Now().Add(ttl)
		cl.timer.Reset(ttl)
	}
}

// onTimer ends a claim at its deadline, and tries again to remove one that has ended.
func (s *store) onTimer(cl *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !cl.ended && cl.asking == 0 && !time.Now().Before(cl.deadline) {
		cl.ended, cl.expired = true, true
	}
	if cl.ended {
		s.keepRemoving(cl)
	}
}

// keepRemoving tries until the node is gone, however long that takes: it blocks
// the lock for as long as the session lives. The caller holds mu.
func (s *store) keepRemoving(cl *claim) {
	if cl.retrying {
		return
	}
	cl.retrying = true
	s.enqueue(&s.removals, func() {
		if _, err := s.remove(s.open, cl); err == nil {
			return
		}
		// The pause is on the timer and not in the worker, so that a node which cannot be deleted
		// holds up no other.
		s.mu.Lock()
		defer s.mu.Unlock()
		cl.retrying = false
		if s.open.Err() == nil {
			cl.timer.Reset(retryPause)
		}
	})
}

// remove deletes the node of a claim that has ended, and forgets the claim.
func (s *store) remove(ctx context.Context, cl *claim) (missing bool, _ error) {
	if cl.busy.Acquire(ctx, 1) != nil {
		return false, context.Cause(ctx)
	}
	defer cl.busy.Release(1)
	if cl.createInDoubt || cl.node.path != "" {
		if err := cl.conn.Do(ctx, cl.deleteNode); err != nil {
			return false, err
		}
	}
	cl.conn.Unwatch(cl.watch, cl.req.ID)
	s.forget(cl)
	return cl.missing, nil
}

func (s *store) forget(cl *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims[cl.req.ID] != cl {
		return
	}
	delete(s.claims, cl.req.ID)
	cl.timer.Stop()
	cl.conn.users--
	cl.conn.load -= cl.load()
	s.releaseParent(cl)
}

func (cl *claim) deleteNode() error {
	if err := cl.findNode(); err != nil || cl.node.path == "" {
		return err
	}
	err := cl.conn.write(&write{ops: []any{&zk.DeleteRequest{Path: cl.node.path, Version: -1}}})
	gone := errors.Is(err, zk.ErrNoNode)
	if err != nil && !gone {
		cl.deleteInDoubt = true
		return err
	}
	cl.node, cl.missing, cl.deleteInDoubt = node{}, gone && !cl.deleteInDoubt, false
	return nil
}

// findNode finds out what became of a creation whose reply was lost.
func (cl *claim) findNode() error {
	if !cl.createInDoubt {
		return nil
	}
	if err := cl.conn.Barrier(); err != nil {
		return err
	}
	children, _, err := cl.conn.Children(cl.parent.path)
	if err = ignore(err, zk.ErrNoNode); err != nil {
		return err
	}
	for _, child := range children {
		path := cl.parent.path + "/" + child
		if !strings.HasPrefix(path, cl.prefix) {
			continue
		}
		exists, stat, err := cl.conn.Exists(path)
		if err != nil {
			return err
		}
		// A claim has two nodes only if an earlier session's request came late. That session's node
		// expires.
		if exists && (cl.node.path == "" || stat.EphemeralOwner == cl.conn.SessionID()) {
			cl.node, cl.creation = node{path, stat.EphemeralOwner}, creation{}
		}
	}
	cl.createInDoubt = false
	return nil
}
