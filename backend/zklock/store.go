package zklock

import (
	"context"
	"errors"
	"path"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// store is one client's driver.Driver.
type store struct {
	driver.NoTickets
	driver.NoRecovery

	config
	client driver.Listener

	open       context.Context // ends, under mu, when Close begins
	background *background.Group
	clock      serverClock
	firstSweep sync.Once

	checkOneServer func() error // calls refuseSeparateServers once

	mu          sync.Mutex
	sessions    []*session
	claims      map[string]*claim  // by ID, for as long as they may have a node
	parents     map[string]*parent // by lock name
	idle        []*parent          // those that may have no claim
	sweepDue    time.Time
	sweepSooner chan struct{} // says that sweepDue has changed

	tombstones tombstones
	removals   workQueue // of the nodes of claims that have ended
	tidying    workQueue // of idle parents
}

func newStore(c config, client driver.Listener) *store {
	s := &store{config: c, client: client, claims: map[string]*claim{}, parents: map[string]*parent{}, sweepSooner: make(chan struct{}, 1)}
	s.background, s.open = background.NewGroup()
	s.checkOneServer = sync.OnceValue(s.refuseSeparateServers)
	return s
}

func (s *store) Capabilities() driver.Capabilities { return driver.Capabilities{} }

func (s *store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if !req.Renewed {
		return driver.Reply{}, driver.Unsupportedf("WithoutRenewal needs a deadline for one lock, and ZooKeeper has them only for whole sessions")
	}
	if ctx.Err() != nil {
		return driver.Reply{}, driver.NotSent(context.Cause(ctx))
	}
	start := time.Now()
	cl, fresh, err := s.claimFor(req)
	if errors.Is(err, errEnded) { // the old node has to go first, or it could be mistaken for the new one
		if _, err = s.Release(ctx, req); err == nil {
			cl, fresh, err = s.claimFor(req)
		}
	}
	if errors.Is(err, errTombstone) {
		return driver.Reply{}, nil
	} else if err != nil {
		return driver.Reply{}, driver.NotSent(err)
	}
	reply, err := s.ask(ctx, cl, attempt{start: start, join: true, wait: req.Wait})
	// Each of these outcomes promises that nothing is stored, so no Release will follow.
	busy := err == nil && !reply.Granted && !req.Wait
	if fresh && errors.Is(err, driver.ErrNotSent) {
		s.forget(cl)
	} else if busy || driver.Refused(err) {
		if _, err := s.Release(context.WithoutCancel(ctx), req); err != nil {
			return driver.Reply{}, err
		}
	}
	return reply, err
}

func (s *store) Release(ctx context.Context, req driver.Request) (missing bool, _ error) {
	if s.open.Err() != nil {
		return false, zksession.ErrClosed
	}
	s.mu.Lock()
	if req.InDoubt {
		s.tombstones.add(req.ID, time.Now())
	}
	cl := s.claims[req.ID]
	if cl == nil {
		s.mu.Unlock()
		return true, nil
	}
	expired := cl.expired
	cl.ended = true
	s.mu.Unlock()

	missing, err := call(ctx, s, nil, func(ctx context.Context) (bool, error) { return s.remove(ctx, cl) })
	if err != nil {
		s.mu.Lock()
		s.keepRemoving(cl)
		s.mu.Unlock()
		return false, err
	}
	return missing || expired, nil
}

// Ping goes through a quorum, since a server that has lost its own still answers reads.
func (s *store) Ping(ctx context.Context) error {
	_, err := query(ctx, s, func(conn *session) (struct{}, error) { return struct{}{}, conn.Barrier() })
	return err
}

func (s *store) Close() error {
	s.mu.Lock()
	for _, conn := range s.sessions {
		s.background.Go(conn.Close)
	}
	s.background.Stop()
	s.sessions = nil
	for _, cl := range s.claims {
		cl.timer.Stop()
	}
	s.mu.Unlock()
	s.background.Wait()
	return nil
}

// makePath makes a node that stays, and any ancestors that it lacks.
func (s *store) makePath(conn *session, node string) error {
	_, err := conn.Create(node, nil, zk.FlagPersistent, s.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = s.makePath(conn, path.Dir(node)); err == nil {
			_, err = conn.Create(node, nil, zk.FlagPersistent, s.acl)
		}
	}
	return ignore(err, zk.ErrNodeExists)
}

// makeContainer makes a node under the root, and those above it. Containers can
// vanish at any moment, so the caller has to try again if it finds none.
func (s *store) makeContainer(conn *session, node string) error {
	if node == s.root {
		return s.makePath(conn, node)
	}
	err := conn.CreateContainer(node, s.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = s.makeContainer(conn, path.Dir(node)); err == nil {
			err = conn.CreateContainer(node, s.acl)
		}
	}
	return ignore(ignore(err, zk.ErrNodeExists), zk.ErrNoNode)
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
