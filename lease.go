package dibs

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
)

// Lease is one acquisition of a lock. It is safe for concurrent use. Once it is
// released or lost, nothing done with it affects a later holder.
type Lease core.Lease

func (l *Lease) core() *core.Lease { return (*core.Lease)(l) }

// FromContext returns the innermost lease on name that ctx descends from, or nil.
// Inside [Client.Once], [Client.OnceAt] or [Client.OncePer], name may be the key, unless
// a lock of that name is held too. The lease may have ended since.
func FromContext(ctx context.Context, name string) *Lease {
	if lease := core.LeaseIn(ctx, name); lease != nil {
		return (*Lease)(lease)
	}
	return (*Lease)(core.LeaseIn(ctx, driver.OnceName(name)))
}

// Name returns the name of the lock, or the key of [Client.Once].
func (l *Lease) Name() string {
	name, _ := driver.SplitOnce(l.core().Name())
	return name
}

// Token returns the fencing token of an exclusive lease: a number above that of
// every earlier grant of this name in this store. Stamp it on the data before
// reading, and write only while the stamp still matches; the packages under
// guard/ do that. Tokens pass 2^53, so JSON should carry them as strings.
// Shared leases and permits have token 0.
func (l *Lease) Token() int64 { return l.core().Token() }

// Context returns a context that ends with the lease. Its [context.Cause] is
// [ErrLost], before the lock can expire at the store, or [ErrClosed], or
// [context.Canceled] after Release. It has the values of the context that
// acquired the lease, but not its deadline, and acquiring with it re-enters.
func (l *Lease) Context() context.Context { return l.core().Context() }

// ValidUntil returns the time up to which the lock is surely held, by this
// process's clock. Each renewal moves it on, as far as [WithMaxHold] allows. For
// a lease that was released or lost it is in the past.
func (l *Lease) ValidUntil() time.Time { return l.core().ValidUntil() }

// Wanted returns a channel that is closed within a second once someone waits for the lock.
// For a lease taken [WithPriority], that has to be someone with a higher priority. The holder
// keeps the lock until it chooses to release it.
//
// From the first call on, the client asks the store twice a second, until the channel is
// closed or the lease ends. The end of the lease does not close it.
func (l *Lease) Wanted() <-chan struct{} { return fleet.Wanted(l.core()) }

// Extend renews the lease for a full TTL now. Only a lease taken
// [WithoutRenewal] needs it. It returns [ErrLost] if the lease was lost or
// released; after any other error the lease is valid for as long as it was.
func (l *Lease) Extend(ctx context.Context) error { return l.core().Extend(ctx) }

// Release ends the lease, and frees the lock unless a re-entered lease still has
// it. It goes through even if ctx has ended, and takes at most a few seconds.
//
// It returns [ErrLost] if the lease was lost first. After [ErrUnavailable] the
// lease is over all the same: the client keeps trying to free the lock, and the
// TTL does so at the latest. A second call does nothing and returns nil.
func (l *Lease) Release(_ context.Context) error { return l.core().Release() }
