package dibs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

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
)

var errTooLarge = driver.Invalidf("the work did run, but its result was over the limit of 512 KiB and was not kept")

// Result is the outcome of [Client.Once].
type Result struct {
	Value    []byte
	Replayed bool // an earlier call did the work
}

// Once runs fn unless a result is recorded under key, and records its result for
// keep, counted from the start of the run. Duplicates wait for a run in progress,
// however slow, and are given its result. Keys are apart from lock names, and
// follow the same rules. fn's context ends when ctx does or the run loses its lock.
//
// An error from fn is not recorded, so the next caller runs fn again, as it does
// after a crash or a lost lock. A success is recorded even if ctx has ended, and
// only if the run still holds its lock. If recording fails, the value comes back
// together with the error.
//
// A result may be up to 512 KiB. A larger one comes back with an [ErrInvalid]
// that says that the work did run, and duplicates get that error without a value.
func (c *Client) Once(ctx context.Context, key string, keep time.Duration, fn func(context.Context) ([]byte, error), opts ...Option) (Result, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return Result{}, err
	}
	if err := checkWork(fn != nil, "key", key); err != nil {
		return Result{}, err
	}
	if keep < time.Millisecond || keep > maxKeep {
		return Result{}, driver.Invalidf("the time to keep a result is %v, and must be from 1ms to 100 years", keep)
	}
	if s.mode != driver.Exclusive {
		return Result{}, driver.Invalidf("Once runs alone, so it cannot be shared or limited")
	}
	name := driver.OnceName(key)
	result, err := c.recall(ctx, name)
	if result.Replayed || err != nil {
		return result, err
	}

	var runErr error
	reached, err := c.hold(ctx, []string{name}, s, func(ctx context.Context) error {
		if result, runErr = c.recall(ctx, name); !result.Replayed && runErr == nil {
			result, runErr = c.runAndRecord(ctx, name, keep, fn)
		}
		return runErr
	})
	switch {
	case reached == notRun && errors.Is(err, ErrBusy):
		// The holder may be just another duplicate, reading the result.
		if result, recallErr := c.recall(ctx, name); result.Replayed {
			return result, recallErr
		}
	case reached != notRun && runErr == nil:
		return result, nil // the record is there, whatever became of the lock
	}
	return result, err
}

func (c *Client) recall(ctx context.Context, name string) (Result, error) {
	record, err := await(ctx, c, func(ctx context.Context) ([]byte, error) { return c.store.Recall(ctx, name) })
	switch {
	case err != nil || len(record) == 0:
		return Result{}, err
	case record[0] == recordValue:
		return Result{Value: record[1:], Replayed: true}, nil
	case record[0] == recordTooLarge:
		return Result{Replayed: true}, errTooLarge
	}
	return Result{}, driver.NewerFormat("the record for "+quoted(name), int(record[0]), recordTooLarge)
}

func (c *Client) runAndRecord(ctx context.Context, name string, keep time.Duration, fn func(context.Context) ([]byte, error)) (Result, error) {
	expiry := time.Now().Add(keep)
	value, err := fn(ctx)
	if err != nil {
		return Result{}, err
	}
	record := []byte{recordTooLarge}
	if len(value) <= maxResult {
		record = append([]byte{recordValue}, value...)
	}
	if err := c.record(FromContext(ctx, name), record, expiry); err != nil {
		return Result{Value: value}, fmt.Errorf("the work did run, but its result was not recorded: %w", err)
	}
	if record[0] == recordTooLarge {
		return Result{Value: value}, errTooLarge
	}
	return Result{Value: value}, nil
}

// record retries for as long as the lease is valid, up to one TTL: to give up
// means that the work runs again.
func (c *Client) record(lease *Lease, record []byte, expiry time.Time) error {
	c.mu.Lock()
	if c.closed && c.active == 0 {
		c.mu.Unlock()
		return ErrClosed
	}
	c.active++
	c.mu.Unlock()
	defer c.lockAndRetire()

	req := lease.grant.req
	giveUp := time.Now().Add(req.TTL)
	for failures := 0; ; failures++ {
		keep := max(time.Until(expiry), time.Millisecond)
		recorded, err := c.store.Record(context.Background(), req, record, keep)
		switch {
		case err == nil && recorded:
			return nil
		case err == nil:
			return lostError(req.Name, goneAtStore)
		case driver.Refused(err) || time.Now().After(giveUp) || lease.check() != nil:
			return driver.Classify(err)
		}
		time.Sleep(backoff(failures))
	}
}

// splitOnce returns the Once key behind a name, or else the name.
func splitOnce(name string) (key string, once bool) {
	return strings.CutPrefix(name, driver.OncePrefix)
}
