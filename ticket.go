package dibs

import (
	"cmp"
	"context"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// Ticket stands for a lock that no process holds: see [Lease.Detach]. It is printable,
// safe in a shell word and in a URL, and does not tell where the store is. Whoever has it
// and can reach the store has the lock, so keep it as you would a password.
//
// A client of another store refuses it with [ErrInvalid]. A store that has lost all its
// data looks like another one, unless it is of a kind that has a recovery and [Open] reached
// it by the same URL both times. On such a store, a client from [New] cannot tell the two
// apart, and the error matches [ErrLost] too.
type Ticket string

// Detach ends the lease, but keeps its lock for hold, from 100 ms to 30 days, with
// nobody renewing it. The client may then close. Any client of the store can go on with
// the ticket: see [Client.Resume], [Client.ExtendTicket] and [Client.ReleaseTicket].
//
// If the outcome is unknown, the ticket comes back with the error: the lock is then
// either kept for it, or free within the lease's TTL. After [ErrInvalid] the lease is
// as it was. That is the error for a lease that is re-entered, has a weight above 1, or belongs
// to [Client.Do] or the like. So it is after [errors.ErrUnsupported] from ZooKeeper and Redlock.
func (l *Lease) Detach(ctx context.Context, hold time.Duration) (Ticket, error) {
	if err := core.CheckHold(hold); err != nil {
		return "", err
	}
	detached, err := l.core().Detach(ctx, hold.Truncate(time.Millisecond))
	if detached == nil {
		return "", err
	}
	return Ticket(detached.Text()), err
}

// Resume takes a ticket's lock over, ahead of its queue, as a renewed lease in the
// mode that it had. An exclusive one has a higher token. It keeps its label, unless the
// client or the call has one.
//
// It spends the ticket: of two workers with the same one, one resumes and the other
// gets [ErrLost], as for a ticket that has expired or was broken. That error also
// matches [ErrBusy] if anyone holds the lock now. Neither says whether the work was done:
// see [Client.Once]. After [ErrUnavailable] or the end of ctx the ticket may be spent, and
// the lock is then free within one TTL.
//
// A ticket for several locks, which only the dibs command makes, is [ErrInvalid] here. On etcd,
// a lock that was resumed some 60 times ahead of one waiter gives [errors.ErrUnsupported]. After
// either, the ticket is as it was.
func (c *Client) Resume(ctx context.Context, ticket Ticket, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(append([]Option{WithRenewal()}, opts...))
	if err != nil {
		return nil, err
	}
	detached, err := core.ParseTicket(string(ticket))
	if err != nil {
		return nil, err
	}
	if len(detached) > 1 {
		return nil, driver.Invalidf("the ticket is for %d locks, and a lease is for one: resume it with the dibs command", len(detached))
	}
	leases, err := c.engine.Resume(ctx, detached, s)
	if err != nil {
		return nil, err
	}
	return (*Lease)(leases[0]), nil
}

// ExtendTicket keeps a ticket's lock for at least hold from now. It never shortens the
// time, or a call that arrived late could undo a later one. It returns [ErrLost] if the
// ticket is spent, expired or broken.
func (c *Client) ExtendTicket(ctx context.Context, ticket Ticket, hold time.Duration) error {
	detached, err := core.ParseTicket(string(ticket))
	if err = cmp.Or(c.unusable, err, core.CheckHold(hold)); err != nil {
		return err
	}
	return c.engine.ExtendTicket(ctx, detached, hold.Truncate(time.Millisecond))
}

// ReleaseTicket frees a ticket's lock. It returns [ErrLost] if the ticket is spent,
// expired or broken. If a command is running under the ticket, by dibs run --keep, it waits
// until that has been ended. So does [Client.Resume].
func (c *Client) ReleaseTicket(ctx context.Context, ticket Ticket) error {
	detached, err := core.ParseTicket(string(ticket))
	if err = cmp.Or(c.unusable, err); err != nil {
		return err
	}
	return c.engine.ReleaseTicket(ctx, detached)
}

// Name returns the name of the lock, or of the first of several. It is "" if the text is no ticket.
func (t Ticket) Name() string {
	detached, err := core.ParseTicket(string(t))
	if err != nil {
		return ""
	}
	return detached[0].Name
}
