package redlock_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/redishook"
)

// tenantClients have one connection each, and a hook that moves the default prefix to s's.
func (s *set) tenantClients() (nodes []redis.UniversalClient) {
	s.prefix = "tenant:lock:"
	for _, addr := range s.addrs() {
		client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 1, PoolTimeout: time.Hour, PipelinePoolSize: -1})
		s.Cleanup(func() { _ = client.Close() })
		client.AddHook(redishook.Prefix("tenant:"))
		nodes = append(nodes, client)
	}
	return nodes
}

func TestG10_FullPoolsWithHooksThatRenameKeysHoldUpNoHolder(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	nodes := s.tenantClients()
	s.must(s.found().Close())
	_, client := s.driver(s.addrs()...)
	store, err := driver.Attach(redlock.New(nodes), client)
	s.must(err)
	t.Cleanup(func() { _ = store.Close() })
	req := client.attempt(driver.OnceName("n"), driver.Exclusive)
	if reply, err := store.Acquire(ctx, req); !reply.Granted {
		t.Fatalf("got %+v, %v", reply, err)
	}
	for i, node := range nodes {
		go node.BLPop(ctx, 0, "jobs")
		s.until("the application blocks", func() bool { return s.servers[i].Info("blocked_clients") == "1" })
	}
	if got := store.Renew(ctx, []driver.Request{req})[0]; !got.Held {
		t.Errorf("Renew gave %+v", got)
	}
	if recorded, err := store.Record(ctx, req, []byte("done"), time.Minute); !recorded {
		t.Errorf("Record gave false, %v", err)
	}
	if missing, err := store.Release(ctx, req); missing || err != nil {
		t.Fatalf("Release gave %v, %v", missing, err)
	}
	s.awaitOn(req.Name)
}

func TestG1_ARefillFindsTheKeysThatAHookRenames(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := dibs.New(redlock.New(s.tenantClients()))
	s.must(s.found().Close())
	t.Cleanup(func() { _ = locks.Close() })
	s.acquire(locks, "n", dibs.WithTTL(time.Hour))
	s.awaitOn("n", 0, 1, 2)
	s.servers[0].Kill()
	s.servers[0].Restart()
	s.awaitVoting(0)
	if nodes := s.having("n"); len(nodes) != 3 {
		t.Fatalf("the node votes again, and the lock is on the nodes %v", nodes)
	}
}
