// Package zksession keeps one ZooKeeper session going, and adds what locks need
// and go-zookeeper/zk lacks: the negotiated timeout, a bound on when the session
// can expire, quick failure and failover, TLS, and fresh name resolution.
package zksession

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/storeurl"
)

const (
	// MaxRequest is the largest request that a server takes by default (jute.maxbuffer).
	MaxRequest = 1<<20 - 1

	// ConfigNode lists an ensemble's members. A standalone server leaves it empty.
	ConfigNode = "/zookeeper/config"

	// electionTime is how long calls wait for an ensemble that has just gone
	// away: most likely it is choosing a new leader.
	electionTime = 2 * time.Second

	closeTimeout = time.Second
	maxTries     = 3
)

// ErrClosed is the outcome of using a Session after Close.
var ErrClosed = errors.New("the connection to ZooKeeper is closed")

// Config says how to reach the servers.
type Config struct {
	Servers []string // each host:port
	Dial    func(ctx context.Context, network, addr string) (net.Conn, error)
	Lookup  func(ctx context.Context, host string) ([]string, error) // if nil, Dial gets the names
	TLS     *tls.Config
	Digest  string // user:password

	// ConnectTimeout, if longer than usual, is how long a server may take to give a new session.
	ConnectTimeout time.Duration
	Advice         storeurl.Advice

	only *target // in place of Servers
}

// Listener hears of watches. Its methods must not block.
type Listener interface {
	Wake(id string)
	WakeAll()
}

// Session is a connection that reconnects, and that starts a new ZooKeeper
// session, with a new SessionID, when the old one has expired. Requests belong
// inside Do.
type Session struct {
	*zk.Conn

	config   Config
	asked    time.Duration
	listener Listener

	open       context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup
	handshakes chan *link // the latest link that has a session, for maintain
	redial     chan struct{}
	route      route
	negotiated atomic.Int64

	mu      sync.Mutex
	latest  *link // the last one dialled
	ready   *link // the last one that was fit for requests
	up      bool  // ready is still connected
	lostAt  time.Time
	failure error         // why the last round of dialling failed
	refusal error         // why a server last turned this client away, if it said
	changed chan struct{} // closed and replaced when up is set or a round fails
	watches map[Watch]map[string]struct{}
}

// Open starts to connect, asking for this session timeout.
func Open(config Config, timeout time.Duration, listener Listener) *Session {
	s := &Session{
		config: config, asked: timeout, listener: listener,
		handshakes: make(chan *link, 1),
		redial:     make(chan struct{}, 1),
		changed:    make(chan struct{}),
		watches:    map[Watch]map[string]struct{}{},
	}
	s.open, s.stop = context.WithCancel(context.Background())
	// Connect fails only if it is given no server, and it gets a placeholder.
	conn, events, _ := zk.Connect([]string{placeholderHost}, timeout,
		zk.WithHostProvider(hosts{s.open}), zk.WithDialer(s.dial), zk.WithEventCallback(s.onEvent),
		zk.WithLogger(nopLogger{}), zk.WithLogInfo(false), zk.WithMaxConnBufferSize(MaxRequest))
	s.Conn = conn
	s.running.Go(s.maintain)
	s.running.Go(func() {
		for range events { // closed when the library's goroutines have ended
		}
	})
	return s
}

type nopLogger struct{}

func (nopLogger) Printf(string, ...any) {}

// Close ends the session, which removes its ephemeral nodes if a server can be
// reached, and waits for its goroutines.
func (s *Session) Close() {
	s.mu.Lock()
	timeout := closeTimeout
	if !s.up {
		timeout = 10 * time.Millisecond // enough for the library to queue its close request, which stop then fails
	}
	s.mu.Unlock()
	defer time.AfterFunc(timeout, s.stop).Stop()
	s.Conn.Close()
	s.stop()
	s.running.Wait()
}

// CreateContainer makes a node that the server removes when it finds it empty. The
// server spares one that never had a child, and a crash would leave that for good,
// so a child comes and goes in the same transaction.
func (s *Session) CreateContainer(path string, acl []zk.ACL) error {
	child := path + "/first"
	_, err := s.Multi(
		&zk.CreateRequest{Path: path, Acl: acl, Flags: zk.FlagContainer},
		&zk.CreateRequest{Path: child, Acl: acl},
		&zk.DeleteRequest{Path: child, Version: -1},
	)
	return err
}

