package dibs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Do acquires the lock as [Client.Acquire] does, runs fn, and releases the lock,
// also on a panic. fn's context ends when ctx does or the lock is lost, and
// [FromContext] finds the lease in it. The lock is renewed until fn returns.
//
// Do returns fn's error, joined with [ErrLost] if the lock was lost before fn
// returned: the work may have committed all the same. A release that merely
// failed is logged, not returned, lest the caller retry finished work.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	return c.DoAll(ctx, []string{name}, fn, opts...)
}

// DoAll is [Client.Do] for several locks: fn runs with all of them or not at all.
// They are taken in sorted order, so that two calls cannot deadlock, within one
// wait. Duplicates count once. Losing any of them ends fn's context.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) error {
	s, err := c.settingsFor(opts)
	if err != nil {
		return err
	}
	if err := checkWork(fn != nil, "name", names...); err != nil {
		return err
	}
	if len(names) > 1 {
		names = slices.Clone(names)
		slices.Sort(names)
		names = slices.Compact(names)
	}
	_, err = c.hold(ctx, names, s, fn)
	return err
}

func checkWork(haveFunc bool, what string, names ...string) error {
	if !haveFunc {
		return driver.Invalidf("the function is nil")
	}
	if len(names) == 0 {
		return driver.Invalidf("there are no names to lock")
	}
	for _, name := range names {
		if err := driver.CheckName(what, name); err != nil {
			return err
		}
	}
	return nil
}

// outcome is how far hold got. It tells hold's own errors from those that fn returns.
type outcome int

const (
	notRun outcome = iota
	ran
	ranAndLost
)

// hold runs fn under the locks on names, which are sorted.
func (c *Client) hold(ctx context.Context, names []string, s settings, fn func(context.Context) error) (result outcome, err error) {
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	leases := make([]*Lease, 0, len(names))
	defer func() {
		for _, lost := range releaseAll(ctx, leases) {
			if errors.Is(lost, ErrLost) && result != notRun {
				result, err = ranAndLost, errors.Join(err, lost)
			}
		}
	}()

	start := time.Now() // of the one wait for them all
	waitCtx := ctx
	for _, name := range names {
		lease, err := c.acquire(waitCtx, name, s, start)
		if err != nil {
			return notRun, err
		}
		leases = append(leases, lease)
		lease.govern(cancel)
		waitCtx = work // to lose one lock ends the wait for the next
	}
	return ran, fn(newScope(work, leases...))
}

// releaseAll releases side by side, or a slow store would let the later leases
// run out, and finished work would seem to have lost them.
func releaseAll(ctx context.Context, leases []*Lease) []error {
	errs := make([]error, len(leases))
	if len(leases) == 1 {
		errs[0] = leases[0].Release(ctx)
		return errs
	}
	var releases sync.WaitGroup
	for i, lease := range leases {
		releases.Go(func() { errs[i] = lease.Release(ctx) })
	}
	releases.Wait()
	return errs
}

// govern has the lease's end cancel the work that runs under it.
func (l *Lease) govern(cancel context.CancelCauseFunc) {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if l.cancelWork = cancel; l.ended != nil {
		cancel(l.ended)
	}
}
