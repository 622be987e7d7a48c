package redlock_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

func (w wakeUps) attempt(name string, mode driver.Mode) driver.Request {
	req := w.request(name)
	req.Mode, req.Wait = mode, false
	return req
}

func TestG10_PoolsFullOfBlockingCommandsCostNoLease(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	var nodes []redis.UniversalClient
	for _, addr := range s.addrs() {
		client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 1, PoolTimeout: time.Hour})
		t.Cleanup(func() { _ = client.Close() })
		nodes = append(nodes, client)
	}
	locks := dibs.New(redlock.New(nodes))
	t.Cleanup(func() { _ = locks.Close() })
	const ttl = 4 * time.Second
	lease := s.acquire(locks, "n", dibs.WithTTL(ttl))
	for i, node := range nodes {
		go node.BLPop(ctx, 0, "jobs")
		s.until("the application blocks", func() bool { return s.servers[i].Info("blocked_clients") == "1" })
	}
	time.Sleep(ttl + time.Second)
	for _, server := range s.servers {
		server.Must("RPUSH", "jobs", "done")
	}
	s.must(errors.Join(context.Cause(lease.Context()), lease.Release(ctx)))
}

func TestG10_KeysOfTheWrongTypeCostOnlyTheirOwnLease(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	store, client := s.driver(s.addrs()...)
	reqs := []driver.Request{client.attempt("first", driver.Exclusive), client.attempt("lock", driver.Exclusive), client.attempt("queue", driver.Shared), client.attempt("last", driver.Shared)}
	for _, req := range reqs {
		_, err := store.Acquire(ctx, req)
		s.must(err)
		s.awaitOn(req.Name, 0, 1, 2)
	}
	for _, server := range s.servers {
		server.Must("DEL", "lock:lock")
		server.Must("RPUSH", "lock:lock", "x")
		server.Must("SET", server.Must("KEYS", "*queue:queue")[0], "x")
	}
	if got := store.Renew(ctx, reqs); !got[0].Held || got[1].Held || got[2].Held || !got[3].Held {
		t.Fatalf("%+v", got)
	}
}

func TestG9_ATombstoneKeepsAClaimOut(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	holder := s.acquire(s.found(), "held")
	s.awaitOn("held", 0, 1, 2)
	store, client := s.driver(s.addrs()...)
	for _, req := range []driver.Request{client.attempt("free", driver.Exclusive), client.attempt("free", driver.Shared), client.attempt("held", driver.Exclusive)} {
		req.Wait, req.InDoubt = true, true
		_, err := store.Release(ctx, req)
		s.must(err)
		if reply, err := store.Acquire(ctx, req); err != nil || reply.Granted {
			t.Fatalf("got %+v, %v", reply, err)
		}
	}
	left := slices.DeleteFunc(s.residue(), func(key string) bool { return strings.Contains(key, "tombstones:") })
	if len(left) != 3 || strings.Join(left, "") != strings.Repeat("lock:held", 3) {
		t.Fatalf("the nodes have %q", left)
	}
	if reply, err := store.Acquire(ctx, client.attempt("held", driver.Exclusive)); err != nil || reply.Holder == nil || reply.Holder.ID != peek.ID(holder) {
		t.Fatalf("a rival is told %+v, %v", reply, err)
	}
}

func TestPingNeedsAMajorityAndStoresNothing(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	store, client := s.driver(s.addrs()...)
	s.servers[0].Kill()
	s.must(store.Ping(ctx))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := store.Acquire(ended, client.attempt("n", driver.Exclusive))
	s.wantErr(err, driver.ErrNotSent)
	if keys := s.servers[1].Must("KEYS", "*"); len(keys) > 0 {
		t.Errorf("a node has %q", keys)
	}
	s.servers[1].Kill()
	if err := store.Ping(ctx); err == nil || !strings.Contains(err.Error(), s.servers[1].Addr) {
		t.Fatalf("got %v", err)
	}
}
