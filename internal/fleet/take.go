package fleet

import (
	"context"
	"errors"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// Take is the engine's core.Recipe.
func Take(ctx context.Context, c *core.Call) ([]*core.Lease, error) {
	if !c.Settings.Renewed { // its claims are renewed until it has them all, so the store has to be asked apart
		if err := probe(ctx, c, false); err != nil {
			return nil, err
		}
	}
	switch {
	case c.Settings.HasPriority:
		me := &contender{call: c, lobby: Lobby(c.Names...)}
		return c.Persist(ctx, func() ([]*core.Lease, error) { return me.take(ctx) })
	case c.Settings.Wait == 0:
		return c.Persist(ctx, func() ([]*core.Lease, error) { return tryLock(ctx, c) })
	}
	return c.Persist(ctx, func() ([]*core.Lease, error) { return awaitLock(ctx, c) })
}

// probe makes an attempt on a helper lock. So it waits out a recovery, and meets the store's refusals.
func probe(ctx context.Context, c *core.Call, renewed bool) error {
	terms := helperTerms(c.Settings.Terms, driver.Exclusive, "")
	terms.Renewed = renewed
	lease, err := c.Try(ctx, terms, driver.HelperName("probe", c.Names...))
	if c.Drop(lease); errors.Is(err, core.ErrBusy) {
		return nil
	}
	return err
}

// lookFirst returns ErrBusy if the status of name shows an obstacle. A store that is recovering may
// show claims that were released, and is never busy, so it looks again once that is ruled out.
func lookFirst(ctx context.Context, c *core.Call, name string, obstacle func(driver.Status) bool) error {
	for confirmed := c.Settings.Wait != 0; ; confirmed = true { // a caller that waits meets the recovery later
		switch status, err := c.Inspect(ctx, name); {
		case err != nil || !obstacle(status):
			return err
		case confirmed:
			return c.Busy()
		}
		if err := probe(ctx, c, true); err != nil {
			return err
		}
	}
}

// lockTerms are those of the claims on the user's lock. The engine applies the limits on time at the end.
func lockTerms(c *core.Call) core.Terms {
	terms := c.Settings.Terms
	terms.MaxHold, terms.Renewed = 0, true
	return terms
}

// tryLock makes one attempt for all that the call asks for, and gives no thought to its priority.
func tryLock(ctx context.Context, c *core.Call) ([]*core.Lease, error) {
	if c.Settings.Weight > 1 {
		return tryPermits(ctx, c)
	}
	lease, err := c.Try(ctx, lockTerms(c), c.Names...)
	return []*core.Lease{lease}, err
}

// awaitLock is tryLock, but waits.
func awaitLock(ctx context.Context, c *core.Call) ([]*core.Lease, error) {
	if c.Settings.Weight > 1 {
		return awaitPermits(ctx, c)
	}
	lease, err := c.Wait(ctx, lockTerms(c), c.Names...)
	return []*core.Lease{lease}, err
}
