package dibs

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dibs/dibs/internal/driver"
)

// Backend is a store for locks, as the New function of a backend package returns it.
type Backend = driver.Backend

// Client takes locks in one store. It is safe for concurrent use, and a program
// needs only one: its goroutines then share connections and round trips.
type Client struct {
	id        string
	epoch     time.Time // what the stamps on requests count from
	host      string
	pid       int
	store     driver.Driver
	unusable  error // a bad argument to New, returned by every call
	defaults  settings
	logger    *slog.Logger
	observers []Observer

	open      context.Context // ends, under mu, when Close begins
	endOpen   context.CancelFunc
	closeOnce func() error

	mu       sync.Mutex // guards the following, and every line, claim, grant and Lease
	closed   bool
	lines    map[string]*line  // by name, while someone waits
	claims   map[string]*claim // by ID, until granted or given up
	arrivals uint64
	watchdog watchdog
	cleanups int           // removals that are being retried
	active   int           // live grants, and calls and goroutines that use the store
	drained  chan struct{} // closed once closed and no longer active
}

// Open connects to the store at url, so a wrong address or password fails here.
// Importing a backend's package registers its URL schemes. ctx bounds the
// connecting alone.
func Open(ctx context.Context, url string, opts ...ClientOption) (*Client, error) {
	c := newClient(opts)
	if c.unusable != nil {
		return nil, c.unusable
	}
	if pid, ok := ctx.Value(driver.OwnerPIDKey{}).(int); ok {
		c.pid = pid
	}
	var err error
	if c.store, err = driver.Open(ctx, url, listener{c}); err != nil {
		return nil, err
	}
	return c, nil
}

// New returns a client on a backend that was made from the caller's own
// connection or pool. It does no I/O. If an option is invalid, every call on
// the client says so.
func New(backend Backend, opts ...ClientOption) *Client {
	c := newClient(opts)
	if c.unusable == nil {
		c.store, c.unusable = driver.Attach(backend, listener{c})
	}
	return c
}

func newClient(opts []ClientOption) *Client {
	c := &Client{
		id:       driver.NewClientID(),
		epoch:    time.Now(),
		host:     hostname(),
		pid:      os.Getpid(),
		defaults: defaultSettings(),
		logger:   slog.New(slog.DiscardHandler),
		lines:    map[string]*line{},
		claims:   map[string]*claim{},
		drained:  make(chan struct{}),
	}
	c.open, c.endOpen = context.WithCancel(context.Background())
	c.closeOnce = sync.OnceValue(c.close)
	for _, opt := range opts {
		if opt != nil && c.unusable == nil {
			c.unusable = opt.configure(c)
		}
	}
	return c
}

func hostname() string {
	host, _ := os.Hostname() // only ever shown, so it may be empty
	host = strings.ToValidUTF8(host[:min(len(host), driver.MaxLabel)], "")
	return strings.Join(strings.FieldsFunc(host, unicode.IsControl), "")
}

// Close ends all waits and lease contexts with [ErrClosed] and stops renewing.
// It never frees a lock under running work: it returns once each lease has been
// released or has expired. It closes only the connections that dibs opened.
func (c *Client) Close() error { return c.closeOnce() }

func (c *Client) close() error {
	c.mu.Lock()
	c.active++
	c.closed = true
	c.endOpen()
	for _, l := range c.lines {
		for l.tail != nil {
			c.fail(l.tail, ErrClosed)
		}
	}
	for _, cl := range c.claims {
		c.fail(cl.waiter, ErrClosed)
	}
	for _, g := range c.watchdog.grants {
		for _, lease := range g.leases {
			lease.end(ErrClosed)
		}
	}
	c.retire()
	c.mu.Unlock()

	<-c.drained
	c.mu.Lock()
	c.watchdog.stop()
	c.mu.Unlock()
	if c.unusable != nil {
		return nil
	}
	return c.store.Close()
}

// spawn runs work on a goroutine that Close waits for. The caller holds mu, and
// the client is open or still active.
func (c *Client) spawn(work func()) {
	c.active++
	go func() {
		defer c.lockAndRetire()
		work()
	}()
}

// retire undoes one increment of active. The caller holds mu.
func (c *Client) retire() {
	if c.active--; c.active == 0 && c.closed {
		close(c.drained)
	}
}

func (c *Client) lockAndRetire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire()
}

// settingsFor checks a call's options.
func (c *Client) settingsFor(opts []Option) (settings, error) {
	if c.unusable != nil {
		return settings{}, c.unusable
	}
	return c.defaults.with(opts)
}
