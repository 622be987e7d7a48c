package dibs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

const (
	maxResult = driver.MaxRecord - 1
	maxKeep   = 100 * 365 * 24 * time.Hour
)

// The first byte of a record says what follows. The values are stored.
const (
	recordValue    = 1 // the result
	recordTooLarge = 2 // nothing: the work ran, and its result could not be kept
	recordPeriod   = 3 // the mark of the last success of OnceAt or OncePer, in RFC 3339
)

var errTooLarge = driver.Invalidf("the work did run, but its result was over the limit of 512 KiB and was not kept")

// Result is the outcome of [Client.Once].
type Result struct {
	Value    []byte // what the work returned
	Replayed bool   // an earlier call did the work

	// Remaining is how long the result is still kept. Only [Client.Recall] sets it.
	Remaining time.Duration
}

// Once runs fn unless a result is recorded under key, and records its result for
// keep, counted from the end of the run. Duplicates wait for a run in progress,
// however slow, and are given its result. Keys are apart from lock names, and
// follow the same rules. fn's context ends when ctx does or the run loses its lock,
// which is exclusive and renewed whatever the client's defaults.
//
// An error from fn is not recorded, so the next caller runs fn again, as it does
// after a crash or a lost lock. A success is recorded even if ctx has ended, and
// only if the run still holds its lock. A store that fails is tried again while the
// lock lasts: for one TTL, and then for as long as ctx does. If recording fails, the
// value comes back together with the error.
//
// A result may be up to 512 KiB. A larger one comes back with an [ErrInvalid]
// that says that the work did run, and duplicates get that error without a value.
func (c *Client) Once(ctx context.Context, key string, keep time.Duration, fn func(context.Context) ([]byte, error), opts ...Option) (Result, error) {
	s, err := c.settingsForKey(key, fn != nil, opts)
	if err != nil {
		return Result{}, err
	}
	if err := checkKeep(keep); err != nil {
		return Result{}, err
	}
	var result Result
	err = c.unlessDone(ctx, key, s, func(record []byte) (_ bool, err error) {
		if record[0] == recordPeriod {
			return false, driver.Invalidf("the key %q is in use by OncePer or OnceAt: choose another, or Forget it", key)
		}
		result, err = resultOf(key, record)
		return true, err
	}, func(ctx context.Context, lease *core.Lease) (err error) {
		result, err = runAndRecord(ctx, lease, keep, fn)
		return err
	})
	return result, err
}

// Recall returns the result that is recorded under key, if there is one, without
// running anything. For a scheduled key the value is a time in RFC 3339: the last tick of
// [Client.OnceAt] that succeeded, or when the last successful run of [Client.OncePer]
// began, to within 10 s. A result that was too large to keep is found, with
// the error that [Client.Once] gives.
func (c *Client) Recall(ctx context.Context, key string) (result Result, found bool, err error) {
	if err := cmp.Or(c.unusable, driver.CheckName("key", key)); err != nil {
		return Result{}, false, err
	}
	record, err := c.engine.Recall(ctx, driver.OnceName(key))
	if err != nil || len(record.Value) == 0 {
		return Result{}, false, err
	}
	result, err = resultOf(key, record.Value)
	result.Remaining = record.Remaining
	return result, true, err
}

// Forget removes what is recorded under key, so that its work can run again, and
// reports whether there was anything. A scheduled key's history goes too. A run in
// progress goes on, and is recorded.
// After [ErrUnavailable] it may have been removed. On Redlock it needs every node.
func (c *Client) Forget(ctx context.Context, key string) (bool, error) {
	if err := cmp.Or(c.unusable, driver.CheckName("key", key)); err != nil {
		return false, err
	}
	found, err := c.engine.Forget(ctx, driver.OnceName(key))
	if err != nil {
		return false, err
	}
	hadHistory, err := c.engine.Forget(ctx, historyName(key))
	return found || hadHistory, err
}

func checkKeep(keep time.Duration) error {
	if keep < time.Millisecond || keep > maxKeep {
		return driver.Invalidf("the time to keep a result is %v, and must be from 1ms to 100 years", keep)
	}
	return nil
}

func (c *Client) settingsForKey(key string, haveFunc bool, opts []Option) (core.Settings, error) {
	s, err := c.settingsFor(append([]Option{WithExclusive(), WithRenewal()}, opts...))
	if err == nil && s.Mode != driver.Exclusive {
		err = driver.Invalidf("Once runs alone, so it cannot be shared or limited")
	}
	return s, cmp.Or(err, checkWork(haveFunc, "key", key))
}

// unlessDone calls run under the key's lock, unless done says that the key's record
// makes that needless.
func (c *Client) unlessDone(ctx context.Context, key string, s core.Settings, done func(record []byte) (bool, error), run func(context.Context, *core.Lease) error) error {
	name := driver.OnceName(key)
	check := func(ctx context.Context) (bool, error) {
		record, err := c.engine.Recall(ctx, name)
		if err != nil || len(record.Value) == 0 {
			return false, err
		}
		return done(record.Value)
	}
	if needless, err := check(ctx); needless || err != nil {
		return err
	}

	var runErr error
	reached, err := c.engine.Hold(ctx, []string{name}, s, func(ctx context.Context) error {
		var needless bool
		needless, runErr = check(ctx)
		if !needless && runErr == nil {
			runErr = run(ctx, core.LeaseIn(ctx, name))
		}
		return runErr
	})
	switch {
	case reached == core.NotRun && errors.Is(err, ErrBusy):
		// The holder may be just another duplicate, reading the record.
		if needless, checkErr := check(ctx); needless {
			return checkErr
		}
	case reached != core.NotRun && runErr == nil:
		return nil // the record is there, whatever became of the lock
	}
	return err
}

func resultOf(key string, record []byte) (Result, error) {
	switch record[0] {
	case recordValue, recordPeriod:
		return Result{Value: record[1:], Replayed: true}, nil
	case recordTooLarge:
		return Result{Replayed: true}, errTooLarge
	}
	return Result{}, driver.NewerFormat(fmt.Sprintf("the record for key %q", key), int(record[0]), recordPeriod)
}

func runAndRecord(ctx context.Context, lease *core.Lease, keep time.Duration, fn func(context.Context) ([]byte, error)) (Result, error) {
	value, err := fn(ctx)
	if err != nil {
		return Result{}, err
	}
	record := []byte{recordTooLarge}
	if len(value) <= maxResult {
		record = append([]byte{recordValue}, value...)
	}
	if err := lease.Record(ctx, record, keep, false); err != nil {
		return Result{Value: value}, fmt.Errorf("the work did run, but its result was not recorded: %w", err)
	}
	if record[0] == recordTooLarge {
		return Result{Value: value}, errTooLarge
	}
	return Result{Value: value}, nil
}
