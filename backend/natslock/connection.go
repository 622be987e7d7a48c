package natslock

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const redialPause = 100 * time.Millisecond

// connection is a series of links. The library's own reconnecting is off: it would carry a
// swap that was decided before a restart to a server that may have forgotten.
type connection struct {
	stop    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex
	link     *link
	replaced chan struct{} // closed when link changes
	failure  error         // of the last try to replace it
}

func connect(ctx context.Context, options nats.Options) (*connection, error) {
	open, stop := context.WithCancel(context.Background())
	keep := context.AfterFunc(ctx, stop)
	first, err := dial(open, options)
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		stop()
		return nil, err
	}
	c := &connection{stop: stop, stopped: make(chan struct{}), link: first, replaced: make(chan struct{})}
	go c.keepLinked(open, options, first)
	return c, nil
}

func (c *connection) keepLinked(open context.Context, options nats.Options, l *link) {
	defer close(c.stopped)
	given := options.Servers
	for {
		select {
		case <-l.closed:
		case <-open.Done():
			l.conn.Close()
			return
		}
		options.Servers = slices.Concat(given, l.discovered(given[0]))
		next, err := dial(open, options)
		c.mu.Lock()
		c.failure = err
		if err == nil {
			l, c.link = next, next
			close(c.replaced)
			c.replaced = make(chan struct{})
		}
		c.mu.Unlock()
		select {
		case <-time.After(redialPause/2 + rand.N(redialPause/2)):
		case <-open.Done():
		}
	}
}

// current waits for a link that works.
func (c *connection) current(ctx context.Context) (*link, error) {
	for {
		c.mu.Lock()
		l, replaced := c.link, c.replaced
		c.mu.Unlock()
		if !l.conn.IsClosed() {
			return l, nil
		}
		select {
		case <-replaced:
		case <-c.stopped:
			return nil, nats.ErrConnectionClosed
		case <-ctx.Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			return nil, errors.Join(ctx.Err(), c.failure)
		}
	}
}

func (c *connection) Close() error {
	c.stop()
	<-c.stopped
	return nil
}
