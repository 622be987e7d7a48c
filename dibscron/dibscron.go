// Package dibscron runs each tick of a job of github.com/robfig/cron/v3 on one host, when
// several hosts have the same schedule. Use [Add], or [Wrap] for a [cron.Job] that you
// schedule yourself.
package dibscron

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/schedule"
)

// Add schedules fn as [cron.Cron.AddFunc] would, and runs each tick through
// [dibs.Client.OnceAt] under key. Each job needs a key of its own, and each host the same
// spec and zone. "@every" counts from the Unix epoch here, so that the hosts agree on its ticks.
//
// The other hosts wait for the one that runs a tick, and the next tries if fn fails there or
// the host dies. A tick also waits for the run before it, unless [dibs.WithWait] limits that.
// fn's context ends when its lock is lost or the client is closed.
//
// Errors of fn and of the store, and ticks that are dropped, go to [slog.Default].
func Add(c *cron.Cron, locks *dibs.Client, key, spec string, fn func(ctx context.Context) error, opts ...dibs.Option) (cron.EntryID, error) {
	if c == nil || locks == nil || fn == nil {
		return 0, driver.Invalidf("the scheduler, the client or the function is nil")
	}
	if err := driver.CheckName("key", key); err != nil {
		return 0, err
	}
	ticks, err := parse(c, spec)
	if err != nil {
		return 0, err
	}
	return c.Schedule(ticks, &job{ticks: ticks, zone: c.Location(), locks: locks, key: key, fn: fn, opts: slices.Clone(opts)}), nil
}

type job struct {
	ticks cron.Schedule
	zone  *time.Location
	locks *dibs.Client
	key   string
	fn    func(context.Context) error
	opts  []dibs.Option

	previous atomic.Int64 // the tick of the last Run, in Unix nanoseconds
}

var errSameTick = errors.New("two runs of the job on this host fall on one tick: one was started by hand, or held up until the next tick")

func (j *job) Run() {
	now := time.Now().In(j.zone)
	tick := tickAt(j.ticks, now)
	repeated := j.previous.Swap(tick.Start.UnixNano()) == tick.Start.UnixNano()
	dropped := func(why error) {
		slog.Error("dibs: a tick was skipped", "key", j.key, "tick", tick.Start, "error", why)
	}
	opts := append([]dibs.Option{dibs.Option(core.WithNextTick(tick.End)), dibs.Option(core.WithDropped(dropped))}, j.opts...)
	switch ran, err := j.locks.OnceAt(context.Background(), j.key, tick.Start, tick.Keep(now), j.fn, opts...); {
	case ran && err != nil:
		slog.Error("dibs: a scheduled job failed", "key", j.key, "tick", tick.Start, "error", err)
	case ran:
	case err != nil && !errors.Is(err, dibs.ErrBusy):
		dropped(err)
	case repeated:
		dropped(errSameTick)
	}
}

// tickAt returns the tick that a job which starts now was started for, and the next.
func tickAt(ticks cron.Schedule, now time.Time) schedule.Period {
	tick := latest(ticks, now)
	if !tick.End.IsZero() && tick.End.Sub(now) <= schedule.Early(tick.End.Sub(tick.Start)) {
		return schedule.Period{Start: tick.End, End: ticks.Next(tick.End)}
	}
	return tick
}

// latest returns the last tick up to now, and the next. It searches from ever earlier times, since a
// cron.Schedule can only tell what comes next.
func latest(ticks cron.Schedule, now time.Time) schedule.Period {
	const furthest = 20 * 365 * 24 * time.Hour
	tick := schedule.Period{End: ticks.Next(now)}
	for back := time.Second; tick.Start.IsZero() && back < furthest; back *= 2 {
		for next := ticks.Next(now.Add(-back)); next.After(tick.Start) && !next.After(now); next = ticks.Next(next) {
			tick.Start = next
		}
	}
	return tick
}
