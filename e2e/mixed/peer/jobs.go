package peer

// The first release has none of this, and is built without this file.

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs"
)

// period is so long that a test stays within one.
const period = 10 * 365 * 24 * time.Hour

// Detach turns a lease into a ticket.
func (p *Peer) Detach(args Args, result *Result) error {
	ticket, err := p.leases.at(args.Lease).Detach(ctx, args.Hold)
	result.Ticket = string(ticket)
	return named(err)
}

// Resume turns a ticket into a lease.
func (p *Peer) Resume(args Args, result *Result) error {
	lease, err := p.clients.at(args.Client).Resume(ctx, dibs.Ticket(args.Ticket))
	if err == nil {
		result.Lease, result.Token = p.leases.add(lease), lease.Token()
	}
	return named(err)
}

// ExtendTicket gives a ticket a new hold.
func (p *Peer) ExtendTicket(args Args, _ *Result) error {
	return named(p.clients.at(args.Client).ExtendTicket(ctx, dibs.Ticket(args.Ticket), args.Hold))
}

// ReleaseTicket frees a ticket's lock.
func (p *Peer) ReleaseTicket(args Args, _ *Result) error {
	return named(p.clients.at(args.Client).ReleaseTicket(ctx, dibs.Ticket(args.Ticket)))
}

// OncePer offers to run a key's job in this period.
func (p *Peer) OncePer(args Args, result *Result) (err error) {
	result.Ran, err = p.clients.at(args.Client).OncePer(ctx, args.Name, period, func(context.Context, time.Time) error {
		time.Sleep(args.Work)
		if args.Fail {
			return errors.New("the job failed")
		}
		return nil
	}, dibs.WithWait(args.Wait))
	return named(err)
}

// Recall reads a key's record.
func (p *Peer) Recall(args Args, result *Result) (err error) {
	result.Once, result.Found, err = p.clients.at(args.Client).Recall(ctx, args.Name)
	return err
}

// Forget deletes a key's record.
func (p *Peer) Forget(args Args, result *Result) (err error) {
	result.Found, err = p.clients.at(args.Client).Forget(ctx, args.Name)
	return err
}
