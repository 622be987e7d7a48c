// Package redislock keeps locks in Redis.
//
// A restart, a failover to a replica that lags, or an evicting maxmemory-policy can
// drop a lock's key. After any of them no new lock is granted for 15 s, and holders put
// theirs back: see [WithRecovery]. Two clients can still hold a lock if one of them
// reaches a deposed primary, or if a new process is first at a server that came back
// empty. Tokens rise even then, so guarded data stays safe.
//
// An exclusive lock is a plain string with an expiry at "lock:NAME", so dibs and
// any SET NX lock on that key exclude each other.
//
// Importing the package registers the URL schemes redis, redis+sentinel and
// redis+cluster, each also as rediss for TLS, and redis+unix (or unix).
// docs/backends/redis.md has their parameters.
package redislock

import (
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
)

type config struct {
	prefix    string
	replicas  int
	noScripts bool

	recovery        time.Duration
	evictionAllowed bool
}

// Option configures the backend.
type Option func(*config)

// WithPrefix replaces "lock:" at the start of every key. It may be empty.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// WithReplicas makes a grant, a hand-off, a renewal or a Once record count only
// when n replicas have it. Otherwise the call fails after a second with
// [dibs.ErrUnavailable], and an acquire is rolled back. Only an n that covers every
// replica that can be promoted keeps a lock through a failover, and then locking
// stops while one of them is down.
func WithReplicas(n int) Option { return func(c *config) { c.replicas = n } }

// WithoutScripts is for servers that deny EVAL. Locks are then exclusive only,
// take more round trips, and go to waiters in no order, who poll for them. They
// still have tokens, are renewed, and exclude clients that use scripts.
func WithoutScripts() Option { return func(c *config) { c.noScripts = true } }

// WithRecovery sets how long no new lock is granted after a restart or a failover that
// may have lost some, and after the server's last eviction. The default is 15 s. A lease
// whose TTL is no longer than d is safe even if its holder cannot reach the server.
// Give all clients of a store the same d, from 100 ms to 24 h. 0 turns both off.
func WithRecovery(d time.Duration) Option { return func(c *config) { c.recovery = d } }

// WithEvictionAllowed grants locks even while the server evicts keys. If it evicts a
// lock, two clients can hold that until the first one's next renewal.
func WithEvictionAllowed() Option { return func(c *config) { c.evictionAllowed = true } }

// New returns a backend on the caller's client, which stays the caller's to
// close. dibs applies its own timeouts and retries, whatever the client's are,
// and opens one more connection once it has had to wait, and one once it has held a lock.
// Of a [redis.ClusterClient] it takes the addresses, credentials and dialer, and
// keeps its own connections to the primaries.
func New(client redis.UniversalClient, opts ...Option) dibs.Backend {
	c := config{prefix: redisnode.DefaultPrefix, recovery: driver.DefaultRecovery}
	for _, opt := range opts {
		opt(&c)
	}
	return driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		node, err := c.node(client)
		if err != nil {
			return nil, err
		}
		return c.newDriver(node, listener), nil
	})
}

func (c config) node(client redis.UniversalClient) (*redisnode.Node, error) {
	if c.replicas < 0 {
		return nil, driver.Invalidf("the number of replicas is %d, and cannot be negative", c.replicas)
	}
	if err := driver.CheckRecovery(c.recovery); err != nil {
		return nil, err
	}
	node, err := redisnode.New(client, c.prefix)
	if err != nil {
		return nil, err
	}
	node.Replicas, node.NoScripts = c.replicas, c.noScripts
	node.ScriptsCure += ", or do without them: ?scripts=off in the URL, or redislock.WithoutScripts"
	node.ReplicasCure = "add ?replicas=%d to the URL (redislock.WithReplicas), and then locks stop while a replica is down"
	return node, nil
}

func (c config) newDriver(node *redisnode.Node, listener driver.Listener) driver.Driver {
	recovery := node.Recover(listener, c.recovery, c.evictionAllowed)
	if node.NoScripts {
		return plainStore{Node: node, Recovery: recovery, acquires: new(sync.Map)}
	}
	return newStore(node, recovery, listener)
}
