package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// nameOn returns a name with this beginning whose lock is on server.
func nameOn(cluster *redisrig.Cluster, server *redisrig.Server, beginning string) string {
	for i := 0; ; i++ {
		if name := beginning + strconv.Itoa(i); cluster.Owner(cluster.Slot("lock:"+name)) == server {
			return name
		}
	}
}

// awkwardCluster has every setting that could get in the way.
func awkwardCluster(cluster *redisrig.Cluster) *redis.ClusterClient {
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs(), ReadTimeout: -1, WriteTimeout: -1, MaxRedirects: -1, MaxRetries: 50, PoolSize: 1, RouteRandomly: true, Protocol: 2,
	})
}

func TestConformanceOnAClusterWithoutScripts(t *testing.T) {
	t.Parallel()
	wholeCluster(redisrig.StartCluster(t, steady)).conform(t, withoutQueue, redislock.WithoutScripts())
}

func TestLocksSpreadOverTheShardsAndABatchIsOneRoundTripToEach(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	proxies := map[string]*rig.Proxy{}
	for _, addr := range cluster.Addrs() {
		proxies[addr] = rig.NewProxy(t, addr)
	}
	client := wholeCluster(cluster).client(drivertest.Route(func(addr string) string { return proxies[addr].Addr }))
	defer client.Close()
	store, err := driver.Attach(redislock.New(client), deaf)
	must(t, err)
	defer store.Close()
	reqs := make([]driver.Request, 90)
	for i := range reqs {
		reqs[i] = driver.Request{Name: strconv.Itoa(i), ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Hour}
		_, err := store.Acquire(t.Context(), reqs[i])
		must(t, err)
	}
	for _, server := range cluster.Servers {
		if n := len(server.Must("KEYS", "lock:[0-9]*")); n < 20 {
			t.Errorf("%s has %d of 90 locks", server.Addr, n)
		}
	}
	rig.Eventually(t, "scripts are cached and renewals take a round trip a shard", func() error {
		trips := 0
		for _, proxy := range proxies {
			trips -= proxy.RoundTrips()
		}
		for _, renewal := range store.Renew(t.Context(), reqs) {
			if !renewal.Held {
				t.Fatalf("%+v", renewal)
			}
		}
		for _, proxy := range proxies {
			trips += proxy.RoundTrips()
		}
		if trips != len(proxies) {
			return fmt.Errorf("they took %d", trips)
		}
		return nil
	})
	wantErr(t, ownSession(t, connect(t, cluster.Servers[0].Addr)).try("n"), dibs.ErrUnavailable, "redis+cluster://")
}

func TestG5_G7_LeasesSurviveResharding(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	newcomer := cluster.AddPrimary()
	for _, way := range bothWays {
		locks, rival := openSession(t, cluster.URL()+"?"+way), ownSession(t, awkwardCluster(cluster))
		moved, left, shared := "{"+way+"}moved", "{"+way+"}left", "{"+way+"}shared"
		leases := []*dibs.Lease{locks.hold(moved, lasting), locks.hold(left, lasting)}
		reader := rival.hold(shared, dibs.WithShared(), lasting)
		waiting := rival.queue(moved)

		migration := cluster.BeginMove(cluster.Slot("lock:"+moved), newcomer)
		migration.MoveKeys("lock:" + moved)
		for _, lease := range append(leases, reader) {
			must(t, lease.Extend(t.Context()))
		}
		wantErr(t, openSession(t, cluster.URL()+"?"+way).try(moved), dibs.ErrUnavailable, "migrating")
		migration.Finish()

		for _, lease := range append(leases, reader) {
			locks.wantKept(lease)
			rival.awaitBusy(lease.Name())
			must(t, lease.Release(t.Context()))
		}
		must(t, <-waiting)
		if token := locks.cycle(left); token <= leases[1].Token() {
			t.Fatalf("token %d came after %d", token, leases[1].Token())
		}
	}
}

