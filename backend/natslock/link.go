package natslock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// link is one connection to one run of a server.
type link struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	leader nats.JetStreamContext // the older API, which alone can leave out direct gets
	closed chan struct{}

	mu      sync.Mutex
	allowed context.Context // ends when the server next denies something
	deny    context.CancelCauseFunc
}

func dial(open context.Context, options nats.Options) (*link, error) {
	l := &link{closed: make(chan struct{})}
	l.allowed, l.deny = context.WithCancelCause(context.Background())
	dialing, cancel := context.WithCancel(open)
	options.AllowReconnect, options.PingInterval = false, time.Second
	options.CustomDialer, options.SkipHostLookup = dialer{dialing}, true
	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { l.onAsyncError(err) }
	options.ClosedCB = func(*nats.Conn) {
		cancel()
		close(l.closed)
	}
	var err error
	if l.conn, err = options.Connect(); err != nil {
		cancel()
		return nil, err
	}
	if l.js, err = jetstream.New(l.conn); err == nil {
		l.leader, err = l.conn.JetStream()
	}
	if err != nil {
		l.conn.Close()
		return nil, err
	}
	return l, nil
}

// dialer makes connections that end with ctx, since the library's handshake takes no context.
type dialer struct{ ctx context.Context }

func (d dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: nats.DefaultTimeout}).DialContext(d.ctx, network, address)
	if err == nil {
		context.AfterFunc(d.ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// discovered returns the URLs of the cluster's other servers, with the credentials of like.
func (l *link) discovered(like string) (urls []string) {
	for _, server := range l.conn.DiscoveredServers() {
		found, err1 := url.Parse(server)
		u, err2 := url.Parse(like)
		if err1 == nil && err2 == nil {
			u.Host = found.Host
			urls = append(urls, u.String())
		}
	}
	return urls
}

// mayDropWrites is true of the releases that have the fault which readBack describes.
func (l *link) mayDropWrites() bool {
	var major, minor int
	_, _ = fmt.Sscanf(l.conn.ConnectedServerVersion(), "%d.%d", &major, &minor)
	return major == 2 && minor < 10
}

func (l *link) onAsyncError(err error) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deny(err)
	l.allowed, l.deny = context.WithCancelCause(context.Background())
}

// untilDenied returns a context that a denial ends, for a server never answers a request
// that it has denied. done takes the outcome of the requests, and returns it with its cause.
func (l *link) untilDenied(ctx context.Context) (_ context.Context, done func(error) error) {
	l.mu.Lock()
	allowed := l.allowed
	l.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(allowed, cancel)
	return ctx, func(err error) error {
		stop()
		cancel()
		if err != nil && allowed.Err() != nil {
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, context.Cause(allowed))
		}
		return err
	}
}

// explain adds a permission violation to the timeout that it may have caused.
func (l *link) explain(err error) error {
	if last := l.conn.LastError(); errors.Is(err, context.DeadlineExceeded) && errors.Is(last, nats.ErrPermissionViolation) {
		return fmt.Errorf("%w, after %w", err, last)
	}
	return err
}