// Do runs requests once a server is connected, and again if the connection
// breaks under them. It fails as soon as every server has been tried in vain.
// ctx cannot interrupt a request: only the connection's end does.
func (s *Session) Do(ctx context.Context, requests func() error) (err error) {
	for range maxTries {
		var l *link
		if l, err = s.await(ctx); err != nil {
			return err
		}
		err = requests()
		if !Interrupted(err) {
			return err
		}
		s.drop(l)
	}
	return err
}

// Interrupted reports whether err is a failure of the connection, which leaves
// open whether the request took effect, and not a server's verdict on it.
func Interrupted(err error) bool {
	return errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrClosing) || errors.Is(err, zk.ErrNoServer) ||
		errors.Is(err, zk.ErrSessionExpired) || errors.Is(err, zk.ErrSessionMoved)
}

// Await is the wait with which Do begins. It fails if ctx has ended.
func (s *Session) Await(ctx context.Context) error {
	_, err := s.await(ctx)
	return err
}

func (s *Session) await(ctx context.Context) (*link, error) {
	for waited := false; ctx.Err() == nil; waited = true {
		s.mu.Lock()
		l, up, failure, changed := s.ready, s.up, s.failure, s.changed
		electing := l != nil && !l.standalone && time.Since(s.lostAt) < electionTime
		s.mu.Unlock()
		if up {
			return l, nil
		}
		if waited && failure != nil && !electing {
			return nil, failure
		}
		background.Notify(s.redial)
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.open.Done():
			return nil, ErrClosed
		}
	}
	return nil, context.Cause(ctx)
}

// broadcast tells those in await to look again. The caller holds mu.
func (s *Session) broadcast() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// drop ends a link. The server forgets its watches with it.
func (s *Session) drop(l *link) {
	s.mu.Lock()
	if s.up && s.ready == l {
		s.up, s.lostAt = false, time.Now()
		clear(s.watches)
	}
	l.dropped = true
	s.mu.Unlock()
	_ = l.Close()
}

// onEvent runs on the library's goroutines, which lose no event on this path.
func (s *Session) onEvent(event zk.Event) {
	if event.Type != zk.EventSession {
		s.fire(event)
		return
	}
	s.mu.Lock()
	l := s.latest
	s.mu.Unlock()
	switch {
	case l == nil:
	case event.State == zk.StateHasSession:
		select {
		case <-s.handshakes:
		default:
		}
		s.handshakes <- l
	case event.State == zk.StateDisconnected:
		s.drop(l)
	}
}

// maintain makes each new link fit for requests, and probes it while it lasts.
func (s *Session) maintain() {
	authenticated := s.config.Digest == "" // after the first time, the library does it
	for {
		var l *link
		select {
		case l = <-s.handshakes:
		case <-s.open.Done():
			return
		}
		if !authenticated {
			err := s.AddAuth("digest", []byte(s.config.Digest))
			authenticated = err == nil
			if !authenticated {
				s.reject(l, err)
				continue
			}
		}
		members, _, err := s.Get(ConfigNode)
		if Interrupted(err) || AuthRequired.Matches(err) {
			s.reject(l, err)
			continue
		}
		standalone := err == nil && len(members) == 0
		if promoted := s.promote(l, standalone); promoted && !standalone {
			s.probe(l)
		}
	}
}

// reject drops a link whose first requests failed. The server hangs up by itself
// on a client that it refuses, so the reason may come too late for this round.
func (s *Session) reject(l *link, err error) {
	s.mu.Lock()
	if AuthRequired.Matches(err) {
		s.refusal = errAuthRequired
	} else if errors.Is(err, zk.ErrAuthFailed) {
		s.refusal = errNoDigest
	}
	s.mu.Unlock()
	s.drop(l)
}

// Standalone reports whether the last server to take requests was one without an ensemble.
func (s *Session) Standalone() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ready != nil && s.ready.standalone
}

func (s *Session) promote(l *link, standalone bool) bool {
	s.mu.Lock()
	if l.dropped {
		s.mu.Unlock()
		return false
	}
	again := s.ready != nil
	l.standalone, l.promoted = standalone, true
	s.ready, s.up, s.failure, s.refusal = l, true, nil, nil
	s.broadcast()
	s.mu.Unlock()
	if again {
		s.listener.WakeAll()
	}
	return true
}
