// Package driver is the contract between the dibs client and a backend.
//
// A backend stores claims and signals. Renewal, loss, re-entry, retries,
// rollback and local passing are the client's.
//
// A claim is one request for one name, known by a random ID. The store keeps
// it either as a holder or as a place in the name's queue, each with a
// deadline on the store's own clock. Past its deadline a claim is gone, whether
// or not anything has cleaned it away. Package lockstate is the executable form
// of these rules.
package driver

import (
	"context"
	"iter"
	"time"
)

const (
	// CallTimeout bounds every Driver call, and each page of List. The client
	// passes contexts without a deadline, so that a driver needs one timer for a
	// batch rather than one for each call.
	CallTimeout = 3 * time.Second

	// BriefTimeout bounds an Acquire whose request is Brief.
	BriefTimeout = 25 * time.Millisecond

	// MaxPlaceTTL caps how long a place in a queue lasts without a heartbeat.
	MaxPlaceTTL = 15 * time.Second

	// TombstoneTTL is how long a store keeps out a claim that was released in doubt.
	TombstoneTTL = 15 * time.Minute

	// MaxDetached is the longest TTL of a Transfer.
	MaxDetached = 30 * 24 * time.Hour

	// MaxRenewals is the most requests that one Renew call carries.
	MaxRenewals = 500

	// MaxRecord is the longest value, in bytes, that Record is given.
	MaxRecord = 512<<10 + 1
)

// Driver is one client's connection to a store. Its methods are called
// concurrently, but Acquire and Release never overlap for one ID, unless the
// earlier call failed. Calls made after Close fail and do no harm.
//
// An error means "may have happened". The client repeats the call, or undoes it
// with Release, so each method has to be safe to replay. Only errors that match
// ErrInvalid, errors.ErrUnsupported or ErrNotSent promise that nothing was
// stored. The client reports all but the first two as ErrUnavailable. No error
// holds a password.
type Driver interface {
	// Capabilities says which optional parts of the contract the driver has. It does
	// no I/O, and its result never changes.
	Capabilities() Capabilities

	// Acquire makes, or keeps alive, the claim req.ID. In one atomic change it
	// drops expired claims, hands the lock to the waiters who can now have it,
	// and then:
	//
	//   - if the claim holds the lock, gives it a full TTL and returns its token;
	//   - if the claim waits, keeps its position, gives it a full PlaceTTL, and
	//     stores req.Sent with it, unless req.Placed lets it save that write;
	//   - if nobody waits and the holders admit it, grants it;
	//   - otherwise appends it to the queue if req.Wait, or stores nothing.
	//
	// A waiting client calls it again as its heartbeat. It stores nothing for a
	// claim that has a tombstone, and does not grant it.
	//
	// ctx ends when nobody wants the claim any more. A request that has not left by
	// then is dropped with ErrNotSent. One that has left is waited for as usual, or
	// it would be in doubt.
	Acquire(ctx context.Context, req Request) (Reply, error)

	// Renew gives a full TTL to each claim that still holds its lock, in as few
	// round trips as it can, and never revives one that does not. The results
	// match reqs by index.
	//
	// Nothing but the store's own trouble with a claim may hold up its renewal
	// (G10): not the application's use of a shared pool, not other calls, and not
	// another claim in reqs. The client repeats a slow call, and counts on that
	// taking another route.
	//
	// A claim that is not renewed has to expire even while its client lives.
	Renew(ctx context.Context, reqs []Request) []Renewal

	// Release removes the claim, holder or waiter, and hands the lock on in the
	// same change. It reports missing only when it is sure that the claim was gone
	// before this call: after a resend of its own it cannot be.
	//
	// If req.InDoubt it leaves a tombstone for TombstoneTTL, in the same change and
	// whether or not the claim was there (G9). Otherwise it leaves nothing.
	Release(ctx context.Context, req Request) (missing bool, err error)

	// Transfer makes t.ID the holder in place of t.From, in one atomic change that is
	// as durable as a grant, and gives it t.TTL, which may be up to MaxDetached. If t.ID
	// holds the lock already, that is a replay, and only ever lengthens its time.
	// Otherwise it grants nothing and stores nothing, as it does if t.ID has a tombstone.
	//
	// Reply.Token is the holder's. ctx is as for Acquire. It needs Capabilities.Tickets.
	Transfer(ctx context.Context, t Transfer) (Reply, error)

	// Record stores value under req.Name for keep, if the claim holds that lock
	// and no live record is there, checked and written atomically. It also writes over
	// another claim's live record if req.MayReplace says so.
	//
	// A claim records only one value. Record reports whether the stored record is this
	// claim's, also on a replay. Records have their own name space, and expired ones
	// are cleaned away in time.
	Record(ctx context.Context, req Request, value []byte, keep time.Duration) (recorded bool, err error)

	// Recall returns the live record under name, or the zero one. Called by a holder
	// of that lock, it sees every Record that an earlier holder had confirmed.
	Recall(ctx context.Context, name string) (Record, error)

	// Forget removes the live record under name for good, and reports whether there
	// was one. It leaves the lock alone. It removes only the record that it has read,
	// so that a request that arrives late cannot remove a later run's.
	Forget(ctx context.Context, name string) (found bool, err error)

	// Inspect returns the live claims on name and changes nothing. For a client that
	// can take locks, it sees every change that the store has confirmed.
	Inspect(ctx context.Context, name string) (Status, error)

	// List streams, once each and in any order, the names that are Listed for the
	// literal prefix and have a live claim. It holds nothing while it yields, and
	// stops after yielding an error.
	List(ctx context.Context, prefix string) iter.Seq2[Status, error]

	// Break removes the holder with this ID, if there is one, and hands the lock
	// on. It touches neither waiters nor anything that dibs did not write.
	Break(ctx context.Context, name, id string) (broken bool, err error)

	Recoverer

	// Ping succeeds if enough of the store answers for a lock to be taken. It
	// stores nothing and makes nothing.
	Ping(ctx context.Context) error

	// Diagnose looks for whatever in the store's set-up could void a guarantee.
	Diagnose(ctx context.Context) []Finding

	// Close stops the driver's goroutines, waits for them, and closes what the
	// driver itself opened.
	Close() error
}

