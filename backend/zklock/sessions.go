package zklock

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/batch"
)

const (
	maxSessions = 8

	// defaultTTL is the client's, so a session opened for other work suits most locks.
	defaultTTL = 15 * time.Second

	// maxLoad bounds the bytes in the paths of one session's nodes. Closing a
	// session is one transaction that lists them all, and one over jute.maxbuffer
	// brings down the servers that have to read it.
	maxLoad = 1_000_000
)

// session is a connection whose nodes all have one TTL.
type session struct {
	*zksession.Session
	limits
	ttl         time.Duration // as asked for
	writes      *batch.Batcher[*write]
	syncs       *batch.Batcher[*error]
	lookupsLeft atomic.Int32      // counts down from newLocksBeforeGuess
	background  *background.Group // the store's

	// Under store.mu:
	users int
	load  int
}

// sessionFor returns a session with room for load. Past maxSessions it replaces
// an unused one, or else settles for the longest TTL below the one wanted, which
// keeps every guarantee. The caller holds mu.
func (s *store) sessionFor(ttl time.Duration, load int) (*session, error) {
	if s.open.Err() != nil {
		return nil, zksession.ErrClosed
	}
	var best *session
	for _, conn := range s.sessions {
		if conn.ttl <= ttl && conn.load+load <= maxLoad && (best == nil || conn.ttl > best.ttl) {
			best = conn
		}
	}
	if best != nil && best.ttl == ttl {
		return best, nil
	}
	if len(s.sessions) == maxSessions {
		unused := slices.IndexFunc(s.sessions, func(conn *session) bool { return conn.users == 0 })
		switch {
		case unused >= 0:
			s.background.Go(s.sessions[unused].Close)
			s.sessions = slices.Delete(s.sessions, unused, unused+1)
		case best != nil:
			return best, nil
		default:
			return nil, driver.Unsupportedf("all %d ZooKeeper sessions of this client are full or have a TTL above %v: use fewer different TTLs, or another client", maxSessions, ttl)
		}
	}
	conn := &session{Session: zksession.Open(s.Config, ttl, s.client), limits: newLimits(), ttl: ttl, background: s.background}
	conn.writes = batch.New(writeLanes, maxWrites, conn.send)
	conn.syncs = batch.New(writeLanes, maxCalls, conn.sendSync)
	s.sessions = append(s.sessions, conn)
	return conn, nil
}

// borrow keeps any one session open until giveBack.
func (s *store) borrow() (conn *session, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sessions) > 0 { // the longest timeout leaves the most time for a large reply
		conn = slices.MaxFunc(s.sessions, func(a, b *session) int { return cmp.Compare(a.ttl, b.ttl) })
	} else if conn, err = s.sessionFor(defaultTTL, 0); err != nil {
		return nil, err
	}
	conn.users++
	return conn, nil
}

func (s *store) giveBack(conn *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn.users--
}
