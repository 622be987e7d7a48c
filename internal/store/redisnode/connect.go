package redisnode

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Connect waits for the store's first answer until ctx's deadline, however far off.
func (n *Node) Connect(ctx context.Context) error {
	if c := n.cluster; c != nil {
		return c.adopt(c.readSlots(ctx, shuffled(c.options.Addrs)))
	}
	if err := untilDeadline(ctx, n.Client).Ping(ctx).Err(); !redis.IsPermissionError(err) {
		return err
	}
	return nil // a user who may not PING has still logged in
}

// untilDeadline replaces the client's own timeouts with ctx's.
func untilDeadline(ctx context.Context, client redis.UniversalClient) redis.UniversalClient {
	server, isServer := client.(*redis.Client)
	if deadline, ok := ctx.Deadline(); ok && isServer {
		return server.WithTimeout(max(time.Until(deadline), time.Millisecond))
	}
	return client
}

// MemberDialer dials the servers that a cluster or its sentinels announce. One that
// is announced by IP address may have a certificate for the name of a seed, the
// addresses that the user gave. It is nil, for go-redis's own, where that cannot arise.
func MemberDialer(config *tls.Config, timeout time.Duration, seeds []string) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil || config.ServerName != "" {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		dial := func(serverName string) (net.Conn, error) {
			named := config.Clone()
			named.ServerName = serverName
			return redis.NewDialer(&redis.Options{TLSConfig: named, DialTimeout: timeout})(ctx, network, addr)
		}
		conn, err := dial("")
		if mismatch, ok := errors.AsType[x509.HostnameError](err); ok && net.ParseIP(mismatch.Host) != nil {
			for _, seed := range seeds {
				if name, _, _ := net.SplitHostPort(seed); mismatch.Certificate.VerifyHostname(name) == nil {
					return dial(name)
				}
			}
		}
		return conn, err
	}
}
