package redlock_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// crash kills the servers, and only then starts them again.
func crash(servers ...*redisrig.Server) {
	for _, server := range servers {
		server.Kill()
	}
	for _, server := range servers {
		server.Restart()
	}
}

func (s *set) each(command ...string) {
	for _, server := range s.servers {
		server.Must(command...)
	}
}

// firstReply asks for a lock until the nodes give an answer.
func (s *set) firstReply(store driver.Driver, req driver.Request) (reply driver.Reply) {
	s.Helper()
	rig.Eventually(s, "the nodes answer", func() (err error) {
		reply, err = store.Acquire(ctx, req)
		return err
	})
	return reply
}

func (s *set) wantRecovery(store driver.Driver, req driver.Request) {
	s.Helper()
	if reply := s.firstReply(store, req); reply.Granted || reply.Recovery <= 0 || reply.Recovery > driver.DefaultRecovery {
		s.Fatalf("got %+v, want a recovery", reply)
	}
}

// shortenRecovery has the nodes' recoveries end that soon.
func (s *set) shortenRecovery(left time.Duration) {
	for i, admin := range s.admins {
		s.awaitVoting(i)
		if standing, _, recovers := strings.Cut(s.standing(i), ",until:"); recovers {
			s.must(admin.HSet(ctx, s.nodeKey(), "standing", standing+",until:"+strconv.FormatInt(time.Now().Add(left).UnixMilli(), 10)).Err())
		}
	}
}

func TestG13_NodesThatForgetTogetherGrantNothingNew(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args      []string
		snapshot  bool
		restarted int
	}{
		"all, from snapshots":               {snapshot: true, restarted: 3},
		"all, from snapshots, without INFO": {snapshot: true, restarted: 3, args: []string{"--rename-command", "INFO", ""}},
		"the holder's majority, empty":      {restarted: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSet(t, 3, c.args...)
			s.must(s.found().Close())
			if c.snapshot {
				s.each("SAVE")
			}
			holder, client := s.driver(s.addrs()[0], s.addrs()[1], rig.Addr(rig.FreePort(t)))
			if reply := s.firstReply(holder, client.attempt("n", driver.Exclusive)); !reply.Granted {
				t.Fatalf("new nodes gave %+v", reply)
			}
			s.must(holder.Close())
			crash(s.servers[:c.restarted]...)

			rival, client := s.driver(s.addrs()...)
			s.wantRecovery(rival, client.attempt("n", driver.Exclusive))
			s.wantRecovery(rival, client.attempt("n", driver.Shared))
			if _, err := rival.Break(ctx, "n", client.request("n").ID); !driver.IsRecovery(err) {
				t.Errorf("Break gave %v", err)
			}
			s.shortenRecovery(300 * time.Millisecond)
			s.must(s.try(s.client(), "n")) // a single attempt waits it out
		})
	}
}

func TestNodesThatSyncEveryWriteNeedNoRecovery(t *testing.T) {
	t.Parallel()
	for fsync, recovers := range map[string]bool{"always": false, "everysec": true} {
		s := startSet(t, 3, "--appendonly", "yes", "--appendfsync", fsync)
		s.must(s.found().Close())
		crash(s.servers...)
		store, client := s.driver(s.addrs()...)
		if reply := s.firstReply(store, client.attempt("n", driver.Exclusive)); reply.Granted == recovers {
			t.Errorf("under appendfsync %s it gave %+v", fsync, reply)
		}
	}
}

func TestG13_HoldersPutTheirLeasesBackWhenAllNodesRestartEmpty(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := s.found()
	leases := []*dibs.Lease{
		s.acquire(locks, "renewed", dibs.WithTTL(day)),
		s.acquire(locks, "unrenewed", dibs.WithTTL(day), dibs.WithoutRenewal()),
		s.acquire(locks, "shared", dibs.WithTTL(day), dibs.WithShared()),
	}
	crash(s.servers...)
	for _, lease := range leases {
		s.until(lease.Name()+" is back", func() bool { return len(s.having(lease.Name())) >= 2 })
	}
	s.shortenRecovery(0)
	rival := s.client()
	status, err := rival.Inspect(ctx, "renewed")
	if err != nil || len(status.Holders) != 1 || status.Holders[0].Token != leases[0].Token() {
		t.Fatalf("got %+v, %v", status, err)
	}
	for _, lease := range leases {
		s.wantErr(s.try(rival, lease.Name()), dibs.ErrBusy)
		s.must(errors.Join(context.Cause(lease.Context()), lease.Extend(ctx), lease.Release(ctx)))
	}
}

