package dibs

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/schedule"
)

// OncePer runs a scheduled job once in each period, however many hosts call it, and
// reports whether this call ran fn. fn is given the start of the period. Runs never
// overlap: a caller waits for one in progress, and runs only if that failed or began
// before the caller's own period. So calls do not pile up behind a slow job.
//
// A run counts for the period in which it starts, by the runner's clock. But a call in
// the last tenth of a period, and at most its last 10 s, is an early tick of the next. An
// error from fn is no success, so the next caller tries again, as it does after a crash
// or a lost lock. A period that nobody calls in is not made up for.
//
// A period is from 1 s to 10 years. Periods are counted from the Unix epoch, so days
// begin at midnight UTC, unless [WithLocation] is given, and weeks on Thursday. For
// months, for uneven ticks, and for a tick that may be late into the next period, use
// [Client.OnceAt]. Keys are those of [Client.Once], and one key cannot serve both.
func (c *Client) OncePer(ctx context.Context, key string, period time.Duration, fn func(ctx context.Context, start time.Time) error, opts ...Option) (ran bool, err error) {
	s, err := c.settingsForKey(key, fn != nil, opts)
	if err != nil {
		return false, err
	}
	if err := c.checkPeriod(period, s.Zone); err != nil {
		return false, err
	}
	call := schedule.NewCall(time.Now().Round(0), period, s.Zone)
	if s.Dropped != nil {
		call = c.ticks.Note(key, call)
	}

	var last time.Time
	err = c.unlessDone(ctx, key, s, func(record []byte) (_ bool, err error) {
		last, err = lastSuccess(key, record)
		return err == nil && call.DoneBy(last), err
	}, func(ctx context.Context, lease *core.Lease) error {
		ran = true
		own, mark := call.Beginning(time.Now().Round(0))
		keep := func() time.Duration { return own.Keep(time.Now()) }
		run := schedule.Run{Tick: own.Start, Next: own.End, Mark: mark}
		return c.runTick(ctx, key, lease, run, last, keep, func(ctx context.Context) error { return fn(ctx, own.Start) })
	})
	if !ran && s.Dropped != nil {
		if why := c.whyDropped(ctx, key, call, last, err); why != nil {
			s.Dropped(why)
		}
	}
	return ran, err
}

// checkPeriod lets a client's default zone pass, which may be meant for its other jobs.
func (c *Client) checkPeriod(period time.Duration, zone *time.Location) error {
	if err := schedule.CheckLength(period); err != nil || zone == c.defaults.Zone {
		return err
	}
	return schedule.CheckZone(period, zone)
}

// whyDropped says why a scheduler's tick that was skipped with err may have run nowhere.
func (c *Client) whyDropped(ctx context.Context, key string, call schedule.Call, last time.Time, err error) error {
	switch {
	case err == nil:
		return c.ticks.WhyDropped(key, call, last)
	case !errors.Is(err, ErrBusy):
		return nil // the error speaks for itself
	}
	if why := c.ticks.WhyDropped(key, call, time.Time{}); why != nil {
		return why
	}
	return c.overrun(ctx, key, call.Start)
}