// Listener is the client as its driver sees it. Its methods never block and
// may be called from any goroutine, also from inside a Driver call. Signals may
// be lost, late or repeated: heartbeats make up for that, within a second.
type Listener interface {
	// ID is the client's random identity: ClientOf gives it for all its claims.
	ID() string

	// Granted says that a waiting claim was handed the lock.
	Granted(HandOff)

	// Wake asks the client to call Acquire for this claim now. A driver uses it
	// in place of Granted when a grant needs confirming.
	Wake(id string)

	// WakeAll wakes every waiting claim, after signals may have been missed.
	WakeAll()

	// Dropped says that the store no longer has this holder. A driver need not call
	// it: the next renewal finds that out too.
	Dropped(id string)

	// Recovering says that the store may have forgotten any write so far, and how much
	// of the recovery is left, which may be nothing. The client restores all its holders.
	// Unlike the other signals, it must not be lost.
	Recovering(left time.Duration)

	// Disconnected says that a connection broke, so that the client checks the incarnation
	// at once. On a store that can come back empty, the holder has to be there first.
	Disconnected()
}

// NopListener is a Listener that ignores all signals. Its value is its ID.
type NopListener string

// ID implements Listener.
func (l NopListener) ID() string { return string(l) }

// Granted implements Listener.
func (NopListener) Granted(HandOff) {}

// Wake implements Listener.
func (NopListener) Wake(string) {}

// WakeAll implements Listener.
func (NopListener) WakeAll() {}

// Dropped implements Listener.
func (NopListener) Dropped(string) {}

// Recovering implements Listener.
func (NopListener) Recovering(time.Duration) {}

// Disconnected implements Listener.
func (NopListener) Disconnected() {}
