package redislock_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// fillPool blocks the only connection of client's pool until the returned function is called.
func fillPool(t *testing.T, client *redis.Client, server *redisrig.Server) (free func()) {
	list, popped := newPrefix()+"jobs", make(chan error, 1)
	before := server.Info("blocked_clients")
	go func() { popped <- client.BLPop(context.Background(), 0, list).Err() }()
	rig.Eventually(t, "the application blocks", func() error {
		if server.Info("blocked_clients") == before {
			return errors.New("it does not")
		}
		return nil
	})
	return func() {
		producer := redis.NewClient(&redis.Options{Addr: server.Addr, DB: client.Options().DB})
		defer producer.Close()
		must(t, errors.Join(producer.RPush(t.Context(), list, "done").Err(), <-popped))
	}
}

func TestG10_APoolFullOfBlockingCommandsCostsNoLease(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, steady)
	server := set.Servers[0]
	const ttl = 3 * time.Second
	var leases []*dibs.Lease
	var frees []func()
	for _, opts := range [][]redislock.Option{nil, {redislock.WithoutScripts()}, {redislock.WithReplicas(1)}} {
		for _, client := range []*redis.Client{
			redis.NewClient(&redis.Options{Addr: server.Addr, DB: 2, PoolSize: 1, PoolTimeout: time.Hour}),
			redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1, MaxActiveConns: 1}),
			redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redisrig.MasterName, SentinelAddrs: set.Addrs(), PoolSize: 1}),
		} {
			leases = append(leases, ownSession(t, client, opts...).hold(strconv.Itoa(len(leases)), dibs.WithTTL(ttl)))
			frees = append(frees, fillPool(t, client, server))
		}
	}
	time.Sleep(ttl + time.Second)
	for i, lease := range leases {
		frees[i]()
		must(t, errors.Join(context.Cause(lease.Context()), lease.Release(t.Context())))
	}
}

func TestG10_KeysOfTheWrongTypeCostOnlyTheirOwnLease(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for _, way := range bothWays {
		store := openDriver(t, server.URL()+"?"+way)
		reqs := []driver.Request{request(way + "first"), request(way + "lock"), request(way + "queue"), request(way + "last")}
		if way == "scripts=on" {
			reqs[2].Mode = driver.Shared
		}
		for _, req := range reqs {
			_, err := store.Acquire(t.Context(), req)
			must(t, err)
		}
		server.Must("DEL", "lock:"+way+"lock")
		server.Must("RPUSH", "lock:"+way+"lock", "x")
		for _, queue := range server.Must("KEYS", "*queue:"+way+"queue") {
			server.Must("SET", queue, "x")
		}
		got := store.Renew(t.Context(), reqs)
		if !got[0].Held || got[1] != (driver.Renewal{}) || !got[3].Held {
			t.Errorf("%s: %+v", way, got)
		}
	}
}

func TestG10_AKeyThatIsDeniedCostsOnlyItsOwnLease(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for i, way := range bothWays {
		user := "app" + strconv.Itoa(i)
		store := openDriver(t, addUser(server, user)+"?"+way)
		reqs := []driver.Request{request("a" + way), request("denied" + way), request("b" + way)}
		for _, req := range reqs {
			_, err := store.Acquire(t.Context(), req)
			must(t, err)
		}
		store.Renew(t.Context(), reqs)
		server.Must("ACL", "SETUSER", user, "resetkeys", "~lock:[^d]*")
		if got := store.Renew(t.Context(), reqs); !got[0].Held || got[1].Err == nil || !got[2].Held {
			t.Errorf("%s: %+v", way, got)
		}
	}
}

func TestG9_ATombstoneKeepsAClaimOutOnEveryPath(t *testing.T) {
	t.Parallel()
	server, cluster := redisrig.Start(t), redisrig.StartCluster(t, steady)
	for _, url := range []string{server.URL(), cluster.URL()} {
		for _, way := range bothWays {
			store := openDriver(t, url+"?"+way)
			holder := request(way + "held")
			_, err := store.Acquire(t.Context(), holder)
			must(t, err)
			late := []driver.Request{request(way + "free"), request(holder.Name)}
			if way == "scripts=on" {
				late = append(late, request("read"))
				late[2].Mode = driver.Shared
			}
			for _, req := range late {
				req.Wait, req.InDoubt = true, true
				_, err := store.Release(t.Context(), req)
				must(t, err)
				reply, err := store.Acquire(t.Context(), req)
				must(t, err)
				status, err := store.Inspect(t.Context(), req.Name)
				if err != nil || reply.Granted || len(status.Waiters) > 0 || len(status.Holders) > 0 && status.Holders[0].ID != holder.ID {
					t.Errorf("%s: got %+v and %+v, %v", way, reply, status, err)
				}
			}
			if reply, err := store.Acquire(t.Context(), request(holder.Name)); err != nil || reply.Holder == nil || reply.Holder.ID != holder.ID {
				t.Errorf("%s: a rival is told %+v, %v", way, reply, err)
			}
			if reply, err := store.Acquire(t.Context(), request(late[0].Name)); !reply.Granted {
				t.Errorf("%s: another claim is kept out: %v", way, err)
			}
		}
	}
	key := "lock:\x1ftombstones:" + deaf.ID()
	if left, _ := strconv.Atoi(server.Must("TTL", key)[0]); left <= 0 || left > int(driver.TombstoneTTL.Seconds()) {
		t.Errorf("the tombstones last %d s", left)
	}
}

func TestPingAndAnUnwantedAcquireStoreNothing(t *testing.T) {
	t.Parallel()
	server, replica, cluster := redisrig.Start(t), redisrig.Start(t), redisrig.StartCluster(t, steady)
	replica.Follow(server)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, way := range bothWays {
		for _, url := range []string{server.URL() + "?", server.URL() + "?replicas=1&", cluster.URL() + "?"} {
			store := openDriver(t, url+way)
			must(t, store.Ping(t.Context()))
			_, err := store.Acquire(ended, request("n"))
			wantErr(t, err, driver.ErrNotSent, "")
		}
		for url, cause := range map[string]string{replica.URL() + "?": "READONLY", server.URL() + "?replicas=2&": "required replicas"} {
			wantErr(t, openSession(t, url+way).Ping(t.Context()), dibs.ErrUnavailable, cause)
		}
	}
	for _, s := range append(cluster.Servers, server) {
		if keys := s.Must("KEYS", "*"); len(keys) > 0 {
			t.Errorf("%s has %q", s.Addr, keys)
		}
	}
}
