package dibs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// A call that fails quickly is tried again at once: the usual cause is a
	// connection that dropped, and the next try takes another.
	quickTries  = 3
	quickWindow = 500 * time.Millisecond

	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 500 * time.Millisecond
)

// persist runs a store call that begins at start, with its quick retries.
func persist(start time.Time, call func() error) error {
	for try := 1; ; try++ {
		err := call()
		if err == nil || driver.Refused(err) || try == quickTries || time.Since(start) > quickWindow {
			return driver.Classify(err)
		}
	}
}

// await runs a store call that leaves nothing to undo. It returns as soon as ctx
// ends, which a store's client library cannot be trusted to do.
func await[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, contextError(ctx)
	}
	var result T
	done := make(chan error, 1)
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return none, ErrClosed
	}
	c.spawn(func() {
		done <- persist(time.Now(), func() (err error) {
			result, err = call(c.open)
			return err
		})
	})
	c.mu.Unlock()

	select {
	case err := <-done:
		if err != nil && c.open.Err() != nil {
			return none, ErrClosed
		}
		return result, err
	case <-ctx.Done():
		return none, unanswered(ctx)
	}
}

var errSilent = fmt.Errorf("%w: no answer in time", ErrUnavailable)

// unanswered is the error for a context that ended while the store had the word.
func unanswered(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", errSilent, contextError(ctx))
	}
	return contextError(ctx)
}

// contextError matches both the error and the cause of a context that ended.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// backoff is the pause after this many failures in a row, spread out so that
// clients do not all return to a recovering store together.
func backoff(failures int) time.Duration {
	pause := min(firstBackoff<<min(failures, 10), maxBackoff)
	return pause/2 + rand.N(pause/2)
}

// closedWithin waits for ch, for at most patience.
func closedWithin(ch <-chan struct{}, patience time.Duration) bool {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-ch:
		return true
	case <-timer.C:
		return false
	}
}
