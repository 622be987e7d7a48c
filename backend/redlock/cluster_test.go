package redlock_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/rig/redisrig"
)

func TestANodeMayBeACluster(t *testing.T) {
	t.Parallel()
	s := startSet(t, 2)
	cluster := redisrig.StartCluster(t, redisrig.Options{})
	client := func() *dibs.Client {
		sharded := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
		t.Cleanup(func() { _ = sharded.Close() })
		locks := dibs.New(redlock.New([]redis.UniversalClient{s.admins[0], sharded, s.admins[1]}), dibs.WithTTL(time.Hour))
		t.Cleanup(func() { _ = locks.Close() })
		return locks
	}
	locks, rival := client(), client()
	s.must(s.try(locks, "warm-up"))
	s.awaitVoting(0)
	s.awaitVoting(1)
	s.servers[1].Kill() // from here on, no majority is without the cluster

	names := []string{"a", "b", "c", "{a}", "{}", "}{"}
	var leases []*dibs.Lease
	for _, name := range names {
		leases = append(leases, s.acquire(locks, name))
	}
	s.wantOnce(locks, "first", "first")
	turns, stop := s.crowd(locks, rival)
	s.awaitMore(turns, 20)
	stop()

	s.servers[1].Restart()
	s.awaitVoting(1)
	for _, primary := range cluster.Primaries() {
		primary.Must("FLUSHALL")
	}
	s.until("the cluster is refilled", func() bool {
		for _, primary := range cluster.Primaries() {
			for _, key := range primary.Must("KEYS", "*node") {
				if strings.Contains(strings.Join(primary.Must("HVALS", key), " "), "dibs1 voting") {
					return true
				}
			}
		}
		return false
	})
	s.servers[0].Kill()
	if listed := s.listed(rival); len(listed) < len(names) {
		t.Fatalf("the locks are %q", listed)
	}
	s.wantOnce(rival, "second", "first")
	for _, lease := range leases {
		s.wantErr(s.try(rival, lease.Name()), dibs.ErrBusy)
		s.must(errors.Join(lease.Extend(ctx), lease.Release(ctx)))
	}
}