func TestG13_AHolderDisplacesAnEarlierOneFromASnapshot(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := s.found()
	earlier := s.acquire(locks, "n", dibs.WithTTL(day))
	s.awaitOn("n", 0, 1, 2)
	s.each("SAVE")
	s.must(earlier.Release(ctx))
	lease := s.acquire(locks, "n", dibs.WithTTL(day))
	crash(s.servers...)
	s.until("the lease is renewed", func() bool {
		s.must(context.Cause(lease.Context()))
		return lease.Extend(ctx) == nil
	})
}

func TestG13_AHolderPutsBackARenewalThatASnapshotLacks(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := s.found()
	leases := []*dibs.Lease{
		s.acquire(locks, "exclusive", dibs.WithTTL(day)),
		s.acquire(locks, "shared", dibs.WithTTL(day), dibs.WithShared()),
	}
	for _, lease := range leases {
		s.awaitOn(lease.Name(), 0, 1, 2)
	}
	s.each("SAVE")
	time.Sleep(time.Second)
	end := time.Now().Add(day - 100*time.Millisecond)
	for _, lease := range leases {
		s.must(lease.Extend(ctx))
	}
	crash(s.servers...)
	for _, lease := range leases {
		s.until("a majority keeps "+lease.Name()+" for as long as it is valid", func() bool {
			keeping := 0
			for _, admin := range s.admins {
				if left := admin.PTTL(ctx, s.prefix+lease.Name()).Val(); left > time.Until(end) {
					keeping++
				}
			}
			return keeping >= 2
		})
	}
}

func TestG13_AClientThatRemembersTheNodesDistrustsANewSetInTheirPlace(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	var proxies []*rig.Proxy
	var addrs []string
	for _, addr := range s.addrs() {
		proxy := rig.NewProxy(t, addr)
		proxies, addrs = append(proxies, proxy), append(addrs, proxy.Addr)
	}
	store, client := s.driver(addrs...)
	s.firstReply(store, client.attempt("n", driver.Exclusive))
	s.awaitOn("n", 0, 1, 2)
	for _, proxy := range proxies {
		proxy.BlackHole()
	}
	s.each("FLUSHALL")
	s.must(s.found().Close())
	for _, proxy := range proxies {
		proxy.Heal()
	}
	s.wantRecovery(store, client.attempt("n", driver.Exclusive))
	s.until("the nodes know", func() bool { return strings.Contains(s.standing(0)+s.standing(1), "until:") })
}

func TestG13_ANodeThatIsRefilledFromRecoveringOnesRecoversToo(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	crash(s.servers[:2]...)
	s.awaitVoting(0)
	s.awaitVoting(1)
	crash(s.servers[1])
	s.awaitVoting(1)
	rival, client := s.driver(s.addrs()...)
	s.wantRecovery(rival, client.attempt("n", driver.Exclusive))
}

func TestG1_AFormerPrimaryThatIsPromotedBehindOneAddressIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	s := startSet(t, 4)
	s.must(s.found().Close()) // the replica gets the script, as a former primary has
	primary, replica := s.servers[2], s.servers[3]
	replica.Follow(primary)
	var address atomic.Pointer[string]
	address.Store(&primary.Addr)
	moving := redis.NewClient(&redis.Options{Addr: primary.Addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *address.Load())
	}})
	t.Cleanup(func() { _ = moving.Close() })
	nowhere := rig.Addr(rig.FreePort(t))
	holder := s.open(s.url([]string{s.addrs()[0], nowhere, primary.Addr}))
	replica.AwaitSync(primary)
	replica.Must("REPLICAOF", "NO", "ONE")
	s.acquire(holder, "n", dibs.WithTTL(day))
	rival := dibs.New(redlock.New([]redis.UniversalClient{connect(t, nowhere), s.admins[1], moving}))
	t.Cleanup(func() { _ = rival.Close() })
	s.must(s.try(rival, "warm-up"))
	s.awaitOn("warm-up")

	address.Store(&replica.Addr)
	primary.Kill()
	s.wantErr(s.try(rival, "n"), dibs.ErrUnavailable)
}

