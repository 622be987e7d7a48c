package redisguard_test

import (
	"errors"
	"math"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/guard/redisguard"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// big and big+1 are the same number to Lua.
const big = 1 << 60

func connect(t *testing.T, addrs ...string) redis.UniversalClient {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs, ReadTimeout: rig.Timeout})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func wantValue(t *testing.T, rdb redis.UniversalClient, key, want string) {
	t.Helper()
	if got := rdb.Get(t.Context(), key).Val(); got != want {
		t.Errorf("%q is %q, want %q", key, got, want)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func stamp(t *testing.T, rdb redis.UniversalClient, key string, token int64) redisguard.Fence {
	t.Helper()
	fence, err := redisguard.Stamp(t.Context(), rdb, key, token)
	wantErr(t, err, nil)
	return fence
}

func set(t *testing.T, key, value string) func(redis.Pipeliner) error {
	return func(write redis.Pipeliner) error { return write.Set(t.Context(), key, value, 0).Err() }
}

func TestOnAServerAndOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, redisrig.Options{FailAfter: time.Minute})
	for topology, rdb := range map[string]redis.UniversalClient{
		"server": connect(t, redisrig.Start(t).Addr), "cluster": connect(t, cluster.Addrs()...),
	} {
		for name, test := range map[string]func(*testing.T, redis.UniversalClient){
			"G7 only the latest stamp writes, whatever the key": onlyTheLatestStampWrites,
			"G7 tokens are compared exactly":                    tokensAreComparedExactly,
			"G7 a stamp just before EXEC is seen":               aLateStampIsSeen,
			"G7 every fence must stand":                         everyFenceMustStand,
			"G7 an early EXEC cannot shed the watch":            anEarlyExecCannotShedTheWatch,
			"optimistic updates lose nothing":                   optimisticUpdatesLoseNothing,
			"conflicts end at the bound":                        conflictsEndAtTheBound,
			"errors of the change and the commands come back":   errorsComeBack,
		} {
			t.Run(topology+"/"+name, func(t *testing.T) { test(t, rdb) })
		}
	}
	t.Run("cluster/a stamp moves with its data", func(t *testing.T) {
		rdb, slot := connect(t, cluster.Addrs()...), cluster.Slot("moved")
		fence := stamp(t, rdb, "moved", 2)
		to := cluster.Servers[0]
		if to == cluster.Owner(slot) {
			to = cluster.Servers[1]
		}
		cluster.MoveSlot(slot, to)
		wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, "moved", "yes"), fence), nil)
		_, err := redisguard.Stamp(t.Context(), rdb, "moved", 1)
		wantErr(t, err, redisguard.ErrStale)
	})
	t.Run("cluster/a write to another slot fails whole", func(t *testing.T) {
		rdb := connect(t, cluster.Addrs()...)
		err := redisguard.Commit(t.Context(), rdb, func(write redis.Pipeliner) error {
			return errors.Join(set(t, "here", "x")(write), set(t, "there", "x")(write))
		}, stamp(t, rdb, "here", 1))
		if err == nil {
			t.Error("it was committed")
		}
		wantValue(t, rdb, "here", "")
	})
}

func onlyTheLatestStampWrites(t *testing.T, rdb redis.UniversalClient) {
	for _, key := range []string{"a", "{a}", "x{a}y", "{}a", "a}b", "a{b", "}{", "", "库存\x00\xff'"} {
		first, second := stamp(t, rdb, key, 1), stamp(t, rdb, key, 2)
		wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, key, "first"), first), redisguard.ErrStale)
		wantValue(t, rdb, key, "")
		for _, value := range []string{"second", "again"} {
			wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, key, value), second), nil)
			wantValue(t, rdb, key, value)
		}
	}
}

func tokensAreComparedExactly(t *testing.T, rdb redis.UniversalClient) {
	for _, token := range []int64{10, big, big + 1, math.MaxInt64} {
		stamp(t, rdb, "exact", token)
		_, err := redisguard.Stamp(t.Context(), rdb, "exact", token-1)
		wantErr(t, err, redisguard.ErrStale)
		stamp(t, rdb, "exact", token)
	}
}

func aLateStampIsSeen(t *testing.T, rdb redis.UniversalClient) {
	fence := stamp(t, rdb, "late", big)
	commit := func(value string, meanwhile int64) error {
		return redisguard.Commit(t.Context(), rdb, func(write redis.Pipeliner) error {
			stamp(t, rdb, "late", meanwhile)
			return set(t, "late", value)(write)
		}, fence)
	}
	wantErr(t, commit("re-entered", big), nil)
	wantErr(t, commit("overtaken", big+1), redisguard.ErrStale)
	wantValue(t, rdb, "late", "re-entered")
}

func everyFenceMustStand(t *testing.T, rdb redis.UniversalClient) {
	from, to := stamp(t, rdb, "{bank}from", 7), stamp(t, rdb, "{bank}to", 3)
	wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, "{bank}from", "paid"), from, to), nil)
	stamp(t, rdb, "{bank}to", 4)
	wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, "{bank}from", "twice"), from, to), redisguard.ErrStale)
	rdb.Del(t.Context(), "dibs:fence:{bank}:{bank}from")
	wantErr(t, redisguard.Commit(t.Context(), rdb, set(t, "{bank}from", "unstamped"), from), redisguard.ErrStale)
	wantValue(t, rdb, "{bank}from", "paid")
}

