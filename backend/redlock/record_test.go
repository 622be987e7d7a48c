package redlock_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func (s *set) wantOnce(locks *dibs.Client, offered, want string) {
	s.Helper()
	result, err := locks.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return []byte(offered), nil })
	s.must(err)
	if string(result.Value) != want || result.Replayed != (want != offered) {
		s.Fatalf("Once gave %q (replayed: %v), want %q", result.Value, result.Replayed, want)
	}
}

func (s *set) companion(kind, name string) string {
	node, err := redisnode.New(s.admins[0], s.prefix)
	s.must(err)
	return node.Companion(node.Slot(name), kind, name)
}

// leaveResult stores what a runner that crashed while recording would leave.
func (s *set) leaveResult(ballot, value string, nodes ...int) {
	for _, node := range nodes {
		stored := "dibs1 " + strings.Repeat(ballot, 32) + " " + ballot + " 1 \x01" + value
		s.must(s.admins[node].Set(ctx, s.companion("result", driver.OnceName("k")), stored, time.Hour).Err())
	}
}

func TestOnce_EveryMajorityGivesTheSameResult(t *testing.T) {
	t.Parallel()
	servers := startSet(t, 5)
	for name, c := range map[string]struct {
		leave func(*set)
		want  string // by a first caller that reaches the nodes 2, 3 and 4
	}{
		"nothing is recorded":             {func(*set) {}, "first"},
		"a bare majority has it":          {func(s *set) { s.leaveResult("1", "old", 0, 1, 2) }, "old"},
		"a partial record is seen":        {func(s *set) { s.leaveResult("1", "old", 2) }, "old"},
		"a partial record is out of view": {func(s *set) { s.leaveResult("1", "old", 0, 1) }, "first"},
		"two partial records are seen": {func(s *set) {
			s.leaveResult("1", "old", 0, 2)
			s.leaveResult("2", "later", 3)
		}, "later"},
	} {
		t.Run(name, func(t *testing.T) {
			s := servers.fresh(t)
			s.found()
			c.leave(s)
			s.wantOnce(s.client(2, 3, 4), "first", c.want)
			for _, nodes := range [][]int{{0, 1, 2}, {0, 1, 4}, {0, 1, 3}, {0, 1, 2, 3, 4}} {
				s.wantOnce(s.client(nodes...), "another", c.want)
			}
		})
	}
}

func TestOnce_APartialRecordIsShownToNobodyEvenAfterARefill(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	s.found()
	s.leaveResult("1", "old", 0, 1)
	s.servers[2].Restart()
	s.awaitVoting(2)
	d, _ := s.driver(s.addrs()...)
	if record, err := d.Recall(ctx, driver.OnceName("k")); record.Value != nil || err != nil {
		t.Fatalf("got %q, %v", record.Value, err)
	}
}

// The first runner's lock has expired on the nodes 0, 1 and 2. There a second one
// got its promises, wrote to node 1 alone, and left. The refill of node 0 gives the
// first a majority again.
func TestOnce_ARefilledNodeKeepsThePromiseThatItForgot(t *testing.T) {
	t.Parallel()
	s := startSet(t, 5)
	s.must(s.found().Close())
	name, addrs := driver.OnceName("k"), s.addrs()
	addrs[1] = rig.Addr(rig.FreePort(t))
	first, listener := s.driver(addrs...)
	req := listener.request(name)
	reply, err := first.Acquire(ctx, req)
	s.must(err)
	s.awaitOn(name, 0, 2, 3, 4)
	ballot := strconv.FormatInt(reply.Token+1, 10)
	s.must(s.admins[2].Del(ctx, s.prefix+name).Err())
	s.must(s.admins[2].Set(ctx, s.companion("promise", name), "dibs1 "+ballot, time.Hour).Err())
	s.must(s.admins[1].Set(ctx, s.companion("result", name), "dibs1 "+strings.Repeat("a", 32)+" "+ballot+" 1 \x01second", time.Hour).Err())
	s.must(s.admins[0].FlushAll(ctx).Err())
	s.client(0, 2, 3, 4)
	s.awaitVoting(0)

	if recorded, _ := first.Record(ctx, req, []byte("\x01first"), time.Hour); recorded {
		t.Error("the first result was recorded, and the second can replace it")
	}
	_, err = first.Release(ctx, req)
	s.must(err)
	s.wantOnce(s.client(1, 2, 3), "third", "second")
}

