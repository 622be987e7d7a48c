package dibs

import (
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

const (
	day = 24 * time.Hour

	recordedTime = "2006-01-02T15:04:05.000000000Z" // of one width, so that a later one sorts after
)

// OncePer runs a scheduled job once in each period, however many hosts call it, and
// reports whether this call ran fn. fn is given the start of the period. Runs never
// overlap: a caller waits for one in progress, and runs only if that failed or began
// before the caller's own period. So calls do not pile up behind a slow job.
//
// A run counts for the period in which it starts, by the runner's clock. An error
// from fn is not recorded, so the next caller tries again, as it does after a crash
// or a lost lock. A period that nobody calls in is not made up for.
//
// A period is from 1 s to 10 years. Periods are counted from the Unix epoch, so days
// begin at midnight UTC, unless [WithLocation] is given, and weeks on Thursday. Keys
// are those of [Client.Once], and one key cannot serve both.
func (c *Client) OncePer(ctx context.Context, key string, period time.Duration, fn func(ctx context.Context, start time.Time) error, opts ...Option) (ran bool, err error) {
	s, err := c.settingsForKey(key, fn != nil, opts)
	if err != nil {
		return false, err
	}
	if err := core.CheckPeriod(period); err != nil {
		return false, err
	}
	called := time.Now().Round(0)
	own, _ := periodAround(called, period, s.Zone)

	err = c.unlessDone(ctx, key, s, func(record []byte) (bool, error) {
		last, err := lastRun(key, record)
		return err == nil && !last.Before(own), err
	}, func(ctx context.Context, lease *core.Lease) error {
		began := time.Now().Round(0)
		if began.Before(called) { // the clock was set back, and the record must not follow it
			began = called
		}
		start, end := periodAround(began, period, s.Zone)
		ran = true
		if err := fn(ctx, start); err != nil {
			return err
		}
		record := began.UTC().AppendFormat([]byte{recordPeriod}, recordedTime)
		if err := lease.Record(ctx, record, max(time.Until(end), 0)+max(period, time.Hour), true); err != nil {
			return fmt.Errorf("the work did run, but that was not recorded: %w", err)
		}
		return nil
	})
	return ran, err
}

func lastRun(key string, record []byte) (time.Time, error) {
	switch record[0] {
	case recordValue, recordTooLarge:
		return time.Time{}, driver.Invalidf("the key %q is in use by Once: choose another, or Forget it", key)
	case recordPeriod:
		began, err := time.Parse(time.RFC3339Nano, string(record[1:]))
		if err != nil {
			return began, driver.Invalidf("the record for key %q is damaged, and has to be forgotten: %w", key, err)
		}
		return began, nil
	}
	_, err := resultOf(key, record)
	return time.Time{}, err
}

// periodAround returns the bounds of the period that t is in.
func periodAround(t time.Time, period time.Duration, zone *time.Location) (start, end time.Time) {
	if period%day != 0 {
		start = t.Add(-time.Duration(t.UnixNano()) % period).In(zone)
		return start, start.Add(period)
	}
	days := int64(period / day)
	first := dayNumber(t.In(zone)) / days * days
	return midnight(first, zone), midnight(first+days, zone)
}

const secondsInDay = int64(day / time.Second)

// dayNumber counts the days from 1970 to t's date, in t's zone.
func dayNumber(t time.Time) int64 {
	_, offset := t.Zone()
	return (t.Unix() + int64(offset)) / secondsInDay
}

// midnight returns the first instant of a day. time.Date would not do: in some
// zones summer time skips 00:00, or has it twice.
func midnight(number int64, zone *time.Location) time.Time {
	earliest := (number - 1) * secondsInDay
	at := func(seconds int) time.Time { return time.Unix(earliest+int64(seconds), 0).In(zone) }
	return at(sort.Search(int(2*secondsInDay), func(seconds int) bool { return dayNumber(at(seconds)) >= number }))
}
