package redlock_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// crowd has several clients take one lock until stop, and counts their grants.
// It checks exclusion (G1) and tokens (G7).
func (s *set) crowd(clients ...*dibs.Client) (grants *atomic.Int64, stop func()) {
	var inside, lastToken atomic.Int64
	var workers sync.WaitGroup
	var stopped atomic.Bool
	grants = new(atomic.Int64)
	for _, locks := range clients {
		workers.Go(func() {
			for !stopped.Load() {
				err := locks.Do(ctx, "crowded", func(ctx context.Context) error {
					defer inside.Add(-1)
					token := dibs.FromContext(ctx, "crowded").Token()
					if last := lastToken.Swap(token); inside.Add(1) > 1 || token <= last {
						return errors.New("holders overlap, or a token fell")
					}
					time.Sleep(time.Millisecond)
					grants.Add(1)
					return nil
				}, dibs.WithWait(rig.Timeout))
				if err != nil {
					s.Error(err)
					return
				}
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		workers.Wait()
	}
	s.Cleanup(stop)
	return grants, stop
}

func (s *set) awaitMore(grants *atomic.Int64, more int64) {
	s.Helper()
	goal := grants.Load() + more
	s.until("the lock is taken again", func() bool { return grants.Load() >= goal || s.Failed() })
}

func TestG1_TwoNodesMayFailAndWithThreeTheErrorNamesThem(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redisrig.Server){"dead": func(s *redisrig.Server) { s.Kill() }, "hung": func(s *redisrig.Server) { s.Freeze() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSet(t, 5)
			locks := s.found()
			held := s.acquire(locks, "held")
			s.awaitOn("held", 0, 1, 2, 3, 4)
			fail(s.servers[0])
			fail(s.servers[3])
			grants, stop := s.crowd(locks, s.client(), s.client())
			s.awaitMore(grants, 100)
			stop()
			s.must(held.Extend(ctx))
			s.wantErr(s.try(s.client(), "held"), dibs.ErrBusy)
			s.must(held.Release(ctx))

			fail(s.servers[4])
			err := s.try(locks, "other")
			s.wantErr(err, dibs.ErrUnavailable, s.servers[0].Addr, s.servers[3].Addr, s.servers[4].Addr)
			if strings.Contains(err.Error(), s.servers[1].Addr) {
				t.Fatalf("a healthy node is blamed: %v", err)
			}
			for _, server := range s.servers {
				server.Kill()
			}
		})
	}
}

func TestNewNodesWorkAtOnce(t *testing.T) {
	t.Parallel()
	servers := startSet(t, 5)
	t.Run("for many first clients together", func(t *testing.T) {
		s := servers.fresh(t)
		var clients sync.WaitGroup
		for i := range 8 {
			clients.Go(func() {
				locks, err := dibs.Open(ctx, s.url(s.addrs()))
				if err == nil {
					err = errors.Join(s.try(locks, strconv.Itoa(i)), locks.Close())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		clients.Wait()
	})
	t.Run("with two of them down", func(t *testing.T) {
		s := servers.fresh(t)
		s.acquire(s.client(0, 1, 2), "n")
		s.wantErr(s.try(s.found(), "n"), dibs.ErrBusy)
	})
	t.Run("after a client stopped halfway through admitting them", func(t *testing.T) {
		s := servers.fresh(t)
		s.must(s.found().Close())
		for _, node := range []int{1, 2} {
			fields := strings.Fields(s.standing(node))
			fields[1], fields[6] = "blank", "-"
			s.must(s.admins[node].HSet(ctx, s.nodeKey(), "standing", strings.Join(fields, " ")).Err())
		}
		s.must(s.try(s.client(0, 1, 2), "n"))
	})
}

func TestASlowMajorityIsNoOutage(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	locks, proxies := s.remoteClient()
	s.must(s.try(locks, "warm-up"))
	for _, proxy := range proxies {
		proxy.Delay(300 * time.Millisecond) // six node timeouts
	}
	s.must(s.try(locks, "n"))
}

func TestG9_ALateVoteDoesNotOutliveTheRelease(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	locks, proxies := s.remoteClient()
	s.must(s.try(locks, "warm-up"))
	s.awaitOn("warm-up")

	proxies[2].Block(rig.Requests)
	lease := s.acquire(locks, "n", dibs.WithTTL(time.Hour))
	s.must(lease.Extend(ctx))
	s.must(lease.Release(ctx))
	time.Sleep(3500 * time.Millisecond) // until the client has given that call up, and made another
	proxies[2].Heal()
	s.until("the node hears from the client again", func() bool {
		lease := s.acquire(locks, "marker")
		defer lease.Release(ctx)
		time.Sleep(10 * time.Millisecond)
		return len(s.having("marker")) == 3
	})
	s.until("nothing is left", func() bool { return len(s.residue()) == 0 })
}

func TestG9_CloseLetsSlowNodesHearOfTheRelease(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.found()
	proxy := rig.NewProxy(t, s.servers[2].Addr)
	locks := s.open(s.url(append(s.addrs()[:2], proxy.Addr)) + "&node_timeout=1s")
	proxy.Delay(40 * time.Millisecond)
	s.must(s.try(locks, "n", dibs.WithTTL(time.Hour)))
	s.must(locks.Close())
	if left := s.residue(); len(left) > 0 {
		t.Fatalf("%q is left", left)
	}
}

func TestG5_RenewalRestoresAMinorityButNeverAMajority(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	locks := s.found()
	for name, mode := range map[string]dibs.Option{"exclusive": {}, "shared": dibs.WithShared()} {
		lease := s.acquire(locks, name, mode, dibs.WithTTL(time.Hour))
		s.awaitOn(name, 0, 1, 2, 3, 4)
		lose := func(nodes ...int) {
			for _, node := range nodes {
				s.must(s.admins[node].Del(ctx, s.prefix+name).Err())
			}
		}
		lose(0, 1)
		s.until("all nodes have it again", func() bool { return lease.Extend(ctx) == nil && len(s.having(name)) == 5 })
		s.until("the holder hears of it", func() bool {
			lose(2, 3, 4) // again, since a renewal that had its majority may restore a slow node afterwards
			return errors.Is(lease.Extend(ctx), dibs.ErrLost)
		})
		if nodes := s.having(name); len(nodes) > 2 {
			t.Fatalf("a lost lock is back on the nodes %v", nodes)
		}
	}
}

// runAhead gives a node the counters that a clock far in the future would have left.
func (s *set) runAhead(node int, by time.Duration) (token int64) {
	token = time.Now().Add(by).UnixMicro()
	fields := []any{"top", token}
	for bucket := range 1024 {
		fields = append(fields, bucket, token)
	}
	s.must(s.admins[node].HSet(ctx, s.nodeKey(), fields...).Err())
	return token
}

func TestG7_TokensRiseAcrossChangingMajoritiesAndRestarts(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	s.must(s.found().Close())
	last := s.runAhead(0, 1000*time.Hour) << 6
	// Each client is new, so it knows only what its own majority tells it.
	take := func(nodes ...int) {
		t.Helper()
		locks := s.client(nodes...)
		lease := s.acquire(locks, "n")
		if lease.Token() <= last {
			t.Fatalf("on the nodes %v, token %d came after %d", nodes, lease.Token(), last)
		}
		last = lease.Token()
		s.must(errors.Join(lease.Release(ctx), locks.Close()))
	}
	take(0, 1, 2)
	take(2, 3, 4)
	take(1, 3, 4)
	last = s.runAhead(0, 2000*time.Hour) << 6
	take(0, 1, 2)
	s.servers[2].Restart()
	s.must(s.found().Close())
	take(2, 3, 4)
}

func TestG7_TokensRiseAfterEveryNodeLostItsData(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks := s.client()
	first := s.acquire(locks, "n")
	s.must(errors.Join(first.Release(ctx), locks.Close()))
	for _, server := range s.servers {
		server.Restart()
	}
	if second := s.acquire(s.client(), "n"); second.Token() <= first.Token() {
		t.Fatalf("token %d came after %d", second.Token(), first.Token())
	}
}

func TestLockingAndUnlockingTakeOneRoundTripEach(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	other := s.found()
	locks, proxies := s.remoteClient()
	s.must(s.try(locks, "warm-up"))
	before, start := proxies[0].RoundTrips(), time.Now()
	const pairs = 50
	for range pairs {
		s.must(s.try(other, "elsewhere"))
		s.must(s.try(locks, "n"))
	}
	probes := int(time.Since(start)/time.Second) + 3
	if trips := proxies[0].RoundTrips() - before; trips > 2*pairs+probes {
		t.Fatalf("%d pairs took %d round trips", pairs, trips)
	}
}
