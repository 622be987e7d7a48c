package dibs

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Lease is one acquisition of a lock. It is safe for concurrent use. Once it is
// released or lost, nothing done with it affects a later holder.
type Lease struct {
	client *Client
	base   context.Context // the acquirer's
	name   string
	asked  driver.Mode // re-entry may give it a stronger one
	grant  *grant      // fixed, like token, before the lease is handed out
	token  int64

	// Under Client.mu:
	began      time.Time // zero until it is handed out
	released   time.Time
	ended      error           // the cause for its contexts
	ctx        context.Context // made on demand
	cancel     context.CancelCauseFunc
	cancelWork context.CancelCauseFunc // of the function that Do runs
}

// Name returns the name of the lock.
func (l *Lease) Name() string { return l.name }

// Token returns the fencing token of an exclusive lease: a number above that of
// every earlier grant of this name in this store. Stamp it on the data before
// reading, and write only while the stamp still matches; the packages under
// guard/ do that. Tokens pass 2^53, so JSON should carry them as strings.
// Shared leases and permits have token 0.
func (l *Lease) Token() int64 { return l.token }

// Context returns a context that ends with the lease. Its [context.Cause] is
// [ErrLost], before the lock can expire at the store, or [ErrClosed], or
// [context.Canceled] after Release. It has the values of the context that
// acquired the lease, but not its deadline, and acquiring with it re-enters.
func (l *Lease) Context() context.Context {
	held := newScope(context.WithoutCancel(l.base), l)
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if l.ctx == nil {
		if l.ctx, l.cancel = context.WithCancelCause(held); l.ended != nil {
			l.cancel(l.ended)
		}
	}
	return l.ctx
}

// ValidUntil returns the time up to which the lock is surely held, by this
// process's clock. Each renewal moves it on. For a lease that was released or
// lost it is in the past.
func (l *Lease) ValidUntil() time.Time {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if !l.released.IsZero() && l.released.Before(l.grant.validUntil) {
		return l.released
	}
	return l.grant.validUntil
}

// Extend renews the lease for a full TTL now. Only a lease taken
// [WithoutRenewal] needs it. It returns [ErrLost] if the lease was lost or
// released; after any other error the lease is valid for as long as it was.
func (l *Lease) Extend(ctx context.Context) error {
	if err := l.check(); err != nil {
		return err
	}
	_, err := await(ctx, l.client, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.client.renew(ctx, []*grant{l.grant})
	})
	if ended := l.check(); ended != nil {
		return ended
	}
	return err
}

// check returns ErrLost unless the lease is valid.
func (l *Lease) check() error {
	c := l.client
	c.mu.Lock()
	lost := c.expire(l.grant, time.Now())
	err := l.grant.lost
	if !l.released.IsZero() {
		err = lostError(l.name, "was released")
	}
	c.mu.Unlock()
	c.reportLosses(lost)
	return err
}

// Release ends the lease, and frees the lock unless a re-entered lease still has
// it. It goes through even if ctx has ended, and takes at most a few seconds.
//
// It returns [ErrLost] if the lease was lost first. After [ErrUnavailable] the
// lease is over all the same: the client keeps trying to free the lock, and the
// TTL does so at the latest. A second call does nothing and returns nil.
func (l *Lease) Release(_ context.Context) error {
	c, g := l.client, l.grant
	c.mu.Lock()
	if !l.released.IsZero() {
		c.mu.Unlock()
		return nil
	}
	now := time.Now()
	lost := c.expire(g, now)
	l.released = now
	l.end(context.Canceled)
	g.drop(l)

	if err := g.lost; err != nil {
		removed := c.removeLost(g)
		c.mu.Unlock()
		c.reportLosses(lost)
		if removed != nil {
			closedWithin(removed, cleanupPatience)
		}
		return err
	}
	last := len(g.leases) == 0 && !c.pass(g, now)
	if last {
		c.watchdog.remove(g)
	}
	c.mu.Unlock()

	var err error
	if last {
		err = c.free(g)
	}
	c.reportRelease(l, err)
	return err
}

// begin hands out a lease that was just granted, unless it is of no use. With no
// error either, the caller should wait for another.
func (l *Lease) begin(ctx context.Context) (usable bool, _ error) {
	// A deadline that passed along with the grant is no reason to hand it back:
	// neither a holder nor the store could be blamed.
	if err := ctx.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return false, contextError(ctx)
	}
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if l.client.closed {
		return false, ErrClosed
	}
	now := time.Now()
	if usable = l.grant.validAt(now); usable {
		l.began = now
	}
	return usable, nil
}

// end cancels the lease's contexts. The caller holds Client.mu.
func (l *Lease) end(cause error) {
	if l.ended != nil {
		return
	}
	l.ended = cause
	if l.cancel != nil {
		l.cancel(cause)
	}
	if l.cancelWork != nil {
		l.cancelWork(cause)
	}
}

func (l *Lease) mode() driver.Mode { return l.grant.req.Mode }
