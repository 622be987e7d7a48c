package core

import (
	"context"
	"errors"
	"sync"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// tryAll tries all names at once, and keeps those before the first that it does not
// get. Observers hear of those, and of that one's error unless it is ErrBusy.
func (e *Engine) tryAll(ctx context.Context, names []string, s Settings, start life.Time, cancelWork context.CancelCauseFunc) (kept []*Lease, err error) {
	s.single = true
	leases, errs := make([]*Lease, len(names)), make([]error, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		leases[i] = new(e.newLease(ctx, name, s))
		group.Go(func() { errs[i] = e.obtain(ctx, leases[i], s, start, nil) })
	}
	group.Wait()

	var removals []*removal
	wanted := cancellation(ctx) == nil
	now := e.lock()
	for i, lease := range leases {
		switch inTurn := i == len(kept); {
		case errs[i] == nil && inTurn && wanted && lease.usable(now):
			e.report(lease, Waiting, start, nil)
			lease.handOut(now, start, cancelWork)
			kept = append(kept, lease)
		case errs[i] == nil:
			removals = append(removals, lease.handBack(now))
		case inTurn:
			err = errs[i]
			if !errors.Is(err, ErrBusy) {
				e.report(lease, Waiting, start, nil)
				e.report(lease, Failed, start, err)
			}
		}
	}
	e.unlock()

	for _, r := range removals { // or those locks would seem busy when their turn comes
		if !r.await(ctx, line.AnswerTimeout) {
			break
		}
	}
	until := e.now() + deliveryTimeout // one timeout covers all the leases
	if len(kept) > 0 {
		until = e.now() + kept[0].observerBudget()
	}
	for _, lease := range leases {
		e.reporter.awaitDelivery(ctx, lease.stream, until-e.now())
	}
	return kept, err
}
