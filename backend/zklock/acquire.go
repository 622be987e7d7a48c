package zklock

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
)

const (
	maxToken = 1<<(63-driver.TurnBits) - 1

	// A wait up to maxShortWait ends without a write, and so counts in the holder's age.
	maxShortWait = time.Second
)

// attempt is one call's check of whether a claim holds its lock.
type attempt struct {
	start time.Time
	join  bool // make a node if the claim has none
	wait  bool
}

func (s *store) ask(ctx context.Context, cl *claim, a attempt) (driver.Reply, error) {
	s.mu.Lock()
	cl.asking++
	s.mu.Unlock()
	reply, err := s.sendAsk(ctx, cl, a)
	ttl := cl.conn.Timeout()

	s.mu.Lock()
	defer s.mu.Unlock()
	cl.asking--
	if !reply.Granted { // a waiter's heartbeats follow the TTL that it asked for
		ttl = max(min(ttl, driver.MaxPlaceTTL), cl.req.PlaceTTL())
	}
	cl.extend(ttl)
	return reply, err
}

// sendAsk can be cancelled through ctx only until its first request can leave.
func (s *store) sendAsk(ctx context.Context, cl *claim, a attempt) (driver.Reply, error) {
	deadline := time.Now().Add(driver.CallTimeout)
	wanted, stop := context.WithDeadlineCause(ctx, deadline, errNoAnswer)
	defer stop()
	release, err := cl.awaitReady(wanted)
	if err != nil {
		return driver.Reply{}, driver.NotSent(err)
	}
	ctx, cancel := context.WithDeadlineCause(context.WithoutCancel(ctx), deadline, errNoAnswer)
	defer cancel()
	return run(ctx, s, func(ctx context.Context) (reply driver.Reply, err error) {
		err = cl.conn.Do(ctx, func() (err error) {
			reply, err = s.acquireOrRejoin(ctx, cl, a)
			return err
		})
		return reply, err
	}, release)
}

// awaitReady returns once a request for the claim can go straight to a server.
func (cl *claim) awaitReady(ctx context.Context) (release func(), _ error) {
	if cl.busy.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	if cl.conn.acquires.Acquire(ctx, 1) != nil {
		cl.busy.Release(1)
		return nil, context.Cause(ctx)
	}
	release = func() {
		cl.conn.acquires.Release(1)
		cl.busy.Release(1)
	}
	if err := cl.conn.Await(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// acquireOrRejoin starts over, at the back of the queue, whenever the claim's node has
// vanished or belongs to a session that is over.
func (s *store) acquireOrRejoin(ctx context.Context, cl *claim, a attempt) (driver.Reply, error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		ended := cl.ended
		s.mu.Unlock()
		if ended {
			return driver.Reply{}, errEnded
		}
		reply, err := s.advance(cl, a)
		if !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zksession.ErrExpired) {
			return reply, err
		}
		s.mu.Lock()
		cl.held = nil
		s.mu.Unlock()
		if errors.Is(err, zk.ErrNoNode) {
			cl.node = node{}
			cl.parent.seen.Store(false)
			continue
		}
		if err := cl.deleteNode(); err != nil {
			return driver.Reply{}, err
		}
	}
	return driver.Reply{}, context.Cause(ctx)
}

func (s *store) advance(cl *claim, a attempt) (none driver.Reply, err error) {
	if err := cl.findNode(); err != nil {
		return none, err
	}
	joins := cl.node.path == ""
	if joins {
		cl.missing = true
		if !a.join {
			return none, nil
		}
		if err := s.join(cl, a); err != nil || cl.node.path == "" {
			return driver.Reply{Holder: cl.holder.entry}, err
		}
	}
	if cl.node.sessionID != cl.conn.SessionID() {
		return none, zksession.ErrExpired
	}
	if joins && cl.creation.alone {
		return s.confirm(cl, a.start, false)
	}
	return s.checkQueue(cl, a, joins)
}

// checkQueue reads the queue, and either takes the grant or watches for it.
func (s *store) checkQueue(cl *claim, a attempt, joins bool) (none driver.Reply, _ error) {
	for {
		q, err := cl.conn.queue(cl.parent.path)
		if err != nil {
			return none, err
		}
		own := path.Base(cl.node.path)
		i := slices.IndexFunc(q, func(n zknode.Node) bool { return n.Name == own })
		if i < 0 {
			return none, zk.ErrNoNode
		}
		if err := q[:i].CheckFormat(cl.req.Name); err != nil {
			return none, err
		}
		if q.Holds(i) {
			cl.parent.shortWait.Store(!joins && a.start.Sub(cl.creation.start) < maxShortWait)
			watched := cl.req.Mode == driver.Permit && i+1 < len(q) // by the next waiter, for the grant
			return s.confirm(cl, a.start, watched)
		}
		if a.wait {
			settled, err := cl.watchFor(q.Blocker(i))
			if err != nil {
				return none, err
			}
			if !settled {
				continue
			}
		}
		if joins && a.wait && cl.parent.shortWait.Swap(false) {
			return none, nil // the holder will soon change, so reading it is left to a heartbeat
		}
		cl.noteHolder(q[0])
		return driver.Reply{Holder: cl.holder.entry}, nil
	}
}

// confirm turns a place at the head of the queue into a grant. A listing proves
// nothing about the session, since a follower answers it alone. That takes a write:
// the node's creation if it is recent, and then the grant counts from that, or else
// one made here.
func (s *store) confirm(cl *claim, start time.Time, rewrite bool) (reply driver.Reply, err error) {
	s.mu.Lock()
	again := cl.held != nil
	s.mu.Unlock()
	var czxid int64
	proven := start
	switch {
	case again:
		_, err = cl.conn.Multi(&zk.CheckVersionRequest{Path: cl.node.path, Version: -1})
	case rewrite || start.Sub(cl.creation.start) > min(cl.conn.Timeout()/8, maxShortWait):
		var stat *zk.Stat // rewriting the node also gives it the time of the grant
		if stat, err = cl.conn.Set(cl.node.path, cl.data(), -1); err == nil {
			czxid = stat.Czxid
		}
	default:
		if cl.creation.start.Before(start) {
			proven = cl.creation.start
		}
		if cl.req.Mode == driver.Exclusive {
			czxid = cl.creation.zxid() // read from another claim's node, which may be gone
		}
	}
	if err == nil && cl.req.Mode == driver.Exclusive {
		reply.Token = czxid
		if czxid == 0 {
			reply.Token, err = cl.conn.czxid(cl.node.path)
		}
	}
	if err == nil {
		reply.TTL, err = cl.conn.Validity(cl.node.sessionID, proven)
		reply.TTL -= start.Sub(proven)
	}
	if err == nil && reply.Token > maxToken {
		err = driver.Unsupportedf("the servers' zxid is past %#x, the largest token", maxToken)
	}
	if err != nil {
		return driver.Reply{}, err
	}
	cl.conn.Unwatch(cl.watch, cl.req.ID)

	s.mu.Lock()
	defer s.mu.Unlock()
	if cl.ended {
		return driver.Reply{}, errEnded
	}
	cl.held, cl.parent.holder = new(cl.node), cl
	reply.Granted = true
	return reply, nil
}
