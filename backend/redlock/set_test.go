package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestMain(m *testing.M) {
	redis.SetLogger(&logging.VoidLogger{})
	os.Exit(m.Run())
}

var (
	ctx      = context.Background()
	prefixes atomic.Int64
)

// set is some nodes under one prefix.
type set struct {
	*testing.T
	servers []*redisrig.Server
	admins  []*redis.Client
	prefix  string
}

func startSet(t *testing.T, nodes int, args ...string) *set {
	s := &set{T: t, prefix: "lock:"}
	for range nodes {
		server := redisrig.Start(t, args...)
		s.servers, s.admins = append(s.servers, server), append(s.admins, connect(t, server.Addr))
	}
	return s
}

// fresh returns the same servers under a prefix that has not been used.
func (s *set) fresh(t *testing.T) *set {
	return &set{t, s.servers, s.admins, "t" + strconv.FormatInt(prefixes.Add(1), 10) + ":"}
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *set) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *set) wantErr(err, target error, mentions ...string) {
	s.Helper()
	if !errors.Is(err, target) {
		s.Fatalf("got %v, want %v", err, target)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			s.Fatalf("%q does not mention %q", err, text)
		}
	}
}

func (s *set) addrs() (addrs []string) {
	for _, server := range s.servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

func (s *set) url(addrs []string) string {
	return "redlock://" + strings.Join(addrs, ",") + "?prefix=" + s.prefix
}

func (s *set) open(url string) *dibs.Client {
	s.Helper()
	locks, err := dibs.Open(ctx, url)
	s.must(err)
	s.Cleanup(func() { _ = locks.Close() })
	return locks
}

// client reaches only these nodes, or all if none is given. The others refuse it.
func (s *set) client(reachable ...int) *dibs.Client {
	s.Helper()
	addrs := s.addrs()
	for i := range addrs {
		if len(reachable) > 0 && !slices.Contains(reachable, i) {
			addrs[i] = rig.Addr(rig.FreePort(s))
		}
	}
	return s.open(s.url(addrs))
}

// remoteClient reaches each node through a fault proxy.
func (s *set) remoteClient() (*dibs.Client, []*rig.Proxy) {
	s.Helper()
	var proxies []*rig.Proxy
	var addrs []string
	for _, server := range s.servers {
		proxy := rig.NewProxy(s, server.Addr)
		proxies, addrs = append(proxies, proxy), append(addrs, proxy.Addr)
	}
	return s.open(s.url(addrs)), proxies
}

// found returns a client once every node votes.
func (s *set) found() *dibs.Client {
	s.Helper()
	locks := s.client()
	for i := range s.servers {
		s.awaitVoting(i)
	}
	return locks
}

func (s *set) nodeKey() string { return s.prefix + "\x1fnode" }

func (s *set) standing(node int) string {
	return s.admins[node].HGet(ctx, s.nodeKey(), "standing").Val()
}

func (s *set) awaitVoting(node int) {
	s.Helper()
	s.until(fmt.Sprint("node ", node, " votes"), func() bool { return strings.HasPrefix(s.standing(node), "dibs1 voting ") })
}

func (s *set) until(what string, condition func() bool) {
	s.Helper()
	rig.Eventually(s, what, func() error {
		if !condition() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

func (s *set) acquire(locks *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	s.Helper()
	lease, err := locks.Acquire(ctx, name, append([]dibs.Option{dibs.WithWait(rig.Timeout)}, opts...)...)
	s.must(err)
	s.Cleanup(func() { _ = lease.Release(ctx) })
	return lease
}

func (s *set) try(locks *dibs.Client, name string, opts ...dibs.Option) error {
	return locks.Do(ctx, name, func(context.Context) error { return nil }, append(opts, dibs.WithWait(0))...)
}

// having lists the nodes that have the lock's key.
func (s *set) having(name string) (nodes []int) {
	for i, admin := range s.admins {
		if admin.Exists(ctx, s.prefix+name).Val() == 1 {
			nodes = append(nodes, i)
		}
	}
	return nodes
}

func (s *set) awaitOn(name string, nodes ...int) {
	s.Helper()
	s.until(fmt.Sprint(name, " is on the nodes ", nodes), func() bool { return slices.Equal(s.having(name), nodes) })
}

func (s *set) residue() (left []string) {
	for _, admin := range s.admins {
		keys, err := admin.Keys(ctx, s.prefix+"*").Result()
		s.must(err)
		left = append(left, slices.DeleteFunc(keys, func(key string) bool {
			return strings.HasPrefix(key, s.nodeKey())
		})...)
	}
	return left
}
