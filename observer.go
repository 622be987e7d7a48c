package dibs

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Observer is told what happens to a client's locks, with the context of the
// call that asked for the lock. It is called from many goroutines, among them
// the one that renews, so it must return quickly.
type Observer func(context.Context, Event)

// EventKind says what happened. Later releases may add kinds.
type EventKind string

// Each EventWaiting is followed by one EventAcquired or EventFailed, and each
// EventAcquired by one EventReleased or EventLost.
const (
	EventWaiting       EventKind = "waiting"
	EventAcquired      EventKind = "acquired"
	EventFailed        EventKind = "failed"
	EventRenewalFailed EventKind = "renewal_failed"
	EventReleased      EventKind = "released"
	EventLost          EventKind = "lost"
)

// Event is one step in the life of a lease.
type Event struct {
	Kind  EventKind
	Name  string
	Once  bool // Name is a key of [Client.Once]
	Mode  Mode
	Token int64 // from EventAcquired on

	// Elapsed is the time since the call began, up to EventAcquired and EventFailed,
	// and the time held for the later kinds.
	Elapsed time.Duration

	// Err is why an acquisition or renewal failed or a lease was lost. For
	// EventReleased it is set if the store could not be told.
	Err error
}

func (c *Client) emit(ctx context.Context, event Event) {
	event.Name, event.Once = splitOnce(event.Name)
	for _, observer := range c.observers {
		observer(ctx, event)
	}
}

// reportWait tells of the start or the end of a wait.
func (c *Client) reportWait(ctx context.Context, kind EventKind, name string, mode driver.Mode, start time.Time, err error) {
	if c.observers != nil {
		c.emit(ctx, Event{Kind: kind, Name: name, Mode: Mode(mode), Elapsed: time.Since(start), Err: err})
	}
}

// reportLease tells of a lease that was handed out, timed from since.
func (c *Client) reportLease(l *Lease, kind EventKind, since time.Time, err error) {
	if c.observers != nil {
		c.emit(l.base, Event{Kind: kind, Name: l.name, Mode: Mode(l.asked), Token: l.token, Elapsed: time.Since(since), Err: err})
	}
}

func (c *Client) warn(l *Lease, message string, err error) {
	name, _ := splitOnce(l.name)
	c.logger.WarnContext(l.base, message, "name", name, "token", l.token, "error", err)
}

// losses is leases that were lost under Client.mu, to be reported outside it.
type losses []*Lease

func (c *Client) reportLosses(lost losses) {
	for _, l := range lost {
		c.reportLoss(l, l.grant.lost)
	}
}

func (c *Client) reportLoss(l *Lease, err error) {
	c.warn(l, "dibs: lock lost", err)
	c.reportLease(l, EventLost, l.began, err)
}

type failedRenewal struct {
	leases []*Lease
	err    error
}

func (c *Client) reportFailedRenewals(failed []failedRenewal) {
	for _, f := range failed {
		for _, l := range f.leases {
			c.warn(l, "dibs: renewal failed", f.err)
			c.reportLease(l, EventRenewalFailed, l.began, f.err)
		}
	}
}

func (c *Client) reportRelease(l *Lease, err error) {
	switch {
	case l.began.IsZero():
		return
	case errors.Is(err, ErrLost):
		c.reportLoss(l, err)
		return
	case err != nil:
		c.warn(l, "dibs: release failed", err)
	}
	c.reportLease(l, EventReleased, l.began, err)
}
