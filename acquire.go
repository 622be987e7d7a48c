package dibs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// cleanupPatience is how long a caller is kept so that the claim it gave up is
// gone when it returns. The removal goes on without it.
const cleanupPatience = 100 * time.Millisecond

// Acquire waits for the lock and returns its lease, which the caller must
// release. ctx bounds the wait alone, not the hold. If the first attempt finds
// the store down it fails at once, while a waiter that is in line rides an outage
// out until its deadline. After an error nothing is held.
//
// A name is 1 to 512 bytes of UTF-8 without control characters.
//
// If ctx descends from a valid lease of this client on name, Acquire re-enters:
// the new lease has the same token and terms, and the last release frees the
// lock. Goroutines that are handed one lease's context are thus one holder, and do
// not exclude each other. An exclusive hold covers every mode; any other change
// of mode is [ErrDeadlock].
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	if err := driver.CheckName("name", name); err != nil {
		return nil, err
	}
	return c.acquire(ctx, name, s, time.Now())
}

// TryAcquire is [Client.Acquire] with WithWait(0): one full attempt, then
// [ErrBusy]. It does not jump the queue.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Acquire(ctx, name, append(slices.Clip(opts), WithWait(0))...)
}

func (c *Client) acquire(ctx context.Context, name string, s settings, start time.Time) (*Lease, error) {
	c.reportWait(ctx, EventWaiting, name, s.mode, start, nil)
	for {
		lease := &Lease{client: c, base: ctx, name: name, asked: s.mode}
		err := c.obtain(ctx, lease, s, start)
		if err == nil {
			// The grant may have raced a cancellation, or this process may have been paused.
			var usable bool
			if usable, err = lease.begin(ctx); usable {
				c.reportLease(lease, EventAcquired, start, nil)
				return lease, nil
			}
			c.handBack(lease)
		}
		if err != nil {
			c.reportWait(ctx, EventFailed, name, s.mode, start, err)
			return nil, err
		}
	}
}

// handBack releases a lease that no caller saw, without keeping that caller.
func (c *Client) handBack(lease *Lease) {
	released := make(chan struct{})
	go func() {
		defer close(released)
		_ = lease.Release(lease.base)
	}()
	closedWithin(released, cleanupPatience)
}

// obtain attaches lease to a grant, by re-entry or by waiting its turn.
func (c *Client) obtain(ctx context.Context, lease *Lease, s settings, start time.Time) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	outer := scopeOf(ctx)
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return ErrClosed
	}
	if reentered, err := c.reenter(outer, lease, s.mode); reentered || err != nil {
		c.mu.Unlock()
		return err
	}
	w := c.arrive(lease, s, ctx.Done() == nil)
	if w.driving {
		c.drive(w)
	}
	if w.done {
		c.mu.Unlock()
		return w.result()
	}
	w.ready = make(chan struct{})
	c.mu.Unlock()

	var timeout <-chan time.Time
	if s.wait > 0 && s.wait < forever {
		timer := time.NewTimer(s.wait - time.Since(start))
		defer timer.Stop()
		timeout = timer.C
	}
	var answered <-chan struct{}
	for {
		select {
		case <-w.ready:
			return w.result()
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return c.timeOut(w, contextError(ctx))
			}
			return c.giveUp(w, contextError(ctx))
		case <-timeout:
			answered = c.whenInLine(w) // however short the wait, the first attempt completes
		case <-answered:
			return c.timeOut(w, context.DeadlineExceeded)
		}
	}
}

// result is the outcome of a wait that has ended.
func (w *waiter) result() error {
	if w.err != nil && w.withdrawn != nil {
		closedWithin(w.withdrawn.done, cleanupPatience)
	}
	return w.err
}
