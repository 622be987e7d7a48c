package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/logged"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

// group is the members of one group, each with a client of its own.
type group struct {
	fixture
	shardboard.Board
	links  map[string]*link
	leaves map[string]func() error
}

func inGroup(t *testing.T, test func(g *group)) {
	t.Helper()
	inBubble(t, func(f fixture) {
		g := &group{fixture: f, links: map[string]*link{}, leaves: map[string]func() error{}}
		test(g)
		f.want(g.Overlap(), nil)
	})
}

func (g *group) join(shards []string, members ...string) {
	for _, member := range members {
		var w witness
		c, link := g.client(w.options()[0])
		link.delay(time.Millisecond, time.Millisecond)
		leave := g.Join(c, member, shards)
		g.links[member], g.leaves[member] = link, leave
		g.Cleanup(func() { g.want(leave(), context.Canceled) })
	}
}

func (g *group) leave(member string) {
	g.want(g.leaves[member](), context.Canceled)
	delete(g.leaves, member)
}

// cut makes a member silent and deaf, which is how a crash or a freeze looks to the others.
func (g *group) cut(member string, cut bool) {
	g.links[member].down.Store(cut)
	g.links[member].deaf.Store(cut)
}

func (g *group) members() []string { return slices.Sorted(maps.Keys(g.leaves)) }

// wantEvenAfter returns how many shards have moved meanwhile.
func (g *group) wantEvenAfter(pause time.Duration, shards int, members ...string) (moves int) {
	g.Helper()
	before := g.Starts()
	time.Sleep(pause)
	g.want(g.Even(shards, members...), nil)
	return g.Starts() - before
}

func someMembers(n int) (members []string) {
	for i := range n {
		members = append(members, fmt.Sprint("m", i))
	}
	return members
}

func TestAJoinAndALeaveEachMoveOneShare(t *testing.T) {
	for _, size := range []struct{ shards, members int }{{32, 4}, {1000, 19}, {7, 2}, {3, 5}} {
		inGroup(t, func(g *group) {
			shards := shardboard.Shards(0, size.shards)
			g.join(shards, someMembers(size.members)...)
			g.wantEvenAfter(3*time.Second, size.shards, g.members()...)

			g.join(shards, "new")
			if moves, share := g.wantEvenAfter(2*time.Second, size.shards, g.members()...), size.shards/(size.members+1); moves != share {
				t.Errorf("%+v: the join has moved %d shards, want %d", size, moves, share)
			}
			leaver := g.Owners()["0"]
			share := len(slices.DeleteFunc(slices.Collect(maps.Values(g.Owners())), func(m string) bool { return m != leaver }))
			g.leave(leaver)
			if moves := g.wantEvenAfter(time.Second, size.shards, g.members()...); moves != share {
				t.Errorf("%+v: the leave has moved %d shards, want %d", size, moves, share)
			}
			if moves := g.wantEvenAfter(time.Minute, size.shards, g.members()...); moves != 0 {
				t.Errorf("%+v: %d shards have moved for no reason", size, moves)
			}
		})
	}
}

func TestASettledMembersCallsDoNotGrowWithItsShards(t *testing.T) {
	for _, shards := range []int{3, 1500} {
		inGroup(t, func(g *group) {
			g.join(shardboard.Shards(0, shards), "a", "b", "c")
			g.wantEvenAfter(5*time.Second, shards, "a", "b", "c")
			l := g.links["b"]
			calls := func() int64 {
				return l.acquires.Load() + l.releases.Load() + l.renewCalls.Load() + l.inspections.Load()
			}
			before := calls()
			time.Sleep(30 * time.Second)
			if n := calls() - before; n > 30*4 {
				t.Errorf("with %d shards, a member makes %d calls in 30 s", shards, n)
			}
		})
	}
}

func TestAShardMovesOnlyAfterItsWorkHasReturned(t *testing.T) {
	inGroup(t, func(g *group) {
		c, _ := g.client()
		ctx, cancel := context.WithCancel(bg)
		causes := make(chan error, 2)
		done := start(func() error {
			return c.Spread(ctx, shardboard.Group, shardboard.Shards(0, 2), func(ctx context.Context, _ string) error {
				<-ctx.Done()
				time.Sleep(time.Minute) // four TTLs
				causes <- context.Cause(ctx)
				return ctx.Err()
			})
		})
		time.Sleep(time.Second)
		g.join(shardboard.Shards(0, 2), "b")
		time.Sleep(time.Minute)
		if g.Starts() != 0 {
			t.Fatal("a shard has moved under its work")
		}
		g.want(<-causes, dibs.ErrPreempted)
		g.wantEvenAfter(100*time.Millisecond, 1, "b")

		cancel()
		g.want(<-done, context.Canceled)
		g.want(<-causes, context.Canceled)
		g.wantEvenAfter(100*time.Millisecond, 2, "b")
	})
}

