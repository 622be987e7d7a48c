// Package fleet has the recipes by which many processes share work: priorities, weights, shards,
// owners and superseding. They are made of plain locks, labels, records and Inspect, so no backend knows of them.
//
// Each coordinates its callers on helper locks, which users' code does not see. Those only
// order and balance. Exclusion always rests on the user's own lock, which callers that know
// nothing of a recipe take as usual. docs/formats.md has the helpers' names and labels.
package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// ErrPreempted is documented in package dibs.
var ErrPreempted = errors.New("dibs: another caller is to have the lock")

// helperTimeout bounds the wait for a helper lock that is held only briefly. It outlasts the holder's crash, and a recovery.
const helperTimeout = time.Minute

// helperTerms are those of a helper lock, for a caller with the terms user. Its TTL is short
// enough that a crashed caller's helper locks expire before its other claims do. So the others
// stop counting on it before its locks come free.
func helperTerms(user core.Terms, mode driver.Mode, label string) core.Terms {
	ttl := max(min(user.TTL, driver.MaxPlaceTTL)/2, min(user.TTL, time.Second))
	return core.Terms{Mode: mode, TTL: ttl.Truncate(time.Millisecond), Label: label, PID: user.PID, Renewed: true}
}

// endOnLoss calls end if the lease ends otherwise than by its release.
func endOnLoss(lease *core.Lease, end context.CancelCauseFunc) {
	held := lease.Context()
	context.AfterFunc(held, func() {
		if cause := context.Cause(held); !errors.Is(cause, context.Canceled) {
			end(cause)
		}
	})
}

// awaitStatus polls a lock until its status satisfies the condition. It returns false if ctx ends first.
func awaitStatus(ctx context.Context, e *core.Engine, name string, condition func(driver.Status) bool) bool {
	for ctx.Err() == nil {
		for status, err := range e.Poll(ctx, name) {
			if errors.Is(err, core.ErrClosed) {
				return false
			} else if err == nil && condition(status) {
				return true
			}
		}
		background.Sleep(ctx, time.Second) // after a refusal, which an operator may mend
	}
	return false
}

// cancelOn returns a context that ends with cause once await returns true. stop ends it, and
// waits for await. It reports whether cause was the first to do so.
func cancelOn(ctx context.Context, cause error, await func(context.Context) bool) (_ context.Context, stop func() bool) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan bool, 1)
	go func() {
		happened := await(ctx)
		if happened {
			cancel(cause)
		}
		done <- happened
	}()
	return ctx, func() bool {
		cancel(nil)
		return <-done && errors.Is(context.Cause(ctx), cause)
	}
}
