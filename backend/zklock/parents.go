package zklock

import (
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

// linger is how long an idle lock's node is kept in case it is wanted again.
const linger = 2 * time.Second

// parent is the node of a lock that this client uses or has just used.
//
// It is a container, so the servers remove it when it is empty. But they do so
// at 10,000 a minute at most, so the client that made one also deletes it.
type parent struct {
	path  string
	timer *time.Timer
	seen  atomic.Bool // it existed a moment ago
	made  atomic.Bool // by this client

	// touch rewrites the empty data of a node that this client made. The reply has
	// the zxid and the number of children, so a free lock is taken in one round trip.
	// Its version keeps it off anyone else's data. One write at a time takes it.
	touch atomic.Pointer[zk.SetDataRequest]

	// Under store.mu:
	claims int
	holder *claim // the last of them to be granted
}

// enter counts a claim on a lock. The caller holds mu.
func (s *store) enter(name string) *parent {
	p := s.parents[name]
	if p == nil {
		p = &parent{path: s.lockPath(name)}
		p.timer = time.AfterFunc(linger, func() { s.retire(name, p) })
		s.parents[name] = p
	}
	p.claims++
	return p
}

// leave undoes enter. The caller holds mu.
func (s *store) leave(cl *claim) {
	p := cl.parent
	if p.holder == cl {
		p.holder = nil
	}
	if p.claims--; p.claims == 0 && s.open.Err() == nil {
		p.timer.Reset(linger)
	}
}

func (s *store) retire(name string, p *parent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.claims > 0 || s.parents[name] != p {
		return
	}
	delete(s.parents, name)
	if p.made.Load() {
		s.spawn(func() {
			// This fails, as it should, if another client has a claim there.
			_, _ = visit(s.open, s, func(conn *session) (struct{}, error) { return struct{}{}, conn.Delete(p.path, -1) })
		})
	}
}

// prepare makes the lock's node unless it is likely to be there: a read costs
// less than a write that fails, and takes no other write down with it.
func (s *store) prepare(conn *session, p *parent) error {
	if p.seen.Load() {
		return nil
	}
	exists, _, err := conn.Exists(p.path)
	if err == nil && !exists {
		p.made.Store(true)
		var ours bool
		if ours, err = s.makeContainer(conn, p.path); ours {
			p.touch.Store(&zk.SetDataRequest{Path: p.path})
		}
	}
	p.seen.Store(err == nil)
	return err
}
