//go:build unix

package torture

import (
	"bytes"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// These tests show that the checker catches real mistakes. Each plays out the one interleaving that breaks a
// recipe of docs/broken-recipes.md on a real server, and wants exactly the violations that follow from it.

const (
	briefly = 300 * time.Millisecond // a TTL that is waited out
	long    = time.Hour
)

func TestCatchesSETNXThenEXPIRE(t *testing.T) {
	t.Parallel()
	s := newRecipeTest(t, redisrig.Start(t))
	twoSteps := func(c *recipeClient, between func() (survives bool)) bool {
		return c.got(c.redis.SetNX(t.Context(), recipeLock, c.id, 0)) && between() && c.got(c.redis.PExpire(t.Context(), recipeLock, briefly))
	}
	twoSteps(s.client("a"), func() bool { return false })

	b, since := s.client("b"), history.Now()
	if !within(5*briefly, func() bool { return twoSteps(b, func() bool { return true }) }) {
		s.history.Stalls = []history.Stall{{Worker: "b", Name: recipeLock, Since: since, Until: history.Now()}}
	}
	s.history.Residue = keysOn(s.server)()
	s.want(history.Stalled, history.Leftover)
}

func TestCatchesReleaseByDEL(t *testing.T) {
	t.Parallel()
	s := newRecipeTest(t, redisrig.Start(t))
	a := s.client("a").await(briefly)
	s.client("b").await(long) // a is paused past its TTL

	a.holding.Releasing()
	must(t, a.redis.Del(t.Context(), recipeLock).Err())
	s.client("c").await(long)
	s.want(history.Overlap)
}

func TestCatchesReleaseByGETThenDEL(t *testing.T) {
	t.Parallel()
	s := newRecipeTest(t, redisrig.Start(t))
	a := s.client("a")
	for mine := false; !mine; { // on a loaded machine the key may expire even before the GET
		a.await(briefly).holding.Releasing()
		mine = a.redis.Get(t.Context(), recipeLock).Val() == a.id
	}
	s.client("b").await(long) // a is paused between its two commands

	must(t, a.redis.Del(t.Context(), recipeLock).Err())
	s.client("c").await(long)
	s.want(history.Overlap)
}

func TestCatchesAnExpiryInTheValueUnderSkewedClocks(t *testing.T) {
	t.Parallel()
	s := newRecipeTest(t, redisrig.Start(t))
	take := func(c *recipeClient, skew time.Duration) {
		sent := time.Now()
		clock := sent.Add(skew)
		expiry := clock.Add(long).UnixMilli()
		past := func(reply *redis.StringCmd) bool {
			stored, err := reply.Int64()
			must(t, err)
			return stored < clock.UnixMilli()
		}
		if c.got(c.redis.SetNX(t.Context(), recipeLock, expiry, 0)) ||
			past(c.redis.Get(t.Context(), recipeLock)) && past(c.redis.GetSet(t.Context(), recipeLock, expiry)) { //nolint:staticcheck // the recipe is GETSET
			c.hold(sent.Add(long))
		}
	}
	take(s.client("a"), 0)
	take(s.client("b"), 0)
	s.want()
	take(s.client("c"), 2*long)
	s.want(history.Overlap)
}

func TestCatchesSlowWorkWithoutRenewal(t *testing.T) {
	t.Parallel()
	s := newRecipeTest(t, redisrig.Start(t))
	s.server.Must("SET", "stock", "0")
	increment := func(c *recipeClient, work func()) {
		asked := history.Now()
		value, err := c.redis.Get(t.Context(), "stock").Int64()
		must(t, err)
		work()
		must(t, c.redis.Set(t.Context(), "stock", value+1, 0).Err())
		c.record.Updated("stock", asked, value+1)
	}
	increment(s.client("a").await(briefly), func() {
		increment(s.client("b").await(long), func() {})
	})
	s.history.Counters = readCounters(t, s.server, "stock")
	s.want(history.LostUpdate)
}

func TestCatchesAFailoverBeforeReplication(t *testing.T) {
	t.Parallel()
	primary, replica := redisrig.Start(t), redisrig.Start(t)
	replica.Follow(primary)
	replica.CutReplication()
	s := newRecipeTest(t, primary)
	s.client("a").await(long)

	failover := history.Fault{Kind: "failover", Start: history.Now(), Loss: history.Unrecoverable}
	primary.Kill()
	replica.Must("REPLICAOF", "NO", "ONE")
	s.server, failover.End = replica, history.Now()
	s.client("b").await(long)
	s.want(history.Overlap, history.TokenOrder)

	// A lock that has no recovery is excused the overlap, but not a
	// token that was forgotten with the lock.
	s.history.Faults = []history.Fault{failover}
	s.want(history.TokenOrder)
}

// recipeLock is the only lock in a recipeTest.
const recipeLock = "dish"

type recipeTest struct {
	t       *testing.T
	server  *redisrig.Server
	history history.History
	logs    []*history.Log
}

func newRecipeTest(t *testing.T, server *redisrig.Server) *recipeTest {
	return &recipeTest{t: t, server: server}
}

func (s *recipeTest) want(kinds ...history.Kind) {
	s.t.Helper()
	for _, log := range s.logs {
		must(s.t, log.CatchUp())
	}
	var got []history.Kind
	for _, v := range s.history.Check(history.Work{}) {
		if v.VoidedBy == "" {
			got = append(got, v.Kind)
			s.t.Logf("\n%s", s.history.Timeline(v))
		}
	}
	if !slices.Equal(got, kinds) {
		s.t.Fatalf("the checker found %v, and should have found %v", got, kinds)
	}
}

// recipeClient is a client that follows a recipe.
type recipeClient struct {
	t       *testing.T
	id      string
	redis   *redis.Client
	record  *history.Recorder
	holding *history.Holding
}

func (s *recipeTest) client(name string) *recipeClient {
	log := new(bytes.Buffer)
	s.logs = append(s.logs, s.history.Follow(name, log))
	c := &recipeClient{t: s.t, id: rand.Text(), redis: redis.NewClient(&redis.Options{Addr: s.server.Addr, ReadTimeout: rig.Timeout}), record: history.NewRecorder(log)}
	s.t.Cleanup(func() { _ = c.redis.Close() })
	return c
}

func (c *recipeClient) got(reply *redis.BoolCmd) bool {
	must(c.t, reply.Err())
	return reply.Val()
}

// await is the sound way to acquire, SET NX PX, so that a recipe has only its own flaw.
func (c *recipeClient) await(ttl time.Duration) *recipeClient {
	var sent time.Time
	if !within(rig.Timeout, func() bool {
		sent = time.Now()
		return c.got(c.redis.SetNX(c.t.Context(), recipeLock, c.id, ttl))
	}) {
		c.t.Fatal("the lock never came free")
	}
	c.hold(sent.Add(ttl * 9 / 10))
	return c
}

// hold gives the recipe the usual token, from INCR.
func (c *recipeClient) hold(until time.Time) {
	token, err := c.redis.Incr(c.t.Context(), "token").Result()
	must(c.t, err)
	c.holding = c.record.Acquired(fixedLease{recipeLock, token, until}, history.Terms{Mode: dibs.Exclusive, TTL: long})
}

type fixedLease struct {
	name  string
	token int64
	until time.Time
}

func (l fixedLease) Name() string          { return l.name }
func (l fixedLease) Token() int64          { return l.token }
func (l fixedLease) ValidUntil() time.Time { return l.until }
