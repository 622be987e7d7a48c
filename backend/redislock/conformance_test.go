package redislock_test

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

var prefixes atomic.Int64

func newPrefix() string { return "t" + strconv.FormatInt(prefixes.Add(1), 10) + ":" }

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// steady keeps a loaded machine from causing failovers.
var steady = redisrig.Options{FailAfter: time.Minute}

func dialer(route drivertest.Route) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	}
}

// deployment is servers for the suite to run on.
type deployment struct {
	primaries []*redisrig.Server
	client    func(drivertest.Route) redis.UniversalClient
}

func oneServer(server *redisrig.Server) deployment {
	return deployment{[]*redisrig.Server{server}, func(route drivertest.Route) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: route(server.Addr)})
	}}
}

func wholeCluster(cluster *redisrig.Cluster) deployment {
	return deployment{cluster.Servers, func(route drivertest.Route) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: dialer(route)})
	}}
}

func (d deployment) conform(t *testing.T, h drivertest.Harness, opts ...redislock.Option) {
	h.Networked = true
	h.NewStore = func(*testing.T) drivertest.Store {
		prefix := newPrefix()
		return drivertest.Store{
			Backend: func(t *testing.T, route drivertest.Route) dibs.Backend {
				client := d.client(route)
				t.Cleanup(func() { _ = client.Close() })
				return redislock.New(client, append([]redislock.Option{redislock.WithPrefix(prefix)}, opts...)...)
			},
			Residue: func(*testing.T) (keys []string) {
				for _, primary := range d.primaries {
					keys = append(keys, primary.Must("KEYS", prefix+"*")...)
				}
				return slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, "token") || strings.HasSuffix(key, "mark") })
			},
		}
	}
	drivertest.Run(t, h)
}

var withoutQueue = drivertest.Harness{Unordered: true, NoShared: true, NoPermits: true, NoTickets: true}

func TestConformance(t *testing.T) {
	t.Parallel()
	oneServer(redisrig.Start(t)).conform(t, drivertest.Harness{})
}

func TestConformanceUnderSentinelWithReplicas(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, steady)
	deployment{set.Servers[:1], func(route drivertest.Route) redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redisrig.MasterName, SentinelAddrs: set.Addrs(), Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if slices.Contains(set.Addrs(), addr) {
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			return dialer(route)(ctx, network, addr)
		}})
	}}.conform(t, drivertest.Harness{}, redislock.WithReplicas(2))
}

func TestConformanceOnACluster(t *testing.T) {
	t.Parallel()
	wholeCluster(redisrig.StartCluster(t, steady)).conform(t, drivertest.Harness{})
}

func TestConformanceWithoutScripts(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--rename-command", "EVAL", "", "--rename-command", "EVALSHA", "")
	oneServer(server).conform(t, withoutQueue, redislock.WithoutScripts())
}