func TestOnce_AClaimRecordsOnlyOneValue(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	d, listener := s.driver(s.addrs()...)
	req := listener.request(driver.OnceName("k"))
	_, err := d.Acquire(ctx, req)
	s.must(err)
	for _, value := range []string{"first", "second", "first"} {
		if recorded, err := d.Record(ctx, req, []byte(value), time.Hour); err != nil || recorded != (value == "first") {
			t.Fatalf("recording %q gave %v, %v", value, recorded, err)
		}
	}
}

func TestOncePer_AHolderAdoptsALaterRecordThatIsPartlyWritten(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	locks, key := s.found(), s.companion("result", driver.OnceName("k"))
	for node, run := range []struct {
		ballot string
		began  time.Time
	}{{"2", time.Now().Add(time.Hour)}, {"1", time.Unix(0, 0)}, {"1", time.Unix(0, 0)}} {
		stored := "dibs1 " + strings.Repeat(run.ballot, 32) + " " + run.ballot + " 1 \x03" + run.began.UTC().Format(time.RFC3339)
		s.must(s.admins[node].Set(ctx, key, stored, time.Hour).Err())
	}
	// The earlier holder's lock has not yet expired on one node, where its write may still arrive.
	s.must(s.admins[1].Set(ctx, s.prefix+driver.OnceName("k"), "taken", time.Hour).Err())
	if ran, err := locks.OncePer(ctx, "k", time.Hour, func(context.Context, time.Time) error { return nil }); ran || err != nil {
		t.Fatalf("OncePer gave %v, %v", ran, err)
	}
}

func TestRecord_AClaimThatHoldsOnlyAMinorityReplacesNothing(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	s.leaveResult("1", "b", 0, 1, 2)
	d, listener := s.driver(s.addrs()...)
	req := listener.request(driver.OnceName("k"))
	_, err := d.Acquire(ctx, req)
	s.must(err)
	s.awaitOn(req.Name, 0, 1, 2)
	for _, admin := range s.admins[:2] {
		s.must(admin.Del(ctx, s.prefix+req.Name).Err())
	}
	req.Replaces = true
	if recorded, err := d.Record(ctx, req, []byte("\x01a"), time.Hour); recorded || err != nil {
		t.Fatalf("Record gave %v, %v", recorded, err)
	}
	_, err = d.Release(ctx, req)
	s.must(err)
	s.awaitOn(req.Name)
	if stored := s.admins[2].Get(ctx, s.companion("result", req.Name)).Val(); !strings.HasSuffix(stored, "\x01b") {
		t.Fatalf("the node that still had the lock has %q", stored)
	}
}

func TestOnce_NodesThatFillUpDuringTheWorkStillRecordIt(t *testing.T) {
	t.Parallel()
	s := startSet(t, 3)
	s.must(s.found().Close())
	d, listener := s.driver(s.addrs()...)
	req := listener.request(driver.OnceName("k"))
	_, err := d.Acquire(ctx, req)
	s.must(err)
	s.awaitOn(req.Name, 0, 1, 2)
	for _, admin := range s.admins {
		s.must(admin.ConfigSet(ctx, "maxmemory", "1").Err())
	}
	if recorded, err := d.Record(ctx, req, []byte("done"), time.Hour); !recorded || err != nil {
		t.Fatalf("Record gave %v, %v", recorded, err)
	}
}
