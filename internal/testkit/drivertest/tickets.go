package drivertest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// ticket detaches a lock, and closes the client that took it.
func (w *world) ticket(name string, hold time.Duration, opts ...dibs.Option) (dibs.Ticket, int64) {
	w.Helper()
	c := w.client()
	lease := w.acquire(c, name, opts...)
	ticket, err := lease.Detach(w.ctx, hold)
	w.must(err)
	w.must(c.Close())
	return ticket, lease.Token()
}

// forgetIdentity removes the one record that tickets leave behind.
func (w *world) forgetIdentity() {
	w.Helper()
	key, _ := driver.SplitOnce(core.IdentityName())
	w.must(errOf(w.client().Forget(w.ctx, key)))
}

var noTicketChecks = checks{
	"Ticket_IsRefusedAndTheLeaseGoesOn": func(w *world) {
		lease := w.acquire(w.client(), "n")
		ticket, err := lease.Detach(w.ctx, time.Hour)
		w.wantErr(err, errors.ErrUnsupported)
		if ticket != "" {
			w.Fatalf("it came with the ticket %q", ticket)
		}
		w.wantValid(lease)
	},
}

var ticketChecks = checks{
	"Ticket_OutlivesItsClientAndItsTTL": func(w *world) {
		tickets, rival := map[dibs.Mode]dibs.Ticket{}, w.client()
		for mode, opt := range w.modes() {
			tickets[mode], _ = w.ticket(string(mode), 30*24*time.Hour, opt, w.short())
		}
		time.Sleep(w.TTL * 5 / 4)
		for mode, ticket := range tickets {
			w.wantBusy(rival, string(mode))
			waiter := w.enqueue(w.ctx, rival, string(mode))
			w.must(w.client().ReleaseTicket(w.ctx, ticket))
			w.must(w.granted(waiter).Release(w.ctx))
			w.wantErr(rival.ReleaseTicket(w.ctx, ticket), dibs.ErrLost)
		}
		w.forgetIdentity()
		w.wantNoResidue()
	},

	"Ticket_OfSeveralWorkersOneResumesAheadOfTheQueue": func(w *world) {
		ticket, token := w.ticket("n", time.Hour)
		waiter, workers := w.enqueue(w.ctx, w.client(), "n"), w.clients(2, w.short())
		var resumed atomic.Pointer[dibs.Lease]
		w.together(6, func(i int) error {
			lease, err := workers[i%2].keep(workers[i%2].Resume(w.ctx, ticket))
			if errors.Is(err, dibs.ErrLost) {
				return nil
			} else if err == nil && resumed.Swap(lease) != nil {
				return errors.New("two workers resumed")
			}
			return err
		})
		lease := resumed.Load()
		if lease == nil || lease.Token() <= token {
			w.Fatalf("after token %d the lease is %v", token, lease)
		}
		w.wantErr(workers[0].ExtendTicket(w.ctx, ticket, time.Hour), dibs.ErrLost)
		time.Sleep(w.TTL * 5 / 4)
		w.wantValid(lease)
		w.wantPending(waiter)
		w.must(lease.Release(w.ctx))
		if next := w.granted(waiter).Token(); next <= lease.Token() {
			w.Fatalf("token %d came after %d", next, lease.Token())
		}
	},

	"Ticket_KeepsItsLabelAndTellsAHeldLockFromAFreeOne": func(w *world) {
		ticket, _ := w.ticket("n", time.Hour, dibs.WithLabel("job 7"))
		c := w.client()
		lease, err := c.keep(c.Resume(w.ctx, ticket))
		w.must(err)
		if label := w.inspect(c, "n").Holders[0].Label; label != "job 7" {
			w.Fatalf("the label is %q", label)
		}
		w.wantErr(errOf(c.Resume(w.ctx, ticket)), dibs.ErrLost, dibs.ErrBusy)
		w.must(lease.Release(w.ctx))
		if _, err := c.Resume(w.ctx, ticket); !errors.Is(err, dibs.ErrLost) || errors.Is(err, dibs.ErrBusy) || errors.Is(err, dibs.ErrInvalid) {
			w.Fatalf("a free lock gave %v", err)
		}
	},

	"Ticket_OfAnotherStoreIsInvalid": func(w *world) {
		const ticket = "dibs1.8PR8XTAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmIDAwMDAwMDAwYTFiMmMzZDRlNWY2MGExYjJjM2Q0ZTA1IGV4Y2x1c2l2ZSAwIG4"
		w.wantErr(w.client().ReleaseTicket(w.ctx, ticket), dibs.ErrInvalid)
	},

	"Ticket_SurvivesLostReplies": func(w *world) {
		c := w.client()
		lease := w.acquire(c, "n")
		c.tap.lostReplies.Store(1)
		ticket, err := lease.Detach(w.ctx, time.Hour)
		w.must(err)
		c.tap.lostReplies.Store(1)
		lease, err = c.keep(c.Resume(w.ctx, ticket))
		w.must(err)

		c.tap.lostReplies.Store(1 << 30)
		ticket, err = lease.Detach(w.ctx, time.Hour)
		w.wantErr(err, dibs.ErrUnavailable)
		c.tap.lostReplies.Store(0)
		w.must(c.Close())
		w.must(w.client().ReleaseTicket(w.ctx, ticket))
		w.wantFree(w.client(), "n")
	},

	"Ticket_EndsWhenItExpiresOrIsBroken": func(w *world) {
		c := w.client()
		expiring, _ := w.ticket("expiring", 200*time.Millisecond)
		w.acquire(c, "expiring")
		broken, _ := w.ticket("broken", time.Hour)
		w.wantBroken(c, "broken", w.inspect(c, "broken").Holders[0].ID, true)
		for _, ticket := range []dibs.Ticket{expiring, broken} {
			w.wantErr(errOf(c.Resume(w.ctx, ticket)), dibs.ErrLost)
			w.wantErr(c.ExtendTicket(w.ctx, ticket, time.Hour), dibs.ErrLost)
			w.wantErr(c.ReleaseTicket(w.ctx, ticket), dibs.ErrLost)
		}
		w.wantBusy(w.client(), "expiring")
		w.must(c.Do(w.ctx, "broken", func(context.Context) error { return nil }, dibs.WithWait(0)))
	},
}
