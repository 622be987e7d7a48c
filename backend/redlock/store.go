package redlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/store/storeurl"
)

// store is one client's driver.Driver.
type store struct {
	driver.NoTickets
	config
	keys         redisnode.Keys
	nodes        []*node
	listener     driver.Listener
	started      time.Time
	closeClients func()          // nil if they are the caller's
	advice       storeurl.Advice // on the URL, until the nodes have answered

	ctx        context.Context // ends at Close
	start      sync.Once
	background *background.Group
	surveyed   atomic.Bool

	epoch     atomic.Int64 // the highest seen
	lastToken atomic.Int64 // the highest proposed or seen
	duplicate atomic.Pointer[error]

	forgetful     chan struct{} // a node needs refilling
	announcedEnd  atomic.Int64  // the store's age when the recovery that the client knows of ends
	refilling     atomic.Bool
	refillFailure atomic.Pointer[string]

	mu     sync.Mutex
	claims map[string]*claim // by ID
	runs   map[string]*claim // those that hold the lock of a Once key, by name
}

func newStore(clients []redis.UniversalClient, c config, listener driver.Listener) (*store, error) {
	if err := c.check(len(clients)); err != nil {
		return nil, err
	}
	s := &store{config: c, listener: listener, started: time.Now(), forgetful: make(chan struct{}, 1), claims: map[string]*claim{}, runs: map[string]*claim{}}
	for i, client := range clients {
		n, err := newNode(s, i, client)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(s.nodes, func(other *node) bool { return other.name == n.name }) {
			return nil, driver.Invalidf("the Redlock node %s is listed twice", n.name)
		}
		s.nodes = append(s.nodes, n)
	}
	s.keys = s.nodes[0].Keys
	s.background, s.ctx = background.NewGroup()
	return s, nil
}

// longTimeout replaces the node timeout where giving up early would give a wrong
// answer, rather than another try.
func (s *store) longTimeout() time.Duration { return min(10*s.nodeTimeout, driver.CallTimeout/2) }

func (s *store) sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	return false
}

func (s *store) survey() *poll {
	s.start.Do(func() {
		for _, n := range s.nodes {
			s.background.Go(n.serve)
		}
		s.background.Go(s.maintain)
	})
	return s.newPoll(time.Now().Add(driver.CallTimeout), anyEpoch).broadcast(surveyOp(0))
}

// firstSurvey learns the nodes' clocks and identities before the first request.
func (s *store) firstSurvey(ctx context.Context) error {
	if !s.surveyed.Load() {
		if p := s.survey().wait(ctx, s.nodeTimeout, never); !p.quorate() {
			return p.outage(ctx)
		}
		s.surveyed.Store(true)
	}
	return s.refusal()
}

// noteDuplicates runs whenever a node's standing changes.
func (s *store) noteDuplicates() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, second := range s.nodes {
		for _, first := range s.nodes[:i] {
			if first.standing.Load().sameServer(second.standing.Load()) {
				s.duplicate.Store(new(driver.Invalidf("the Redlock nodes %s and %s are the same server, or one replicates the other: list independent primaries", first.name, second.name)))
				return
			}
		}
	}
	s.duplicate.Store(nil)
}

// refusal says why no majority of these nodes can be trusted.
func (s *store) refusal() error {
	if err := s.duplicate.Load(); err != nil {
		return *err
	}
	return nil
}

// clock estimates the time, in microseconds, on the node that is furthest ahead.
// It orders waiters and keeps tokens rising through the loss of all data, whatever
// this host's clock says.
func (s *store) clock() int64 {
	offset := int64(0)
	for _, n := range s.nodes {
		offset = max(offset, n.clockOffset.Load())
	}
	return offset + time.Since(s.started).Microseconds()
}

// claim is what the store remembers of a request between calls.
type claim struct {
	id      string
	keys    []string
	arrival int64         // the time that orders it in every node's queue; 0 if it does not wait
	sentTo  atomic.Uint32 // a bit for each node that may have it
	splits  int           // attempts in a row that won only a minority

	contended   bool   // it has been turned away
	firstVoters uint32 // the majority that granted it, if nobody was in the way

	// Under store.mu:
	token    int64
	granted  time.Time // zero until then
	released bool
	forgetAt time.Time

	recording sync.Mutex
	proposal  *result // the only value that its ballot may carry
}

func (c *claim) wasSentTo(node int) bool { return c.sentTo.Load()&(1<<node) != 0 }

// track returns the claim behind req, and keeps it for as long as a node might.
func (s *store) track(req driver.Request) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[req.ID]
	if c == nil {
		c = &claim{id: req.ID, keys: s.keys.AppendLockKeys(make([]string, 0, 3), req.Name)}
		s.claims[req.ID] = c
	}
	c.keepFor(req.TTL)
	return c
}

func (c *claim) keepFor(ttl time.Duration) { c.forgetAt = time.Now().Add(ttl + time.Minute) }

func (s *store) untrack(req driver.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[req.Name] == s.claims[req.ID] {
		delete(s.runs, req.Name)
	}
	delete(s.claims, req.ID)
}

// sweep forgets the claims that expired without a release.
func (s *store) sweep(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	expired := func(_ string, c *claim) bool { return now.After(c.forgetAt) }
	maps.DeleteFunc(s.claims, expired)
	maps.DeleteFunc(s.runs, expired)
}

// Close first lets the slower nodes hear of the last releases, and a refill end:
// a command that runs for a moment may be the only client there is.
func (s *store) Close() error {
	grace := s.longTimeout() / 2
	busy := func(n *node) bool { return !n.idle() && !n.stalled(grace) }
	for start := time.Now(); s.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		waited := time.Since(start)
		refills := s.refilling.Load() || len(s.forgetful) > 0 && s.refillFailure.Load() == nil
		lanesDone := waited > grace || !slices.ContainsFunc(s.nodes, busy)
		refillDone := waited > time.Second || !refills
		if lanesDone && refillDone {
			break
		}
	}
	s.abort()
	return nil
}

func (s *store) abort() {
	s.background.Stop()
	if s.closeClients != nil {
		s.closeClients() // first, so that it interrupts calls to a node that hangs
	}
	for _, n := range s.nodes {
		n.Close()
		n.signals.Close()
	}
	s.background.Wait()
}
