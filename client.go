package dibs

import (
	"context"
	"os"
	"strings"
	"unicode"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
	"github.com/dibs/dibs/internal/schedule"
)

// Backend is a store for locks, as the New function of a backend package returns it.
type Backend = driver.Backend

// Client takes locks in one store. It is safe for concurrent use, and a program
// needs only one: its goroutines then share connections and round trips.
type Client struct {
	engine   *core.Engine
	unusable error // a bad argument to New, returned by every call
	defaults core.Settings
	config   core.Config
	ticks    schedule.Ticks
}

// Open connects to the store at url, so a wrong address or password fails here.
// Importing a backend's package registers its URL schemes. ctx bounds the
// connecting alone.
func Open(ctx context.Context, url string, opts ...ClientOption) (*Client, error) {
	c := newClient(opts)
	if c.unusable != nil {
		return nil, c.unusable
	}
	var err error
	c.engine, err = core.New(c.config, func(l driver.Listener) (driver.Driver, error) {
		return driver.Open(ctx, url, l, driver.OpenOptions{})
	})
	if err != nil {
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
		c.engine, c.unusable = core.New(c.config, func(l driver.Listener) (driver.Driver, error) { return driver.Attach(backend, l) })
	}
	return c
}

func newClient(opts []ClientOption) *Client {
	c := &Client{defaults: defaultSettings(), config: core.Config{Host: hostname(), Busy: busyError, Recipe: fleet.Take}}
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
func (c *Client) Close() error { return c.Shutdown(context.Background()) }

// Shutdown is [Client.Close] with a bound. If ctx ends first it returns ctx's
// error, and closing goes on behind it: a lease that was not released keeps its
// lock until it is, or expires.
func (c *Client) Shutdown(ctx context.Context) error {
	if c.unusable != nil {
		return nil
	}
	return c.engine.Shutdown(ctx)
}

// Ping returns nil if the store answers, for a health check. It stores nothing.
func (c *Client) Ping(ctx context.Context) error {
	if c.unusable != nil {
		return c.unusable
	}
	return c.engine.Ping(ctx)
}

// settingsFor checks a call's options.
func (c *Client) settingsFor(opts []Option) (core.Settings, error) {
	if c.unusable != nil {
		return core.Settings{}, c.unusable
	}
	s, err := apply(c.defaults, opts)
	if err == nil && s.Weight != 0 { // only now, since the limit may come after it
		err = core.CheckWeight(s.Weight, s.Limit)
	}
	return s, err
}
