package redlock_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestG11_NodesBehindProxiesThatRouteByFirstKey(t *testing.T) {
	t.Parallel()
	s := startSet(t, 6)
	var proxies []string
	for shards := range slices.Chunk(s.servers, 2) {
		proxies = append(proxies, redisrig.StartTwemproxy(t, shards...))
	}
	url := s.url(proxies) + "&protocol=2"
	locks, rival := s.open(url), s.open(url)
	for i := range 20 {
		name := strconv.Itoa(i)
		lease := s.acquire(locks, name, dibs.WithTTL(time.Hour))
		s.wantErr(s.try(rival, name), dibs.ErrBusy)
		if status, err := rival.Inspect(ctx, name); len(status.Holders) != 1 {
			t.Fatalf("got %+v, %v", status, err)
		}
		s.must(lease.Release(ctx))
	}
	s.must(errors.Join(locks.Close(), rival.Close())) // or they would try the refill themselves
	s.servers[0].Restart()
	s.servers[1].Restart()
	store, err := driver.Open(ctx, url, driver.NopListener(driver.NewClientID()), driver.OpenOptions{})
	s.must(err)
	defer store.Close()
	rig.Eventually(t, "the refill is refused", func() error {
		if detail := store.Diagnose(ctx)[0].Detail; !strings.Contains(detail, "a proxy spreads the keys") {
			return errors.New(detail)
		}
		return nil
	})
}

func TestG11_AWrappedClientIsTakenForWhatItEmbeds(t *testing.T) {
	t.Parallel()
	type traced struct{ redis.UniversalClient }
	s := startSet(t, 1)
	cluster := redisrig.StartCluster(t, redisrig.Options{FailAfter: time.Minute})
	inner := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	defer inner.Close()
	second := redisrig.Start(t)
	locks := dibs.New(redlock.New([]redis.UniversalClient{traced{inner}, traced{s.admins[0]}, connect(t, second.Addr)}))
	defer locks.Close()
	s.must(s.try(locks, "first"))
	s.until("the cluster votes", func() bool {
		return slices.ContainsFunc(cluster.Servers, func(server *redisrig.Server) bool {
			return slices.ContainsFunc(server.Must("KEYS", "*node"), func(key string) bool {
				return strings.Contains(strings.Join(server.Must("HGET", key, "standing"), ""), "voting")
			})
		})
	})
	s.awaitVoting(0)
	second.Kill()
	s.must(s.try(locks, "n"))

	twice := dibs.New(redlock.New([]redis.UniversalClient{inner, traced{s.admins[0]}, s.admins[0]}))
	defer twice.Close()
	s.wantErr(s.try(twice, "n"), dibs.ErrInvalid, "listed twice")
}

func TestScriptsDeclareEveryKey(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.servers[0].WantKeysDeclared(func() {
		locks, rival := s.found(), s.client()
		for _, mode := range []dibs.Option{{}, dibs.WithShared()} {
			lease := s.acquire(locks, "n", mode)
			s.wantErr(rival.Do(ctx, "n", func(context.Context) error { return nil }, dibs.WithWait(100*time.Millisecond)), dibs.ErrBusy)
			s.must(errors.Join(lease.Extend(ctx), lease.Release(ctx)))
		}
		_, err := locks.Once(ctx, "charge", time.Hour, func(context.Context) ([]byte, error) { return []byte("done"), nil })
		s.must(err)
	})
}

func TestConnectingTakesAsLongAsTheURLAllows(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	var addrs []string
	for _, addr := range s.addrs() {
		proxy := rig.NewProxy(t, addr)
		proxy.BlackHole()
		defer time.AfterFunc(driver.CallTimeout*3/2, proxy.Heal).Stop()
		addrs = append(addrs, proxy.Addr)
	}
	s.must(s.try(s.open(s.url(addrs)+"&dial_timeout=1m&family=4"), "n"))
}
