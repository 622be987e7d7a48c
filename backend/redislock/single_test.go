package redislock_test

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// session is a client that was opened from a URL, and fails the test on any error.
type session struct {
	*dibs.Client
	t *testing.T
}

func openSession(t *testing.T, url string) session {
	t.Helper()
	locks, err := dibs.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locks.Close() })
	return session{locks, t}
}

func (s session) hold(name string, opts ...dibs.Option) *dibs.Lease {
	s.t.Helper()
	lease, err := s.Acquire(context.Background(), name, opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// cycle locks and unlocks name, and returns the token.
func (s session) cycle(name string) int64 {
	s.t.Helper()
	lease := s.hold(name)
	if err := lease.Release(context.Background()); err != nil {
		s.t.Fatal(err)
	}
	return lease.Token()
}

func (s session) status(name string) dibs.Status {
	s.t.Helper()
	status, err := s.Inspect(s.t.Context(), name)
	if err != nil {
		s.t.Fatal(err)
	}
	return status
}

// queue has a goroutine wait for name and release it again, and returns once it is in line.
func (s session) queue(name string, opts ...dibs.Option) <-chan error {
	s.t.Helper()
	done := make(chan error, 1)
	go func() { done <- s.Do(s.t.Context(), name, func(context.Context) error { return nil }, opts...) }()
	rig.Eventually(s.t, "it is in line", func() error {
		if len(s.status(name).Waiters) == 0 {
			return errors.New("nobody waits")
		}
		return nil
	})
	return done
}

func TestEveryTransportReachesTheSameLock(t *testing.T) {
	t.Parallel()
	dir, tlsPort := rig.Dir(t), rig.FreePort(t)
	cert, key := rig.Certificate(t, dir)
	socket := filepath.Join(dir, "redis.sock")
	server := redisrig.Start(t, "--requirepass", "p@ss/word", "--unixsocket", socket, "--tls-port", strconv.Itoa(tlsPort),
		"--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
	tls := rig.Addr(tlsPort) + "/3?tls_ca=" + cert + "&tls_cert=" + cert + "&tls_key=" + key

	holder := openSession(t, "redis://:p@ss%2Fword@"+server.Addr+"/3")
	for _, url := range []string{
		"rediss://default:p%40ss%2Fword@" + tls,
		"redis://:p%40ss%2Fword@" + tls,
		"redis+unix://:p%40ss%2Fword@" + socket + "?db=3",
		"unix://:p%40ss%2Fword@" + socket + "?db=3&pool_size=2&prefix=lock:",
	} {
		lease := holder.hold("n")
		done := openSession(t, url).queue("n")
		if err := errors.Join(lease.Release(t.Context()), <-done); err != nil {
			t.Fatalf("%s: %v", url, err)
		}
	}
	otherCA, _ := rig.Certificate(t, rig.Dir(t))
	if _, err := dibs.Open(t.Context(), "rediss://"+rig.Addr(tlsPort)+"?tls_ca="+otherCA); !errors.Is(err, dibs.ErrUnavailable) || !strings.Contains(err.Error(), "certificate") {
		t.Fatalf("an unknown certificate gives %v", err)
	}
}

func TestOpenNamesTheCauseAndNeverThePassword(t *testing.T) {
	t.Parallel()
	guarded := redisrig.Start(t, "--requirepass", "right")
	silent := rig.NewProxy(t, guarded.Addr)
	silent.BlackHole()
	for _, c := range []struct {
		url, cause string
		want       error
	}{
		{"redis://:hunter2@" + guarded.Addr, "WRONGPASS", dibs.ErrUnavailable},
		{"redis://" + guarded.Addr, "NOAUTH", dibs.ErrUnavailable},
		{"redis://:right@" + guarded.Addr + "/99", "out of range", dibs.ErrUnavailable},
		{"redis://:hunter2@" + rig.Addr(rig.FreePort(t)), "refused", dibs.ErrUnavailable},
		{"redis://:hunter2@" + silent.Addr, silent.Addr, dibs.ErrUnavailable},
		{"redis://hunter2@" + guarded.Addr, ":password@", dibs.ErrInvalid},
		{"redis://:hunter2@" + guarded.Addr + "?prefx=a", "prefx", dibs.ErrInvalid},
		{"redis://" + guarded.Addr + "?password=hunter2", "WRONGPASS", dibs.ErrUnavailable},
		{"redis+sentinel://:hunter2@" + guarded.Addr + "/m?sentinel_password=hunter2", "WRONGPASS", dibs.ErrUnavailable},
		{"redis+cluster://:hunter2@" + guarded.Addr, "WRONGPASS", dibs.ErrUnavailable},
		{"redis://" + guarded.Addr + "?prefix=a{", "hash tag", dibs.ErrInvalid},
		{"redis://" + guarded.Addr + "/hunter2", "database number", dibs.ErrInvalid},
		{"redis://:hunter2@" + guarded.Addr + "," + guarded.Addr, "redis+cluster://", dibs.ErrInvalid},
		{"redis+unix://redis.sock", "three slashes", dibs.ErrInvalid},
	} {
		if _, err := dibs.Open(t.Context(), c.url); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v, want %q", c.url, err, c.cause)
		}
	}
}

func TestAPairTakesTwoRoundTripsAndAHandOffNoMore(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	locks := openSession(t, "redis://"+proxy.Addr)
	store := openDriver(t, "redis://"+proxy.Addr) // a client would also check the server, if a lock was held for long
	pair := func() {
		req := request("n")
		reply, err := store.Acquire(t.Context(), req)
		if missing, releaseErr := store.Release(t.Context(), req); !reply.Granted || missing {
			t.Fatal(reply, err, releaseErr)
		}
	}
	pair()
	before := proxy.RoundTrips()
	for range 10 {
		pair()
	}
	if trips := proxy.RoundTrips() - before; trips != 20 {
		t.Fatalf("ten pairs took %d round trips", trips)
	}

	lease := locks.hold("n")
	waiter := openSession(t, server.URL())
	blocked := rig.NewProxy(t, server.Addr)
	done := openSession(t, "redis://"+blocked.Addr).queue("n", dibs.WithLabel("next"))
	blocked.Block(rig.Requests)
	if err := lease.Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	if holders := waiter.status("n").Holders; len(holders) != 1 || holders[0].Label != "next" {
		t.Fatalf("the release left the lock with %+v", holders)
	}
	blocked.Heal()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestG7_TokensRiseThroughAFlushAndAClockThatSteppedBack(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	admin, locks := connect(t, server.Addr), openSession(t, server.URL())
	first := locks.cycle("n")
	admin.FlushAll(t.Context())
	if second := locks.cycle("n"); second <= first {
		t.Fatalf("token %d came after %d", second, first)
	}

	// To the script, a counter ahead of the clock is a clock that stepped back.
	last := time.Now().Add(time.Hour).UnixMicro()
	admin.Set(t.Context(), "lock:\x1ftoken", last, 0)
	last <<= 6
	tokens := make(chan int64, 400)
	errs := make(chan error, 8)
	clients := []session{locks, openSession(t, server.URL())}
	for i := range cap(errs) {
		go func() {
			var err error
			for n := 0; n < cap(tokens)/cap(errs) && err == nil; n++ {
				err = clients[i%2].DoAll(t.Context(), []string{strconv.Itoa(i), "n"}, func(ctx context.Context) error {
					tokens <- dibs.FromContext(ctx, "n").Token()
					return nil
				}, dibs.WithLabel(strconv.Itoa(i)))
			}
			errs <- err
		}()
	}
	for range cap(errs) {
		if err := <-errs; err != nil {
			t.Fatal(err)
		}
	}
	close(tokens)
	for token := range tokens {
		if token <= last {
			t.Fatalf("token %d came after %d", token, last)
		}
		last = token
	}
}

func TestAKeyDeletedByHandEndsItsLeasesAndAdmitsTheWaiter(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	admin, holder := connect(t, server.Addr), openSession(t, server.URL())
	for _, mode := range []dibs.Option{{}, dibs.WithShared()} {
		lease := holder.hold("n", mode)
		done := openSession(t, server.URL()).queue("n")
		admin.Del(t.Context(), "lock:n")
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		holder.hold("n", dibs.WithShared(), dibs.WithLabel("a new marker must not revive it"), dibs.WithTTL(time.Second), dibs.WithoutRenewal())
		if err := lease.Extend(t.Context()); !errors.Is(err, dibs.ErrLost) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestG9_ALiveWaiterSweepsTheDeadAheadOfIt(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	admin, locks := connect(t, server.Addr), openSession(t, server.URL())
	locks.hold("n")
	locks.queue("n")
	queue := admin.Keys(t.Context(), "*queue:n").Val()[0]
	admin.ZIncrBy(t.Context(), queue, 100, locks.status("n").Waiters[0].ID)
	for position := 1; position < 10; position++ {
		admin.Do(t.Context(), "zadd", queue, position, position)
		admin.HSet(t.Context(), strings.Replace(queue, "queue", "claims", 1), position, "dibs1 1 1 1 exclusive 0 {}")
	}
	rig.Eventually(t, "only the live one is left", func() error {
		if n := admin.ZCard(t.Context(), queue).Val(); n != 1 {
			return errors.New(strconv.FormatInt(n, 10) + " are")
		}
		return nil
	})
}
