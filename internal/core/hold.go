package core

import (
	"context"
	"errors"
	"sync"
)

// Hold asks for one name, and for batchGrowth times as many together after each
// batch that was all free. So a long list takes few round trips, and contention
// wastes few grants.
const (
	batchGrowth = 32
	maxBatch    = 4096
)

// Outcome is how far Hold got. It tells Hold's own errors from those of the work.
type Outcome int

// The outcomes.
const (
	NotRun Outcome = iota
	Ran
	RanAndLost
)

// Hold runs fn under the locks on names, which are sorted. It waits for a name only
// while it holds none after it, so two calls cannot deadlock.
func (e *Engine) Hold(ctx context.Context, names []string, s Settings, fn func(context.Context) error) (outcome Outcome, err error) {
	work := &work{parent: ctx, leases: make([]*Lease, 0, len(names))}
	defer func() {
		if lost := releaseAll(work.leases); lost != nil && outcome != NotRun {
			outcome, err = RanAndLost, errors.Join(err, lost)
		}
	}()

	start := e.now() // one wait covers all the names
	defer work.finish()
	waitCtx := ctx
	for batch := 1; len(work.leases) < len(names); waitCtx = work.ctx { // to lose one lock ends the wait for the next
		next := names[len(work.leases):]
		next, batch = next[:min(batch, len(next))], min(batch*batchGrowth, maxBatch)
		if len(next) > 1 && !s.needsRecipe() {
			free, err := e.tryAll(waitCtx, next, s, start, work.begin())
			work.leases = append(work.leases, free...)
			if err != nil && !errors.Is(err, ErrBusy) {
				return NotRun, err
			} else if len(free) == len(next) {
				continue
			}
			batch = 1
		}
		lease, err := e.acquire(waitCtx, names[len(work.leases)], s, start, work)
		if err != nil {
			return NotRun, err
		}
		work.leases = append(work.leases, lease)
	}
	return Ran, fn(newScope(work.ctx, work.leases...))
}

// HoldAny runs fn under the lock on one of names.
func (e *Engine) HoldAny(ctx context.Context, names []string, s Settings, fn func(context.Context, string) error) (err error) {
	lease, err := e.AcquireAny(ctx, names, s)
	if err != nil {
		return err
	}
	work := &work{parent: ctx}
	cancel := work.begin()
	defer func() {
		work.finish()
		if lost := lossIn(lease.Release()); lost != nil {
			err = errors.Join(err, lost)
		}
	}()
	e.lock()
	lease.cancelWork = cancel
	if lease.ended != nil {
		cancel(lease.ended)
	}
	e.unlock()
	return fn(newScope(work.ctx, lease), lease.name)
}

// work is the context for work under a lock. It is made only once there is a lock, since most
// callers of an overloaded client get none.
type work struct {
	parent, ctx context.Context
	cancel      context.CancelCauseFunc
	end         context.CancelFunc
	leases      []*Lease // those that Hold has so far
}

// begin returns a cancel that is safe under the mutex, or nil if w is. Cancelling calls methods of the
// parent, so a context of ours stands between it and the user's.
func (w *work) begin() context.CancelCauseFunc {
	if w == nil {
		return nil
	}
	if w.ctx == nil {
		w.ctx, w.end = context.WithCancel(w.parent)
		w.ctx, w.cancel = context.WithCancelCause(w.ctx)
	}
	return w.cancel
}

// taken returns the leases so far. w may be nil.
func (w *work) taken() []*Lease {
	if w == nil {
		return nil
	}
	return w.leases
}

func (w *work) finish() {
	if w.end != nil {
		w.end()
	}
}

// releaseAll returns the losses among the leases. It releases side by side, or a slow
// store would let the later ones run out, and finished work would seem to have lost them.
func releaseAll(leases []*Lease) error {
	switch len(leases) {
	case 0:
		return nil
	case 1:
		return lossIn(leases[0].Release())
	}
	errs := releaseEach(leases)
	for i, err := range errs {
		errs[i] = lossIn(err)
	}
	return errors.Join(errs...)
}

func releaseEach(leases []*Lease) []error {
	errs := make([]error, len(leases))
	var releases sync.WaitGroup
	for i, lease := range leases {
		releases.Go(func() { errs[i] = lease.Release() })
	}
	releases.Wait()
	return errs
}

func lossIn(err error) error {
	if errors.Is(err, ErrLost) {
		return err
	}
	return nil
}
