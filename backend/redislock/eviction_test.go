package redislock_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// evictAll has a server evict all that its policy lets it, and then gives it room again.
func evictAll(server *redisrig.Server) {
	server.Must("CONFIG", "SET", "maxmemory", "1")
	server.Must("DBSIZE")
	server.Must("CONFIG", "SET", "maxmemory", "100mb")
}

func TestG11_AServerThatFillsUpIsRefusedAndItsHoldersKeepTheirLocks(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "allkeys-random"} {
		for _, way := range bothWays {
			t.Run(policy+"/"+way, func(t *testing.T) {
				t.Parallel()
				server := redisrig.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", policy)
				url := server.URL() + "?recovery=3s&" + way
				holder, idle := openSession(t, url), openDriver(t, url)
				wantGrant(t, idle, "earlier")
				leases := []*dibs.Lease{holder.hold("n", lasting)}
				if way == "scripts=on" {
					leases = append(leases, holder.hold("read", dibs.WithShared(), lasting), holder.hold("pool", dibs.WithLimit(1), lasting))
				}
				for i := 0; server.Info("evicted_keys") == "0"; i++ {
					server.Must("SET", "cached"+strconv.Itoa(i), strings.Repeat("x", 100<<10), "EX", "600")
				}
				evictAll(server)
				server.Must("CONFIG", "SET", "maxmemory", "4mb") // so that only the count has changed

				if reply, err := idle.Acquire(t.Context(), request("n")); reply.Granted || !errors.Is(err, driver.ErrNotSent) {
					t.Fatalf("got %+v, %v", reply, err)
				}
				rival := openSession(t, url)
				err := rival.try("n")
				wantErr(t, err, dibs.ErrUnavailable, "evicting keys under "+policy)
				wantErr(t, err, dibs.ErrUnavailable, "maxmemory-policy noeviction")
				for _, lease := range leases {
					rival.awaitBusy(lease.Name())
					must(t, errors.Join(lease.Extend(t.Context()), lease.Release(t.Context())))
				}
				must(t, openSession(t, url).try("n")) // a new process knows how long ago it was
			})
		}
	}
}

func TestG11_APolicyThatIsSetLaterIsNoticed(t *testing.T) {
	t.Parallel()
	for _, way := range bothWays {
		server := redisrig.Start(t)
		store := openDriver(t, server.URL()+"?"+endless+"&"+way)
		wantGrant(t, store, "n")
		server.Must("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
		evictAll(server)
		rig.Eventually(t, "it refuses", func() error {
			if _, err := store.Acquire(t.Context(), request("other")); err == nil || !strings.Contains(err.Error(), "evicting") {
				return errors.Join(err, errors.New("it does not"))
			}
			return nil
		})

		// The cure does not bring back what is gone.
		server.Must("CONFIG", "SET", "maxmemory-policy", "noeviction")
		wantRecovery(t, store, "n")
	}
}

func TestEvictionCanBeAllowed(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	clients := []session{ownSession(t, connect(t, server.Addr), redislock.WithEvictionAllowed())}
	for _, way := range bothWays {
		clients = append(clients, openSession(t, server.URL()+"?eviction=allow&"+endless+"&"+way))
	}
	for _, locks := range append(clients, clients...) {
		must(t, locks.try("n"))
		evictAll(server)
	}
}