func TestACrashedMembersShardsAreTakenAsTheyExpire(t *testing.T) {
	inGroup(t, func(g *group) {
		g.join(shardboard.Shards(0, 30), "a", "b", "c")
		g.wantEvenAfter(3*time.Second, 30, "a", "b", "c")
		g.cut("c", true)
		if moves := g.wantEvenAfter(ttl, 30, "a", "b"); moves != 10 {
			t.Errorf("the crash has moved %d shards", moves)
		}
		g.cut("c", false)
		if moves := g.wantEvenAfter(3*time.Second, 30, "a", "b", "c"); moves != 10 {
			t.Errorf("the return has moved %d shards", moves)
		}
	})
}

func TestAnOutageThatCostsOnlyTheMembershipMovesNothing(t *testing.T) {
	inGroup(t, func(g *group) {
		g.join(shardboard.Shards(0, 6), "a", "b")
		g.wantEvenAfter(3*time.Second, 6, "a", "b")
		g.cut("b", true)
		time.Sleep(ttl/2 + time.Second)
		g.cut("b", false)
		if moves := g.wantEvenAfter(time.Minute, 6, "a", "b"); moves != 0 || g.Starts() > 9 {
			t.Errorf("work has begun %d times", g.Starts())
		}
		g.join(shardboard.Shards(0, 6), "c")
		g.wantEvenAfter(2*time.Second, 6, "a", "b", "c")
	})
}

func TestShardsDoNotWaitForHeirsThatAreFrozen(t *testing.T) {
	inGroup(t, func(g *group) {
		g.join(shardboard.Shards(0, 50), someMembers(5)...)
		g.wantEvenAfter(3*time.Second, 50, g.members()...)
		before := g.Owners()
		for _, frozen := range []string{"m1", "m2", "m3"} {
			g.cut(frozen, true)
		}
		g.leave("m0")
		time.Sleep(2 * time.Second)
		for shard, owner := range before {
			if now := g.Owners()[shard]; owner == "m0" && now != "m4" {
				t.Errorf("shard %s has the owner %q", shard, now)
			}
		}
	})
}

func TestAJoinerThatCrashesAtAnyMomentCostsNoShard(t *testing.T) {
	for after := time.Duration(0); after < 700*time.Millisecond; after += 1 + after/3 + 2*time.Millisecond {
		inGroup(t, func(g *group) {
			g.join(shardboard.Shards(0, 12), "a", "b")
			g.wantEvenAfter(3*time.Second, 12, "a", "b")
			g.join(shardboard.Shards(0, 12), "c")
			time.Sleep(after)
			g.cut("c", true)
			g.wantEvenAfter(ttl+time.Second, 12, "a", "b")
		})
	}
}

func TestMembersWhoseListsDifferShareWhatTheyList(t *testing.T) {
	inGroup(t, func(g *group) {
		old, next := shardboard.Shards(0, 36), shardboard.Shards(4, 44)
		slices.Reverse(next)
		g.join(old, "old0", "old1", "old2")
		g.wantEvenAfter(3*time.Second, 36, g.members()...)
		for i := range 3 {
			g.join(next, fmt.Sprint("new", i))
			g.wantEvenAfter(4*time.Second, 44, g.members()...)
			if moves := g.wantEvenAfter(time.Minute, 44, g.members()...); moves != 0 {
				t.Errorf("%d shards have moved for no reason", moves)
			}
			for shard, owner := range g.Owners() {
				if lists := map[string][]string{"old": old, "new": next}; !slices.Contains(lists[owner[:3]], shard) {
					t.Errorf("%s works on shard %s", owner, shard)
				}
			}
			g.leave(fmt.Sprint("old", i))
			time.Sleep(time.Second)
			if owned := len(g.Owners()); owned != 44 && (i < 2 || owned != 40) {
				t.Errorf("%d shards have an owner", owned)
			}
		}
		g.wantEvenAfter(3*time.Second, 40, g.members()...)
	})
}

func TestAShardThatAnotherProgramHoldsIsTakenWhenItIsFree(t *testing.T) {
	inGroup(t, func(g *group) {
		other, _ := g.client()
		lease := g.acquire(other, "g/3")
		g.join(shardboard.Shards(0, 6), "a", "b")
		g.wantEvenAfter(time.Minute, 5, "a", "b")
		g.release(lease)
		g.wantEvenAfter(100*time.Millisecond, 6, "a", "b")

		_, err := other.Break(bg, "g/3", g.status(other, "g/3").Holders[0].ID)
		g.want(err, nil)
		if moves := g.wantEvenAfter(ttl/3+time.Second, 6, "a", "b"); moves != 1 {
			t.Errorf("the work on %d shards has begun again after a break", moves)
		}
	})
}

