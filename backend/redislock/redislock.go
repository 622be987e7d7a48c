// Package redislock keeps locks in Redis.
//
// A lock is only as safe as its key. An evicting maxmemory-policy, a restart
// without persistence, or a failover to a replica that lags can each drop it, and
// the holder then hears of that only at its next renewal. Tokens rise through all
// of these, unless the server's clock steps back as well, so guarded data stays safe.
//
// An exclusive lock is a plain string with an expiry at "lock:NAME", so dibs and
// any SET NX lock on that key exclude each other.
//
// Importing the package registers the URL schemes redis, rediss and redis+unix
// (or unix). docs/backends/redis.md has their parameters.
package redislock

import (
	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/redisnode"
)

type config struct {
	prefix string
}

// Option configures the backend.
type Option func(*config)

// WithPrefix replaces "lock:" at the start of every key. It may be empty.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// New returns a backend on the caller's client, which stays the caller's to
// close. dibs applies its own timeouts and retries, whatever the client's are,
// and opens one more connection for a subscription once it has had to wait.
func New(client redis.UniversalClient, opts ...Option) dibs.Backend {
	c := config{prefix: redisnode.DefaultPrefix}
	for _, opt := range opts {
		opt(&c)
	}
	return driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		return newStore(client, c, listener)
	})
}
