package zklock

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock/internal/zknode"
)

// readingLife is how long a reading is extrapolated with this host's clock.
const readingLife = 10 * time.Second

// serverClock is the last reading of the leader's clock.
type serverClock = atomic.Pointer[reading]

// reading is the time that the leader gave a write.
type reading struct {
	leaderTime     time.Time
	sent, answered time.Time
}

// earliest and latest bound the leader's present time.
func (r *reading) earliest() time.Time { return r.leaderTime.Add(time.Since(r.answered)) }
func (r *reading) latest() time.Time   { return r.leaderTime.Add(time.Since(r.sent) + time.Millisecond) }

func (s *store) serverTime(conn *session) (*reading, error) {
	if r := s.clock.Load(); r != nil && time.Since(r.sent) < readingLife {
		return r, nil
	}
	return s.readClock(conn)
}

// readClock writes a node that exists only inside one transaction: ZooKeeper
// tells the time in no other way.
func (s *store) readClock(conn *session) (*reading, error) {
	scratch := s.root + "/" + zknode.Clock
	sent := time.Now()
	results, err := conn.Multi(
		&zk.CreateRequest{Path: scratch, Acl: s.acl},
		&zk.SetDataRequest{Path: scratch, Version: -1},
		&zk.DeleteRequest{Path: scratch, Version: -1},
	)
	if errors.Is(err, zk.ErrNoNode) {
		if err = s.makePath(conn, s.root); err == nil {
			return s.readClock(conn)
		}
	}
	if err != nil {
		return nil, err
	}
	r := &reading{leaderTime: time.UnixMilli(results[1].Stat.Mtime), sent: sent, answered: time.Now()}
	s.clock.Store(r)
	return r, nil
}
