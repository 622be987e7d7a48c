package drivertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

// crash stops a client's calls and signals. To the store that is a crash, a freeze and a cut alike.
func (w *world) crash(c *client) (revive func()) {
	w.cutOff(c)
	return func() { c.tap.cut.Store(false) }
}

func (w *world) join(board *shardboard.Board, c *client, member string, shards []string) (leave func() error) {
	leave = board.Join(c.Client, member, shards, w.short())
	w.Cleanup(func() { _ = leave() })
	return leave
}

func (w *world) wantEven(board *shardboard.Board, shards int, members ...string) {
	w.Helper()
	rig.Eventually(w, "the shards are even", func() error {
		w.must(board.Overlap())
		return board.Even(shards, members...)
	})
}

// enter starts an Acquire with a priority, and returns once it is in the lobby.
func (w *world) enter(c *client, priority int) <-chan attempt {
	w.Helper()
	label := driver.NewClientID()
	pending := w.start(w.ctx, c, "n", dibs.WithPriority(priority), dibs.WithLabel(label))
	w.until("the candidate is in the lobby", func() bool {
		lobby, err := c.tap.Driver.Inspect(w.ctx, fleet.Lobby("n"))
		w.must(err)
		for _, candidate := range fleet.Candidates(lobby) {
			if candidate.Owner.Label == label {
				return true
			}
		}
		return false
	})
	return pending
}

// These need shared locks.
var fleetChecks = checks{
	"Spread_SurvivesCrashesInTheMiddleOfARebalance": func(w *world) {
		board, shards, clients := &shardboard.Board{Linger: 100 * time.Millisecond}, shardboard.Shards(0, 6), w.clients(3, dibs.WithLogger(slog.New(slog.DiscardHandler)))
		w.join(board, clients[0], "a", shards)
		w.wantEven(board, 6, "a")

		w.join(board, clients[1], "b", shards)
		w.until("the joiner waits for a shard", func() bool { return clients[1].tap.claimsTurnedAway() > 0 })
		revive := w.crash(clients[1])
		w.join(board, clients[2], "c", shards)
		w.wantEven(board, 6, "a", "c")

		before := board.Starts()
		revive()
		w.until("the first shard has moved", func() bool { return board.Starts() > before })
		revive = w.crash(clients[0])
		w.wantEven(board, 6, "b", "c")
		revive()
		w.wantEven(board, 6, "a", "b", "c")
	},

	"Spread_FollowsADeployThatChangesTheShards": func(w *world) {
		board := &shardboard.Board{}
		leave := w.join(board, w.client(), "old", shardboard.Shards(0, 5))
		w.wantEven(board, 5, "old")
		next := shardboard.Shards(3, 6)
		w.join(board, w.client(), "a", next)
		w.wantEven(board, 6, "old", "a")
		w.wantErr(leave(), context.Canceled)
		for _, member := range []string{"b", "c", "d"} { // more members than shards
			w.join(board, w.client(), member, next)
		}
		w.wantEven(board, 3, "a", "b", "c", "d")
	},

	"Priority_TheHighestGoesFirstAndEqualsInOrder": func(w *world) {
		holder := w.acquire(w.client(), "n", dibs.WithPriority(5))
		plain := w.enqueue(w.ctx, w.client(), "n")
		first, second := w.enter(w.client(), 5), w.enter(w.client(), 5)
		urgent := w.enter(w.client(), 6)
		receive(w, holder.Wanted())
		w.must(holder.Release(w.ctx))
		order := []<-chan attempt{plain, urgent, first, second}
		if w.Unordered {
			go func() {
				if got := <-plain; got.err == nil {
					_ = got.lease.Release(w.ctx)
				}
			}()
			order = order[1:]
		}
		for _, pending := range order {
			w.must(w.granted(pending).Release(w.ctx))
		}
	},

	"Lead_GivesWayToAPreferredLeaderThatFlaps": func(w *world) {
		var leader atomic.Int64
		var preempted atomic.Bool
		stand := func(c *client, priority int64) {
			ctx, cancel := context.WithCancel(w.ctx)
			done := make(chan error, 1)
			w.Cleanup(func() { cancel(); <-done })
			go func() {
				done <- c.Lead(ctx, "n", func(ctx context.Context) error {
					leader.Store(priority)
					<-ctx.Done()
					preempted.Store(preempted.Load() || errors.Is(context.Cause(ctx), dibs.ErrPreempted))
					return nil
				}, dibs.WithPriority(int(priority)), w.short())
			}()
		}
		leads := func(priority int64) {
			w.until(fmt.Sprint("priority ", priority, " leads"), func() bool { return leader.Load() == priority })
		}
		standby, preferred := w.client(), w.client()
		stand(standby, 1)
		leads(1)
		stand(preferred, 2)
		leads(2)
		revive := w.crash(preferred)
		leads(1)
		revive()
		leads(2)
		if !preempted.Load() {
			w.Fatal("no term has ended with ErrPreempted")
		}
	},
}

var weightChecks = checks{
	"Weight_HeavyCallersNeitherDeadlockNorExceedTheLimit": func(w *world) {
		clients := w.clients(4, dibs.WithLimit(4))
		var used atomic.Int64
		w.together(8, func(i int) error {
			weight := []int{3, 1}[i/6]
			return clients[i%4].Do(w.ctx, "n", func(context.Context) error {
				defer used.Add(-int64(weight))
				if n := used.Add(int64(weight)); n > 4 {
					return fmt.Errorf("%d of 4 permits are in use", n)
				}
				time.Sleep(10 * time.Millisecond)
				return nil
			}, dibs.WithWeight(weight))
		})
	},

	"Weight_ACallerThatDiesWithAPartFreesIt": func(w *world) {
		c, dying := w.client(dibs.WithLimit(4)), w.client(dibs.WithLimit(4), w.short())
		holder := w.acquire(c, "n", dibs.WithWeight(2))
		w.wantBusy(dying, "n", dibs.WithWeight(3))
		w.start(w.ctx, dying, "n", dibs.WithWeight(3))
		w.until("it has two of its three", func() bool { return len(w.inspect(c, "n").Holders) == 4 })
		w.crash(dying)
		w.must(holder.Release(w.ctx))
		w.acquire(c, "n", dibs.WithWeight(4))
	},
}

var wantedChecks = checks{
	"Wanted_IsClosedOnceSomeoneWaits": func(w *world) {
		holder := w.acquire(w.client(), "n", dibs.WithLabel("backup"))
		events := make(chan dibs.Event, 1)
		pending := w.enqueue(w.ctx, w.client(dibs.WithObserver(func(_ context.Context, e dibs.Event) {
			if e.Kind == dibs.EventAcquired {
				events <- e
			}
		})), "n")
		receive(w, holder.Wanted())
		w.wantValid(holder)
		w.must(holder.Release(w.ctx))
		w.granted(pending)
		if e := receive(w, events); e.Holder == nil || e.Holder.Label != "backup" {
			w.Fatalf("the event names %+v as the holder", e.Holder)
		}
	},
}

var noFleetChecks = checks{
	"Spread_IsRefusedWithoutSharedLocks": func(w *world) {
		err := w.client().Spread(w.ctx, "g", []string{"a"}, func(context.Context, string) error { return nil })
		w.wantErr(err, errors.ErrUnsupported)
		w.acquire(w.client(), "n")
		_, err = w.client().Acquire(w.ctx, "n", dibs.WithPriority(1))
		w.wantErr(err, errors.ErrUnsupported)
	},
}