func TestG1_G7_NoUpdateIsLostWhileASlotMovesToAndFro(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var workers sync.WaitGroup
	var inside sync.Mutex
	var last int64
	grants := make(chan struct{})
	for _, way := range append(bothWays, "scripts=on") {
		locks := openSession(t, cluster.URL()+"?"+way)
		workers.Go(func() {
			for ctx.Err() == nil {
				err := locks.Do(ctx, "n", func(ctx context.Context) error {
					if !inside.TryLock() {
						return errors.New("there are two holders")
					}
					defer inside.Unlock()
					token := dibs.FromContext(ctx, "n").Token()
					if token <= last {
						return fmt.Errorf("token %d came after %d", token, last)
					}
					last = token
					select {
					case grants <- struct{}{}:
					case <-time.After(time.Millisecond):
					}
					return nil
				})
				if err != nil && ctx.Err() == nil && !errors.Is(err, dibs.ErrUnavailable) {
					t.Error(err)
				}
			}
		})
	}
	slot := cluster.Slot("lock:n")
	for i := range 9 {
		if to := cluster.Servers[i%3]; to != cluster.Owner(slot) {
			cluster.MoveSlot(slot, to)
		}
		for range 5 {
			<-grants
		}
	}
	stop()
	workers.Wait()
}

func TestG5_HoldersAndWaitersRideOutAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, redisrig.Options{Replicas: true})
	var clients []session
	var leases []*dibs.Lease
	var waits []<-chan error
	careful := openSession(t, cluster.URL()+"?replicas=1")
	killed, hung := cluster.Servers[0], cluster.Servers[1]
	for _, primary := range []*redisrig.Server{killed, hung} {
		for i, locks := range []session{ownSession(t, awkwardCluster(cluster), briefly), openSession(t, cluster.URL()+"?scripts=off&"+brief)} {
			name := nameOn(cluster, primary, strconv.Itoa(i)+":")
			clients, leases = append(clients, locks), append(leases, locks.hold(name, lasting))
			waits = append(waits, openSession(t, cluster.URL()+"?"+brief).queue(name))
		}
		careful.cycle(nameOn(cluster, primary, "flush")) // its WAIT covers all that came before
	}
	cluster.Failover(killed)
	hung.Freeze()
	for i, lease := range leases {
		clients[i].wantKept(lease)
		if len(waits[i]) > 0 {
			t.Fatalf("the wait for %s ended: %v", lease.Name(), <-waits[i])
		}
		must(t, errors.Join(lease.Release(t.Context()), <-waits[i]))
	}
}

func TestG5_AHungShardCostsOnlyItsOwnLeases(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	hung, healthy := cluster.Servers[0], cluster.Servers[1]
	ttl := dibs.WithTTL(driver.CallTimeout) // a renewal that waited for the hung shard would come too late
	var doomed, kept []*dibs.Lease
	clients := []session{ownSession(t, awkwardCluster(cluster)), ownSession(t, awkwardCluster(cluster), redislock.WithoutScripts())}
	for i, locks := range clients {
		there, here := nameOn(cluster, hung, strconv.Itoa(i)+":"), nameOn(cluster, healthy, strconv.Itoa(i)+":")
		doomed, kept = append(doomed, locks.hold(there, ttl)), append(kept, locks.hold(here, ttl))
	}
	unreachable, free := nameOn(cluster, hung, "x"), nameOn(cluster, healthy, "x")
	hung.Freeze()
	defer hung.Thaw()
	wantErr(t, clients[0].try(unreachable), dibs.ErrUnavailable, "")
	for i, locks := range clients {
		<-doomed[i].Context().Done()
		must(t, kept[i].Release(t.Context()))
		locks.cycle(free)
	}
	openSession(t, cluster.URL()).cycle(free)
}

func TestInAClusterOnlyTheReplicasOfALocksOwnShardCount(t *testing.T) {
	t.Parallel()
	options := steady
	options.Replicas = true
	cluster := redisrig.StartCluster(t, options)
	lagging, healthy := nameOn(cluster, cluster.Servers[0], "n"), nameOn(cluster, cluster.Servers[1], "n")
	var clients []session
	for _, way := range bothWays {
		clients = append(clients, openSession(t, cluster.URL()+"?replicas=1&"+way))
	}
	replica := cluster.Servers[3] // of the first shard
	replica.Freeze()
	defer replica.Thaw()
	for _, locks := range clients {
		rig.Eventually(t, "the lagging shard grants nothing", func() error {
			err := locks.try(lagging)
			if err == nil {
				t.Fatal("granted without the shard's replica")
			}
			if !strings.Contains(err.Error(), "0 of the 1 required replicas") {
				return err // the last attempt is still being rolled back
			}
			return nil
		})
		must(t, locks.answered(func() error { return locks.try(healthy) }))
	}
}
