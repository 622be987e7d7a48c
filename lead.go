package dibs

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Lead stands for election under name, and runs fn while it is the leader. It
// waits through outages. If the lock is lost, fn's context ends, and once fn has
// returned Lead stands again. If fn returns for any other reason, Lead steps down
// and returns fn's result.
//
// It waits for as long as ctx lasts, whatever the client's default wait. A
// [WithWait] given here bounds each candidacy.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	s, err := c.settingsFor(append([]Option{WithWait(forever)}, opts...))
	if err != nil {
		return err
	}
	if err := checkWork(fn != nil, "name", name); err != nil {
		return err
	}
	for {
		result, err := c.stand(ctx, name, s, fn)
		if result != ranAndLost || ctx.Err() != nil {
			return err
		}
	}
}

// stand is one candidacy, and the term that it wins.
func (c *Client) stand(ctx context.Context, name string, s settings, fn func(context.Context) error) (outcome, error) {
	start, wait := time.Now(), s.wait
	for failures := 0; ; failures++ {
		result, err := c.hold(ctx, []string{name}, s, fn)
		if result != notRun || !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return result, err
		}
		c.logger.WarnContext(ctx, "dibs: cannot stand for election", "name", name, "error", err)
		pause := backoff(failures)
		if wait < forever {
			if s.wait = wait - time.Since(start) - pause; s.wait <= 0 {
				return notRun, err
			}
		}
		if closedWithin(ctx.Done(), pause) {
			return notRun, fmt.Errorf("%w: %w", err, contextError(ctx))
		}
	}
}
