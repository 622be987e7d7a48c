package zksession

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

const (
	minPause = 20 * time.Millisecond
	maxPause = time.Second

	placeholderHost = "zookeeper:2181"
)

// hosts leaves the choice of a server, and the pauses, to dial. The library's
// own provider resolves names once, and rests a whole second after each round.
type hosts struct{ open context.Context }

func (hosts) Init([]string) error { return nil }
func (hosts) Len() int            { return 1 }
func (hosts) Connected()          {}

// Next reports the end of a round once the Session is closed, since only then does the library
// check whether to stop.
func (h hosts) Next() (string, bool) { return placeholderHost, h.open.Err() != nil }

// route is the state of dial, which never runs twice at once.
type route struct {
	untried  []target // in this round
	size     int      // of the round
	last     target
	failure  error // the last in this round
	failures int   // rounds in a row
	timeout  time.Duration
	heard    time.Time // from a server in this ZooKeeper session; zero without one
}

// dial is the library's dialer. It returns only with a connection, or once closed.
func (s *Session) dial(_, _ string, _ time.Duration) (net.Conn, error) {
	r := &s.route
	s.reviewLastLink()
	for s.open.Err() == nil {
		if !r.heard.IsZero() && time.Since(r.heard) > r.timeout {
			// If only the replies are being lost, each new try keeps the session
			// alive, and with it locks that their holders have long given up.
			r.heard = time.Time{}
			return expiredConn(), nil
		}
		if len(r.untried) == 0 {
			s.beginRound()
			continue
		}
		r.last, r.untried = r.untried[0], r.untried[1:]
		l, err := s.connect(r.last)
		if err == nil {
			s.mu.Lock()
			s.latest = l
			s.mu.Unlock()
			return &containerLink{link: l}, nil
		}
		r.failure = err
	}
	return nil, ErrClosed
}

// reviewLastLink updates the route by how the previous link ended.
func (s *Session) reviewLastLink() {
	s.mu.Lock()
	l := s.latest
	s.latest = nil
	promoted, refusal := l != nil && l.promoted, s.refusal
	s.mu.Unlock()
	r := &s.route
	switch {
	case l == nil:
		return
	case l.sessionID != 0:
		r.heard, r.timeout = l.heard, l.timeout
	case l.handshakeRead: // told that the session has expired, by a server that works
		r.heard = time.Time{}
		return
	}
	switch {
	case promoted:
		r.untried, r.failure, r.failures = nil, nil, 0
	case l.handshakeRead && refusal != nil:
		r.failure = fmt.Errorf("%s turns this client away: %w", r.last.addr, refusal)
	default:
		r.failure = fmt.Errorf("%s does not serve ZooKeeper sessions to this client (no quorum, read-only, too many connections, or TLS on one side only?): %w", r.last.addr, l.cause())
		if s.config.TLS == nil { // with TLS the handshake has succeeded, so no advice applies
			r.failure = s.config.Advice.Explain(r.failure)
		}
	}
}

// beginRound reports the last round's failure and pauses, then resolves the names again.
func (s *Session) beginRound() {
	r := &s.route
	if r.failure != nil {
		s.mu.Lock()
		s.failure = r.failure
		s.broadcast()
		s.mu.Unlock()
		r.failures++
		s.backOff(min(minPause<<min(r.failures, 10), maxPause, max(r.timeout, s.asked)/10))
	}
	ctx, cancel := context.WithTimeout(s.open, storeurl.OpenTimeout(s.config.ConnectTimeout))
	defer cancel()
	r.untried, r.failure = s.config.resolve(ctx)
	r.size = len(r.untried)
	rand.Shuffle(r.size, func(i, j int) { r.untried[i], r.untried[j] = r.untried[j], r.untried[i] })
	if r.size > 1 && r.untried[0] == r.last { // that server has just failed, so it goes last
		r.untried = append(r.untried[1:], r.last)
	}
}

// backOff pauses between rounds, but only briefly if a call is waiting.
func (s *Session) backOff(pause time.Duration) {
	time.Sleep(minPause)
	select {
	case <-time.After(pause - minPause):
	case <-s.redial:
	case <-s.open.Done():
	}
}

func (s *Session) connect(to target) (*link, error) {
	// A silent server must leave time to try the others.
	timeout := max(driver.CallTimeout/time.Duration(s.route.size), time.Second)
	if s.route.heard.IsZero() { // no lease is running out meanwhile
		timeout = max(timeout, s.config.ConnectTimeout)
	}
	ctx, cancel := context.WithTimeout(s.open, timeout)
	defer cancel()
	raw, err := s.config.Dial(ctx, "tcp", to.addr)
	if err != nil {
		return nil, err
	}
	conn := raw
	if s.config.TLS != nil {
		config := s.config.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName = to.host
		}
		secured := tls.Client(raw, config)
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, s.config.Advice.Explain(fmt.Errorf("TLS with %s: %w", to.addr, err))
		}
		conn = secured
	}
	return s.newLink(conn, raw, timeout), nil
}
