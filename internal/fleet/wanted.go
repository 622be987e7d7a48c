package fleet

import (
	"context"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// Wanted is documented in package dibs.
func Wanted(lease *core.Lease) <-chan struct{} {
	return lease.Wanted(func(ctx context.Context, e *core.Engine) bool {
		priority, names, ok := lease.Priority()
		if !ok {
			return awaitStatus(ctx, e, lease.Name(), func(status driver.Status) bool { return len(status.Waiters) > 0 })
		}
		return awaitStatus(ctx, e, Lobby(names...), func(lobby driver.Status) bool {
			all := Candidates(lobby)
			return len(all) > 0 && all[0].Priority > priority
		})
	})
}

// RunUntilWanted runs fn, and ends its context with ErrPreempted once the lease is wanted.
func RunUntilWanted(ctx context.Context, lease *core.Lease, fn func(context.Context) error) (preempted bool, _ error) {
	ctx, stop := cancelOn(ctx, ErrPreempted, func(ctx context.Context) bool {
		select {
		case <-Wanted(lease):
		case <-ctx.Done():
		}
		return !background.Closed(ctx.Done())
	})
	defer func() { preempted = stop() }()
	return false, fn(ctx)
}