// evict has a server evict all that its policy lets it, and then gives it room again.
func evict(server *redisrig.Server) {
	server.Must("CONFIG", "SET", "maxmemory", "1")
	server.Must("DBSIZE")
	server.Must("CONFIG", "SET", "maxmemory", "100mb")
}

func TestG1_NodesThatEvictGiveNobodyASecondMajority(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "allkeys-lru"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			s := startSet(t, 3, "--maxmemory", "100mb", "--maxmemory-policy", policy)
			rival := s.found()
			lease := s.acquire(s.client(), "n", dibs.WithTTL(day))
			s.awaitOn("n", 0, 1, 2)
			evict(s.servers[0])
			s.must(s.try(rival, "another")) // the other two are a majority
			evict(s.servers[1])
			for _, locks := range []*dibs.Client{rival, s.client()} {
				s.wantErr(s.try(locks, "n"), dibs.ErrUnavailable, "evicting keys", "noeviction", "eviction=allow")
			}
			s.until("the holder renews", func() bool {
				s.must(context.Cause(lease.Context()))
				return lease.Extend(ctx) == nil
			})
			s.must(lease.Release(ctx))

			for i, admin := range s.admins[:2] { // as if the time had passed
				s.must(admin.HSet(ctx, s.nodeKey(), "evicted", s.servers[i].Info("evicted_keys")+" 1").Err())
			}
			s.shortenRecovery(0)
			s.must(s.try(rival, "n"))
		})
	}
}

func TestEvictionCanBeAllowed(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	own := dibs.New(redlock.New([]redis.UniversalClient{s.admins[0], s.admins[1], s.admins[2]}, redlock.WithEvictionAllowed()))
	t.Cleanup(func() { _ = own.Close() })
	s.must(s.found().Close())
	for _, server := range s.servers {
		server.Must("SET", "cached", "x", "EX", "600")
		evict(server)
	}
	s.must(errors.Join(s.try(own, "a"), s.try(s.open(s.url(s.addrs())+"&eviction=allow"), "b")))

	_, err := dibs.Open(ctx, s.url(s.addrs())+"&eviction=yes")
	s.wantErr(err, dibs.ErrInvalid, "eviction must be allow")
	_, err = dibs.Open(ctx, s.url(s.addrs())+"&recovery=30s")
	s.wantErr(err, dibs.ErrInvalid, "recovery", "refilled")
}

func TestABreakWhoseReplyIsLostNeverReportsFalse(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	holder := s.client(0, 1)
	id := peek.ID(s.acquire(holder, "n", dibs.WithTTL(day)))
	proxy := rig.NewProxy(t, s.addrs()[0])
	store, _ := s.driver(proxy.Addr, s.addrs()[1], s.addrs()[2])
	_, err := store.Inspect(ctx, "n")
	s.must(err)
	s.must(s.admins[1].Del(ctx, "lock:n").Err())
	// It has restarted, and another client is slow to refill it.
	standing := strings.Fields(s.standing(1))
	standing[1], standing[2], standing[6] = "stale", "ab", "-"
	s.must(s.admins[1].HSet(ctx, s.nodeKey(), "standing", strings.Join(standing, " "), "turn", "ff 99999999999999").Err())
	lost := proxy.LoseReply(id)
	if broken, err := store.Break(ctx, "n", id); !broken && err == nil {
		t.Error("Break removed the holder, and reports false")
	}
	<-lost
}

func TestAForgetWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	direct := s.found()
	s.wantOnce(direct, "first", "first")
	remote, proxies := s.remoteClient()
	lost := proxies[0].LoseReply("forget")
	if found, err := remote.Forget(ctx, "k"); !found && err == nil {
		t.Error("Forget removed the record, and reports false")
	}
	<-lost
	s.until("the record is gone", func() bool { return len(s.residue()) == 0 })
	s.wantOnce(direct, "second", "second")
	s.wantOnce(remote, "third", "second")
}
