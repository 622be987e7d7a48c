package dibs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/schedule"
)

// OnceAt runs a scheduled job once for each tick, however many hosts call it, and
// reports whether this call ran fn. The caller names the tick, which is the time that
// the run was scheduled for, so it does not matter how early or late a host is.
//
// fn runs unless that tick or a later one has succeeded. Runs never overlap: a caller
// waits for one in progress. An error from fn is no success, so the next caller tries
// again, as it does after a crash or a lost lock.
//
// A success is remembered for keep, from the end of its run. Make that longer than any
// host can be late: from 1 ms to 100 years. A key can move between OnceAt and
// [Client.OncePer], but cannot also serve [Client.Once].
func (c *Client) OnceAt(ctx context.Context, key string, tick time.Time, keep time.Duration, fn func(ctx context.Context) error, opts ...Option) (ran bool, err error) {
	s, err := c.settingsForKey(key, fn != nil, opts)
	if err != nil {
		return false, err
	}
	if year := tick.UTC().Year(); year < 1970 || year > 9999 {
		return false, driver.Invalidf("the tick is %v, and must be in the years 1970 to 9999", tick)
	}
	if err := checkKeep(keep); err != nil {
		return false, err
	}
	var last time.Time
	err = c.unlessDone(ctx, key, s, func(record []byte) (_ bool, err error) {
		last, err = lastSuccess(key, record)
		return err == nil && !last.Before(tick), err
	}, func(ctx context.Context, lease *core.Lease) error {
		ran = true
		run := schedule.Run{Tick: tick, Next: s.NextTick, Mark: tick}
		return c.runTick(ctx, key, lease, run, last, func() time.Duration { return keep }, fn)
	})
	switch {
	case ran || s.Dropped == nil:
	case err == nil && last.After(tick):
		s.Dropped(fmt.Errorf("the later tick of %s has succeeded, and this one may have run nowhere", last.Format(time.RFC3339)))
	case errors.Is(err, ErrBusy):
		if why := c.overrun(ctx, key, tick); why != nil {
			s.Dropped(why)
		}
	}
	return ran, err
}

// runTick calls fn under the key's lease, and records its success. last is the one before.
func (c *Client) runTick(ctx context.Context, key string, lease *core.Lease, run schedule.Run, last time.Time, keep func() time.Duration, fn func(context.Context) error) error {
	exit := schedule.Exit{Status: statusPanicked, Reason: "it panicked"}
	noteEnd := c.noteStart(key, lease, run, last, keep())
	var ended time.Time
	defer func() { noteEnd(cmp.Or(ended, time.Now()), exit) }()

	err := fn(ctx)
	ended = time.Now()
	if err != nil {
		exit = exitOf(ctx, err)
		return err
	}
	record := run.Mark.UTC().AppendFormat([]byte{recordPeriod}, schedule.MarkLayout)
	if err := lease.Record(ctx, record, keep(), true); err != nil {
		exit = schedule.Exit{Reason: "it succeeded, but that could not be recorded"}
		return fmt.Errorf("the work did run, but that was not recorded: %w", err)
	}
	exit = schedule.Exit{}
	return nil
}

func lastSuccess(key string, record []byte) (time.Time, error) {
	switch record[0] {
	case recordValue, recordTooLarge:
		return time.Time{}, driver.Invalidf("the key %q is in use by Once: choose another, or Forget it", key)
	case recordPeriod:
		mark, err := time.Parse(time.RFC3339Nano, string(record[1:]))
		if err != nil {
			return mark, driver.Invalidf("the record for key %q is damaged, and has to be forgotten: %w", key, err)
		}
		return mark, nil
	}
	_, err := resultOf(key, record)
	return time.Time{}, err
}
