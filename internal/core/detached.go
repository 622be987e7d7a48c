package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const ticketGone = "is not held for this ticket: it was spent, has expired, or was broken"

// Resume takes a ticket's locks over, all or none. The leases are in the ticket's order.
func (e *Engine) Resume(ctx context.Context, t Ticket, s Settings) ([]*Lease, error) {
	leases := make([]*Lease, len(t))
	unlimited := s // the limits on time count only once the ticket's steps have ended
	unlimited.MaxHold, unlimited.Renewed = 0, true
	// Two workers with one ticket go in the same order, so the first lock decides between them.
	for i, d := range t {
		lease, err := e.takeOverDetached(ctx, d, unlimited)
		if err != nil {
			if i == 0 {
				return nil, err
			}
			e.giveUp(ctx, t[:i], leases[:i])
			_ = e.ReleaseTicket(context.WithoutCancel(ctx), t[i:]) // the ticket is spent, so nobody else would
			return nil, fmt.Errorf("%w; the ticket was for several locks, and is now spent for all", err)
		}
		leases[i] = lease
	}
	for i, d := range t {
		if err := cmp.Or(e.awaitSteps(ctx, d, func() {}), leases[i].check()); err != nil {
			e.giveUp(ctx, t, leases)
			return nil, err
		}
	}
	if unlimited.Terms != s.Terms {
		now := e.lock()
		defer e.unlock()
		e.limit(claimsOf(leases), s, now)
	}
	return leases, nil
}

// giveUp ends leases that took the place of t. One under which a step may still run is left to expire.
func (e *Engine) giveUp(ctx context.Context, t Ticket, leases []*Lease) {
	for i, l := range leases {
		if e.awaitSteps(ctx, t[i], func() {}) == nil {
			_ = l.Release()
			continue
		}
		now := e.lock()
		l.abandon(now)
		e.reportRelease(l, nil)
		e.unlock()
	}
}

func (e *Engine) takeOverDetached(ctx context.Context, d Detached, s Settings) (*Lease, error) {
	if err := e.releaseFormerID(ctx, d); err != nil {
		return nil, err
	}
	if s.Label == "" {
		status, err := e.Inspect(ctx, d.Name)
		if err != nil {
			return nil, err
		}
		s.Label = holderIn(status, d.ID).Owner.Label
	}
	s.Mode, s.Limit, s.single, s.Reenter, s.resumes = d.Mode, d.Limit, true, false, d.ID
	s.HasPriority, s.Weight = false, 0
	lease, err := e.Acquire(ctx, d.Name, s)
	if errors.Is(err, ErrLost) {
		err = e.withHolder(ctx, d.Name, e.notFound(ctx, d))
	}
	return lease, err
}

// holderIn returns the holder with this ID, or the zero one.
func holderIn(status driver.Status, id string) driver.Entry {
	if i := slices.IndexFunc(status.Holders, func(h driver.Entry) bool { return h.ID == id }); i >= 0 {
		return status.Holders[i]
	}
	return driver.Entry{}
}

// withHolder adds to a lost ticket's error whether anyone has the lock now.
func (e *Engine) withHolder(ctx context.Context, name string, lost error) error {
	if !errors.Is(lost, ErrLost) {
		return lost
	}
	status, err := e.Inspect(ctx, name)
	switch {
	case err != nil:
		return fmt.Errorf("%w; %w", lost, err)
	case len(status.Holders) > 0:
		return fmt.Errorf("%w; %w", lost, e.config.Busy(name, &status.Holders[0]))
	}
	return fmt.Errorf("%w; the lock is free", lost)
}

// ExtendTicket keeps a ticket's locks for at least hold from now.
func (e *Engine) ExtendTicket(ctx context.Context, t Ticket, hold time.Duration) error {
	return t.each(func(d Detached) error { return e.transferDetached(ctx, d, d.ID, hold) })
}

// ReleaseTicket frees those of a ticket's locks that it still has.
func (e *Engine) ReleaseTicket(ctx context.Context, t Ticket) error {
	return t.each(func(d Detached) error { return e.releaseDetached(ctx, d) })
}

// each calls do for all the holders side by side. A loss comes last among the errors, since after
// any other a lock may still be held.
func (t Ticket) each(do func(Detached) error) error {
	errs := make([]error, len(t))
	var calls sync.WaitGroup
	for i, d := range t {
		calls.Go(func() { errs[i] = do(d) })
	}
	calls.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, ErrLost) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}

// releaseDetached first makes the holder one that soon expires by itself. That spends the ticket for
// good, which a Release need not do, and it tells the ticket's steps to end.
func (e *Engine) releaseDetached(ctx context.Context, d Detached) error {
	leaving := Detached{Name: d.Name, ID: driver.NewID(e.id), Mode: d.Mode, Limit: d.Limit}
	if err := e.transferDetached(ctx, d, leaving.ID, stepsTimeout); err != nil {
		return err
	}
	if e.awaitSteps(ctx, d, func() { _ = e.transferDetached(ctx, leaving, leaving.ID, stepsTimeout) }) == nil {
		_ = e.releaseID(ctx, d, leaving.ID)
	}
	return nil
}

func (e *Engine) transferDetached(ctx context.Context, d Detached, id string, ttl time.Duration) error {
	if err := e.releaseFormerID(ctx, d); err != nil {
		return err
	}
	req := driver.Request{Name: d.Name, ID: id, Mode: d.Mode, Limit: d.Limit, TTL: ttl}
	reply, err := fetch(ctx, e, &e.upkeep, func(ctx context.Context) (driver.Reply, error) {
		return e.store.Transfer(ctx, driver.Transfer{Request: req, From: d.ID})
	})
	if err == nil && !reply.Granted {
		err = e.notFound(ctx, d)
	}
	return err
}

// releaseFormerID keeps out a Detach that is still on its way, or a ticket that was found dead
// could come alive with nobody to release it (G9).
func (e *Engine) releaseFormerID(ctx context.Context, d Detached) error {
	switch {
	case !e.can.Tickets && d.origin.store != 0:
		return fmt.Errorf("the ticket for %q is another store's: %w", d.Name, driver.ErrNoTickets)
	case !e.can.Tickets:
		return driver.ErrNoTickets
	case d.From == "":
		return nil
	}
	return e.releaseID(ctx, d, d.From)
}

func (e *Engine) releaseID(ctx context.Context, d Detached, id string) error {
	return e.await(ctx, &e.upkeep, func(ctx context.Context) error {
		_, err := e.store.Release(ctx, driver.Request{Name: d.Name, ID: id, Mode: d.Mode, Limit: d.Limit})
		return err
	})
}
