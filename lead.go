package dibs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/fleet"
)

// Lead stands for election under name, and runs fn while it is the leader. It
// waits through outages. If the lock is lost, fn's context ends, and once fn has
// returned Lead stands again. If fn returns for any other reason, Lead steps down
// and returns fn's result.
//
// With [WithPriority], a leader gives way to a candidate of higher priority: fn's context
// ends with [ErrPreempted], and once fn has returned Lead stands again.
//
// Whatever the client's defaults, the lock is exclusive and renewed, and Lead waits
// for as long as ctx lasts. A [WithWait] given here bounds each candidacy.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	s, err := c.settingsFor(append([]Option{WithExclusive(), WithRenewal(), WithWait(core.Forever)}, opts...))
	if err != nil {
		return err
	}
	if err := checkWork(fn != nil, "name", name); err != nil {
		return err
	}
	outer := core.LeaseIn(ctx, name)
	for {
		preempted := false
		result, err := c.stand(ctx, name, s, func(ctx context.Context) (err error) {
			lease := core.LeaseIn(ctx, name)
			reentered := outer != nil && outer.ID() == lease.ID() && outer.Context().Err() == nil
			if !s.HasPriority || reentered { // an enclosing holder decides when to give way
				return fn(ctx)
			}
			preempted, err = fleet.RunUntilWanted(ctx, lease, fn)
			return err
		})
		if result != core.RanAndLost && !preempted || ctx.Err() != nil {
			return err
		}
	}
}

// stand is one candidacy, and the term that it wins.
func (c *Client) stand(ctx context.Context, name string, s core.Settings, fn func(context.Context) error) (core.Outcome, error) {
	start, wait := time.Now(), s.Wait
	for failures := 0; ; failures++ {
		result, err := c.engine.Hold(ctx, []string{name}, s, fn)
		if result != core.NotRun || !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return result, err
		}
		if logger := c.config.Logger; logger != nil {
			logger.WarnContext(ctx, "dibs: cannot stand for election", "name", name, "error", err)
		}
		pause := core.BackOff(failures)
		if wait < core.Forever {
			s.Wait = wait - time.Since(start) - pause
			if s.Wait <= 0 {
				return core.NotRun, err
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return core.NotRun, fmt.Errorf("%w: %w", err, core.ContextError(ctx))
		}
	}
}