func optimisticUpdatesLoseNothing(t *testing.T, rdb redis.UniversalClient) {
	rdb.Set(t.Context(), "counter", 0, 0)
	var all sync.WaitGroup
	for range 50 {
		all.Go(func() {
			wantErr(t, redisguard.Update(t.Context(), rdb, []string{"counter"}, func(read *redis.Tx, write redis.Pipeliner) error {
				n, err := read.Get(t.Context(), "counter").Int()
				return errors.Join(err, set(t, "counter", strconv.Itoa(n+1))(write))
			}, redisguard.WithAttempts(50)), nil) // each failure is another's success
		})
	}
	all.Wait()
	wantValue(t, rdb, "counter", "50")
}

func conflictsEndAtTheBound(t *testing.T, rdb redis.UniversalClient) {
	wantErr(t, redisguard.Update(t.Context(), rdb, []string{"busy"}, func(_ *redis.Tx, write redis.Pipeliner) error {
		rdb.Incr(t.Context(), "busy")
		return set(t, "busy", "mine")(write)
	}, redisguard.WithAttempts(3)), redisguard.ErrConflict)
	wantValue(t, rdb, "busy", "3")
}

func errorsComeBack(t *testing.T, rdb redis.UniversalClient) {
	ctx, soldOut := t.Context(), errors.New("sold out")
	fence := stamp(t, rdb, "errors", 1)
	wantErr(t, redisguard.Commit(ctx, rdb, func(write redis.Pipeliner) error {
		return errors.Join(set(t, "errors", "x")(write), soldOut)
	}, fence), soldOut)
	wantValue(t, rdb, "errors", "")

	wantErr(t, redisguard.Commit(ctx, rdb, func(write redis.Pipeliner) error {
		write.LPop(ctx, "errors") // an empty reply is no failure
		return set(t, "errors", "text")(write)
	}, fence), nil)
	err := redisguard.Commit(ctx, rdb, func(write redis.Pipeliner) error {
		write.LPop(ctx, "{errors}list")
		return write.Incr(ctx, "errors").Err()
	}, fence)
	if !redis.HasErrorPrefix(err, "value is not an integer") {
		t.Errorf("got %v", err)
	}
}

func TestG7_AStampThatIsEvictedOrForgottenAdmitsNoLostUpdate(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--maxmemory-policy", "volatile-lru")
	rdb := connect(t, server.Addr)
	evict := func() {
		server.Must("CONFIG", "SET", "maxmemory", "1")
		server.Must("DBSIZE")
		server.Must("CONFIG", "SET", "maxmemory", "0")
	}
	commit := func(fence redisguard.Fence) error {
		return redisguard.Commit(t.Context(), rdb, set(t, "k", "v"), fence)
	}
	earlier, later := stamp(t, rdb, "k", 1), stamp(t, rdb, "k", 2)
	evict() // only keys that expire
	wantErr(t, commit(earlier), redisguard.ErrStale)
	wantErr(t, commit(later), nil)

	server.Must("SAVE")
	latest := stamp(t, rdb, "k", 3)
	server.Restart()
	wantErr(t, commit(latest), redisguard.ErrStale)

	server.Must("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	wantErr(t, redisguard.Commit(t.Context(), rdb, func(write redis.Pipeliner) error {
		evict() // between the check and the commit
		return set(t, "k", "v")(write)
	}, later), redisguard.ErrStale)
	wantValue(t, rdb, "k", "")
}

func TestALostReplyDoesNotWriteTwice(t *testing.T) {
	t.Parallel()
	proxy := rig.NewProxy(t, redisrig.Start(t).Addr)
	rdb := connect(t, proxy.Addr)

	lost := proxy.LoseReply("redis.call")
	fence := stamp(t, rdb, "n", 1)
	<-lost

	proxy.LoseReply("exec")
	err := redisguard.Commit(t.Context(), rdb, func(write redis.Pipeliner) error { return write.Incr(t.Context(), "n").Err() }, fence)
	if err == nil || errors.Is(err, redisguard.ErrStale) || errors.Is(err, redisguard.ErrConflict) {
		t.Errorf("got %v, want the network's error", err)
	}
	wantValue(t, rdb, "n", "1")
}

func TestAReconnectionDoesNotShedTheWatch(t *testing.T) {
	t.Parallel()
	proxy := rig.NewProxy(t, redisrig.Start(t).Addr)
	rdb := connect(t, proxy.Addr)
	err := redisguard.Commit(t.Context(), rdb, func(write redis.Pipeliner) error {
		stamp(t, rdb, "n", 2)
		proxy.DropConnections()
		return set(t, "n", "stale")(write)
	}, stamp(t, rdb, "n", 1))
	if err == nil {
		t.Error("G7: a stale holder committed")
	}
	wantValue(t, rdb, "n", "")
}

func TestBadInputIsRefusedBeforeAnyIO(t *testing.T) {
	ctx := t.Context()
	for _, token := range []int64{0, -1} {
		fence, err := redisguard.Stamp(ctx, nil, "k", token)
		wantErr(t, err, dibs.ErrInvalid)
		wantErr(t, redisguard.Commit(ctx, nil, nil, fence), dibs.ErrInvalid)
	}
	wantErr(t, redisguard.Commit(ctx, nil, nil), dibs.ErrInvalid)
	wantErr(t, redisguard.Update(ctx, nil, nil, nil), dibs.ErrInvalid)
	wantErr(t, redisguard.Update(ctx, nil, []string{"k"}, nil, redisguard.WithAttempts(0)), dibs.ErrInvalid)
}

// The examples need a server, so go test does not run them by itself.
func TestTheExamplesEachSellOne(t *testing.T) {
	server := redisrig.Start(t)
	t.Setenv("REDIS_ADDR", server.Addr)
	rdb := connect(t, server.Addr)
	rdb.Set(t.Context(), "stock:42", 10, 0)
	Example()
	ExampleUpdate()
	wantValue(t, rdb, "stock:42", "8")
}