func TestSpreadWaitsThroughAnOutageAtItsStart(t *testing.T) {
	inGroup(t, func(g *group) {
		var w witness
		c, link := g.client(w.options()...)
		link.down.Store(true)
		leave := g.Join(c, "a", shardboard.Shards(0, 2))
		defer func() { g.want(leave(), context.Canceled) }()
		time.Sleep(time.Minute)
		link.down.Store(false)
		g.wantEvenAfter(time.Second, 2, "a")
		if _, log := w.heard(); strings.Count(log, "cannot reach a group") != 1 {
			t.Errorf("the log is %q", log)
		}
	})
}

func TestWorkThatEndsByItselfIsLoggedAndRunAgain(t *testing.T) {
	log := logged.Default(t)
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		ctx, cancel := context.WithTimeout(bg, 3500*time.Millisecond)
		defer cancel()
		var runs atomic.Int64
		f.want(c.Spread(ctx, "g", []string{"a"}, func(context.Context, string) error {
			runs.Add(1)
			return errors.New("no such topic")
		}), context.DeadlineExceeded)
		if lines := log.Lines(`group=g shard=a error="no such topic"`); runs.Load() != 4 || lines != 4 {
			t.Errorf("it ran %d times, and the log is %q", runs.Load(), log)
		}
	})
}

func TestSpreadEndsWhenItsClientIsClosed(t *testing.T) {
	inGroup(t, func(g *group) {
		c, _ := g.client(dibs.WithLimit(3), dibs.WithWeight(2), dibs.WithPriority(1), dibs.WithWait(0), dibs.WithoutRenewal())
		leave := g.Join(c, "a", shardboard.Shards(0, 4))
		g.wantEvenAfter(time.Minute, 4, "a")
		began := time.Now()
		g.want(c.Close(), nil)
		synctest.Wait()
		g.want(leave(), dibs.ErrClosed)
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("closing took %v", took)
		}
	})
}

func TestAGroupMayHaveTheMostShards(t *testing.T) {
	inGroup(t, func(g *group) {
		g.join(shardboard.Shards(0, 16_384), "a")
		g.wantEvenAfter(2*time.Second, 16_384, "a")
	})
}

func TestBadShardsAndWeightsAreRefusedByName(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		idle := func(context.Context, string) error { return nil }
		spread := func(group string, shards []string, opts ...dibs.Option) error {
			return c.Spread(bg, group, shards, idle, opts...)
		}
		one := []string{"a"}
		for cause, err := range map[string]error{
			"group is empty":                 spread("", one),
			"there are 0 shards":             spread("g", nil),
			"shard at index 1 is empty":      spread("g", []string{"a", ""}),
			`shard "a" is given twice`:       spread("g", []string{"a", "b", "a"}),
			"16385 shards, and a group must": spread("g", shardboard.Shards(0, 16_385)),
			`shard "a\n" has a control`:      spread("g", []string{"a\n"}),
			"GROUP/SHARD has 513 bytes":      spread(strings.Repeat("g", 511), one),
			"function is nil":                c.Spread(bg, "g", one, nil),
			"cannot be shared":               spread("g", one, dibs.WithShared()),
			"takes no priority":              spread("g", one, dibs.WithPriority(1)),
			"takes no wait":                  spread("g", one, dibs.WithWait(time.Second)),
			"no longest hold":                spread("g", one, dibs.WithMaxHold(time.Hour)),
			"without renewal":                spread("g", one, dibs.WithoutRenewal()),
			"2, and there is no limit":       c.Do(bg, "n", nothing, dibs.WithWeight(2)),
			"1, and there is no limit":       c.Do(bg, "n", nothing, dibs.WithWeight(1), dibs.WithShared()),
			"5, which is above the limit":    c.Do(bg, "n", nothing, dibs.WithWeight(5), dibs.WithLimit(4)),
			"weight is 0":                    c.Do(bg, "n", nothing, dibs.WithLimit(4), dibs.WithWeight(0)),
			"from 1 to 1000":                 c.Do(bg, "n", nothing, dibs.WithLimit(5000), dibs.WithWeight(1001)),
			"a pool takes no weight":         c.DoAny(bg, []string{"a", "b"}, idle, dibs.WithLimit(4), dibs.WithWeight(2)),
		} {
			if !errors.Is(err, dibs.ErrInvalid) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want an ErrInvalid with %q", err, cause)
			}
		}
		if n := link.acquires.Load() + link.inspections.Load(); n > 0 {
			t.Errorf("the store was asked %d times", n)
		}
	})
}
