// Package zklock keeps locks in ZooKeeper 3.5 or later, as ephemeral sequential
// nodes that exclude Curator's InterProcessMutex on the same path.
//
// A TTL is a ZooKeeper session's timeout. The servers may clamp it, by default to
// between 4 s and 40 s, and leases follow what they granted. A client keeps a
// connection for each TTL in use, at most 8. [dibs.WithoutRenewal] is
// unsupported. Safety assumes that minSessionTimeout is at least two ticks, as it
// is by default, and tokens rise only while the servers keep their data.
//
// Importing the package registers URLs of the form
//
//	zk://[user:password@]host[:port][,host[:port]...][/root][?tls=on]
package zklock

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock/internal/zknode"
	"github.com/dibs/dibs/backend/zklock/internal/zksession"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

const (
	defaultRoot = "/dibs"
	maxRoot     = 255
)

// New returns a backend on these servers, each written as host or host:port.
// The lock "job" is the node root/job. The root is made on first use, and is
// /dibs if left empty.
//
// Unlike the other backends it takes no connection: it needs a session for each
// TTL. The client opens them when it needs them, and closes them in Close.
func New(servers []string, root string, opts ...Option) dibs.Backend {
	c, err := newConfig(servers, root, opts)
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if err != nil {
			return nil, err
		}
		return newStore(c, client), nil
	})
}

// Option configures the backend.
type Option func(*config)

// WithDigestAuth authenticates with ZooKeeper's digest scheme, and gives the
// nodes that dibs makes an ACL that admits only the identities of this client.
// The password is sent as it is, so use it with [WithTLS].
func WithDigestAuth(user, password string) Option {
	return func(c *config) {
		if user == "" || password == "" || strings.Contains(user, ":") {
			c.badOption = driver.Invalidf("digest authentication needs a user without a colon, and a password")
		}
		c.Digest, c.acl = user+":"+password, zk.AuthACL(zk.PermAll)
	}
}

// WithTLS connects with TLS. Each server's certificate is checked against its
// host name unless tlsConfig, which may be nil, says otherwise.
func WithTLS(tlsConfig *tls.Config) Option {
	return func(c *config) {
		c.TLS = cmp.Or(tlsConfig.Clone(), &tls.Config{})
	}
}

// WithDialer makes connections with dial, which gets each server as host:port
// and resolves it. TLS is added on top.
func WithDialer(dial func(ctx context.Context, network, addr string) (net.Conn, error)) Option {
	return func(c *config) {
		if dial == nil {
			c.badOption = driver.Invalidf("the dialer is nil")
		}
		c.Dial, c.Lookup = dial, nil
	}
}

type config struct {
	zksession.Config
	root string
	acl  []zk.ACL

	badOption error
}

func newConfig(servers []string, root string, opts []Option) (c config, err error) {
	c.Dial, c.Lookup, c.acl = new(net.Dialer).DialContext, net.DefaultResolver.LookupHost, zk.WorldACL(zk.PermAll)
	if c.Servers, err = parseServers(servers); err != nil {
		return c, err
	}
	c.root = cmp.Or(strings.TrimSuffix(root, "/"), defaultRoot)
	switch {
	case len(c.root) > maxRoot:
		return c, driver.Invalidf("the root has %d bytes, and the limit is %d", len(c.root), maxRoot)
	case !zknode.ValidPath(c.root):
		return c, driver.Invalidf("the root %q is not a ZooKeeper path, such as /locks", root)
	case strings.HasPrefix(c.root+"/", "/zookeeper/"):
		return c, driver.Invalidf("the root %q is reserved by ZooKeeper", root)
	}
	for _, opt := range opts {
		opt(&c)
	}
	return c, c.badOption
}

func parseServers(servers []string) ([]string, error) {
	list := strings.Join(servers, ",")
	if list == "" {
		return nil, driver.Invalidf("no ZooKeeper server is named")
	}
	u, err := storeurl.Parse("zk://"+list, zk.DefaultPort)
	if err != nil || strings.ContainsAny(list, "/@?") {
		return nil, driver.Invalidf("write each ZooKeeper server as host, host:port or [IPv6]:port, with the root apart; for a URL use dibs.Open")
	}
	return u.Hosts, nil
}

func (c *config) lockPath(name string) string { return c.root + "/" + zknode.Escape(name) }
