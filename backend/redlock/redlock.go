// Package redlock keeps locks on a majority of independent Redis primaries, so
// that they outlast the loss of any minority.
//
// There are no semaphores, and waiters are served in arrival order only as a
// rule. Every client has to list the same nodes. A node that restarts has no vote
// until a client has refilled it from the others, and if a majority has restarted
// or evicts keys, nothing new is granted for 15 s. Two clients can hold a lock if its
// keys are deleted or a node's clock jumps ahead. Clients' clocks play no part.
//
// Importing the package registers the URL scheme redlock.
// docs/backends/redlock.md has its parameters.
package redlock

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

const (
	minNodes = 3
	maxNodes = 15

	defaultNodeTimeout = 50 * time.Millisecond
)

type config struct {
	prefix          string
	nodeTimeout     time.Duration
	evictionAllowed bool
}

// Option configures the backend.
type Option func(*config)

// WithPrefix replaces "lock:" at the start of every key. It may be empty.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// WithNodeTimeout sets how long a request waits for the remaining nodes when a
// majority has answered but does not agree. The default is 50 ms, and the range
// 1 ms to 1 s. Set it above the round trip to the farthest node. It never makes
// an outage of a slow majority, which has three seconds.
func WithNodeTimeout(d time.Duration) Option { return func(c *config) { c.nodeTimeout = d } }

// WithEvictionAllowed lets a node vote even while it evicts keys. If the nodes evict
// a lock, two clients can hold that until the first one's next renewal.
func WithEvictionAllowed() Option { return func(c *config) { c.evictionAllowed = true } }

// New returns a backend on 3 to 15 independent nodes, each a server or a cluster.
// The clients stay the caller's to close. dibs applies its own timeouts and
// retries, whatever theirs are.
func New(nodes []redis.UniversalClient, opts ...Option) dibs.Backend {
	c := config{prefix: redisnode.DefaultPrefix, nodeTimeout: defaultNodeTimeout}
	for _, opt := range opts {
		opt(&c)
	}
	nodes = slices.Clone(nodes)
	return driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		return newStore(nodes, c, listener)
	})
}

func (c config) check(nodes int) error {
	switch {
	case nodes < minNodes:
		return driver.Invalidf("Redlock needs at least %d nodes to outlast a failure, and has %d: for one server, use redis://", minNodes, nodes)
	case nodes > maxNodes:
		return driver.Invalidf("Redlock takes at most %d nodes, and has %d", maxNodes, nodes)
	case c.nodeTimeout < time.Millisecond || c.nodeTimeout > time.Second:
		return driver.Invalidf("the node timeout is %v, and must be from 1ms to 1s", c.nodeTimeout)
	}
	return nil
}
