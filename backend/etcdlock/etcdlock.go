// Package etcdlock keeps locks in etcd 3.4 or later, as keys that exclude
// concurrency.Mutex and `etcdctl lock` on the same name.
//
// etcd counts in whole seconds, so a lock that is not renewed frees itself up to
// 2 s after its TTL, and later still if a leader is elected meanwhile. Taking and
// releasing locks adds to etcd's history, so the cluster has to compact it.
//
// The package is a module of its own. Importing it registers URLs of the form
//
//	etcd://[user:password@]host[:port][,host[:port]...][/prefix][?tls=on]
package etcdlock

import (
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// New returns a backend on client, which stays the caller's to close. The lock
// "job" is the one that concurrency.NewMutex takes for "job".
//
// Give the client a DialKeepAliveTime, or it goes on using a connection that has
// fallen silent.
//
// To end tickets and the results of Once on time after an election, the backend asks the
// client's endpoints for their time over HTTP. If it gets no answer, they are kept for longer.
func New(client *clientv3.Client, opts ...Option) dibs.Backend {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	return driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		if client == nil {
			return nil, driver.Invalidf("the etcd client is nil")
		}
		keys, err := newLayout(c.prefix)
		if err != nil {
			return nil, err
		}
		return newStore(client, nil, keys, listener), nil
	})
}

// Option configures the backend.
type Option func(*config)

type config struct{ prefix string }

// WithPrefix keeps all keys under prefix and a slash, as a URL's path does. With
// "/locks", the lock "job" is the one that concurrency.NewMutex takes for "/locks/job".
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }
