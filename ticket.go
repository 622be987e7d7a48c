package dibs

import (
	"cmp"
	"context"
	"time"

	"github.com/dibs/dibs/internal/core"
)

// Ticket stands for a lock that no process holds: see [Lease.Detach]. It is printable,
// safe in a shell word and in a URL, and says nothing of the store. Whoever has it and
// can reach the store has the lock, so keep it as you would a password.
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
	if detached.ID == "" {
		return "", err
	}
	return Ticket(detached.Ticket()), err
}

// Resume takes a ticket's lock over, ahead of its queue, as a renewed lease in the
// mode that it had. An exclusive one has a higher token.
//
// It spends the ticket: of two workers with the same one, one resumes and the other
// gets [ErrLost], as for a ticket that has expired or was broken. After
// [ErrUnavailable] or the end of ctx the ticket may be spent, and the lock is then free
// within one TTL.
func (c *Client) Resume(ctx context.Context, ticket Ticket, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(append([]Option{WithRenewal()}, opts...))
	if err != nil {
		return nil, err
	}
	detached, err := core.ParseTicket(string(ticket))
	if err != nil {
		return nil, err
	}
	lease, err := c.engine.Resume(ctx, detached, s)
	return (*Lease)(lease), err
}

// ExtendTicket keeps a ticket's lock for at least hold from now. It never shortens the
// time, or a call that arrived late could undo a later one. It returns [ErrLost] if the
// ticket is spent, expired or broken.
func (c *Client) ExtendTicket(ctx context.Context, ticket Ticket, hold time.Duration) error {
	detached, err := core.ParseTicket(string(ticket))
	if err = cmp.Or(c.unusable, err, core.CheckHold(hold)); err != nil {
		return err
	}
	return c.engine.ExtendDetached(ctx, detached, hold.Truncate(time.Millisecond))
}

// ReleaseTicket frees a ticket's lock. It returns [ErrLost] if the ticket is spent,
// expired or broken.
func (c *Client) ReleaseTicket(ctx context.Context, ticket Ticket) error {
	detached, err := core.ParseTicket(string(ticket))
	if err = cmp.Or(c.unusable, err); err != nil {
		return err
	}
	return c.engine.ReleaseDetached(ctx, detached)
}

// Name returns the name of the lock, or "" if the text is no ticket.
func (t Ticket) Name() string {
	detached, _ := core.ParseTicket(string(t))
	return detached.Name
}
