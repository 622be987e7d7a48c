package core

import (
	"context"
	"errors"
	"sync"

	"github.com/dibs/dibs/internal/core/life"
)

// AcquireAny takes the first of names that is free, or else the first to come free.
func (e *Engine) AcquireAny(ctx context.Context, names []string, s Settings) (*Lease, error) {
	s.Reenter = false
	start := e.now()
	// One at a time: a caller that held several for a moment could turn others away
	// from a pool with room for all.
	var first error
	for _, name := range names {
		free, err := e.tryAll(ctx, []string{name}, s, start, nil)
		switch {
		case len(free) > 0:
			return free[0], nil
		case err != nil && !errors.Is(err, ErrBusy):
			return nil, err
		case first == nil:
			first = err
		}
	}
	if s.Wait == 0 && first != nil {
		refused := e.newLease(ctx, names[0], s)
		e.report(&refused, Waiting, start, nil)
		e.report(&refused, Failed, start, first)
		e.reporter.awaitDelivery(ctx, refused.stream, deliveryTimeout)
		return nil, first
	}
	return e.awaitAny(ctx, names, s, start)
}

// awaitAny waits for all names, until one wait ends.
func (e *Engine) awaitAny(ctx context.Context, names []string, s Settings, start life.Time) (won *Lease, failure error) {
	others, cancelOthers := context.WithCancel(ctx)
	defer cancelOthers()
	var mu sync.Mutex
	var waits sync.WaitGroup
	for _, name := range names {
		waits.Go(func() {
			lease, err := e.acquire(others, name, s, start, nil)
			cancelOthers()
			mu.Lock()
			if won == nil && lease != nil {
				won, lease = lease, nil
			} else if failure == nil || errors.Is(failure, context.Canceled) {
				failure = err
			}
			mu.Unlock()
			if lease != nil {
				_ = lease.Release() // nobody has used it
			}
		})
	}
	waits.Wait()
	if won != nil {
		return won, nil
	}
	return nil, failure
}
