package dibs

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// Observer is told what happens to a client's locks, with the context of the
// call that asked for the lock. It runs on goroutines of the client's, many at a
// time, and gets the events of one acquisition in order.
//
// A call waits at most 100 ms for its events to be observed. An observer that takes
// longer or panics does not affect any lock. One that falls 100,000 events behind
// misses whole acquisitions until it has caught up.
type Observer func(context.Context, Event)

// EventKind says what happened. Later releases may add kinds.
type EventKind string

// Each EventWaiting is followed by one EventAcquired or EventFailed, and each
// EventAcquired by one EventReleased or EventLost.
const (
	EventWaiting       EventKind = "waiting"        // a call has asked for a lock
	EventOutage        EventKind = "outage"         // a waiter cannot reach the store, and waits on
	EventRecovery      EventKind = "recovery"       // the store may have forgotten locks: a waiter waits on, and a holder puts its own back
	EventAcquired      EventKind = "acquired"       // the call has got its lock
	EventFailed        EventKind = "failed"         // or has given up
	EventRenewalFailed EventKind = "renewal_failed" // the lease is still valid, and the client tries again
	EventReleased      EventKind = "released"       // the lease was given back
	EventLost          EventKind = "lost"           // it ended before that
)

// Event is one moment in the life of a lease.
type Event struct {
	Kind  EventKind // what happened
	Name  string    // of the lock
	Once  bool      // Name is a key of [Client.Once]
	Mode  Mode      // in which it is held or wanted
	Token int64     // from EventAcquired on

	// Elapsed is the time since the call began, up to EventAcquired and EventFailed,
	// and the time held for the later kinds.
	Elapsed time.Duration

	// Err is why an acquisition or a call to the store failed, or a lease was lost.
	// For EventReleased it is set if the store could not be told.
	Err error

	// Holder, for EventAcquired and EventFailed, is the last holder that the call saw in its
	// way. It is nil if there was none, or the store did not tell.
	Holder *Claim
}

func (o Observer) hear(ctx context.Context, r core.Report) {
	name, once := driver.SplitOnce(r.Name)
	o(ctx, Event{Kind: EventKind(r.Kind), Name: name, Once: once, Mode: Mode(r.Mode), Token: r.Token, Elapsed: r.Elapsed, Err: r.Err, Holder: exportHolder(r.Holder)})
}
