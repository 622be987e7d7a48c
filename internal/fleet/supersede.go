package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// A caller that may be superseded holds a helper lock while it waits, and leaves as soon as anyone waits
// for that. So the store's order says which caller is the later one, and no clock does.

// SupersededError ends the wait of a caller for whom a later one has come.
type SupersededError struct {
	Name string
	By   driver.Owner
}

func (e *SupersededError) Error() string {
	return fmt.Sprintf("superseded: a later call waits for %q, from pid %d on %q (%q)", e.Name, e.By.PID, e.By.Host, e.By.Label)
}

// Supersede calls wait once the earlier callers for the same names have left, and ends its context when a later one comes.
// wait calls granted when it has its locks, and must let them go if that fails.
func Supersede(ctx context.Context, e *core.Engine, names []string, s core.Settings, wait func(ctx context.Context, granted func() error) error) error {
	if e.Capabilities().NoQueue {
		return driver.Unsupportedf("this store keeps no queue, so it cannot tell which waiter is the latest")
	}
	name := driver.HelperName("latest", slices.Compact(slices.Sorted(slices.Values(names)))...)
	own := core.Hidden(helperTerms(s.Terms, driver.Exclusive, s.Label))
	own.Wait = s.Wait
	latest, err := e.Acquire(ctx, name, own)
	if errors.Is(err, core.ErrBusy) {
		return e.Busy(names[0])
	} else if err != nil {
		return err
	}
	defer func() { _ = latest.Release() }()

	lost := fmt.Errorf("%w: this call lost its place among those that wait for %q, so it cannot tell whether it is the latest", core.ErrLost, names[0])
	later := func(status driver.Status) error {
		if len(status.Waiters) == 0 {
			return nil
		}
		return &SupersededError{names[0], status.Waiters[len(status.Waiters)-1].Owner}
	}
	waiting, end := context.WithCancelCause(ctx)
	defer end(nil)
	watching, stopWatching := context.WithCancel(waiting)
	defer stopWatching()
	endOnLoss(latest, func(error) { end(lost) })
	go awaitStatus(watching, e, name, func(status driver.Status) bool {
		why := later(status)
		if why != nil {
			end(why)
		}
		return why != nil
	})

	began := false
	err = wait(waiting, func() error {
		stopWatching()
		status, err := e.Inspect(waiting, name)
		if err != nil {
			return err
		} else if why := later(status); why != nil {
			return why
		}
		if errors.Is(latest.Release(), core.ErrLost) {
			return lost
		}
		began = true
		return nil
	})
	if err != nil && !began && ctx.Err() == nil && waiting.Err() != nil {
		return context.Cause(waiting)
	}
	return err
}
