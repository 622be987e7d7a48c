package dibs_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

const month = 30 * 24 * time.Hour

func (f fixture) detach(lease *dibs.Lease, hold time.Duration) dibs.Ticket {
	f.Helper()
	ticket, err := lease.Detach(bg, hold)
	f.want(err, nil)
	return ticket
}

func (f fixture) wantFree(name string, free bool) {
	f.Helper()
	c, _ := f.client()
	if holders := f.status(c, name).Holders; free != (holders == nil) {
		f.Fatalf("%q has the holders %+v", name, holders)
	}
}

func TestADetachedLockOutlivesItsClientAndIsResumedAheadOfTheQueue(t *testing.T) {
	inBubble(t, func(f fixture) {
		var w witness
		first, _ := f.client(w.options()...)
		lease := f.acquire(first, "n")
		ticket := f.detach(lease, month)
		f.want(context.Cause(lease.Context()), context.Canceled)
		f.want(lease.Release(bg), nil)
		f.want(first.Close(), nil)
		if kinds, _ := w.heard(); len(kinds) != 3 || kinds[2] != dibs.EventReleased {
			f.Fatalf("the observer heard %v", kinds)
		}

		time.Sleep(month - time.Minute)
		second, _ := f.client(dibs.WithShared(), dibs.WithoutRenewal())
		waiter := start(func() error { return second.Do(bg, "n", nothing) })
		resumed, err := second.Resume(bg, ticket)
		f.want(err, nil)
		time.Sleep(2 * time.Minute)
		if resumed.Token() <= lease.Token() || len(waiter) > 0 {
			f.Fatalf("token %d after %d, and %d waiters went ahead", resumed.Token(), lease.Token(), len(waiter))
		}
		f.release(resumed)
		f.want(<-waiter, nil)
	})
}

func TestATicketThatIsSpentExpiredOrBrokenIsLost(t *testing.T) {
	for how, end := range map[string]func(fixture, *dibs.Client, dibs.Ticket){
		"resumed": func(f fixture, c *dibs.Client, ticket dibs.Ticket) {
			lease, err := c.Resume(bg, ticket)
			f.want(err, nil)
			f.Cleanup(func() { f.release(lease) })
		},
		"released": func(f fixture, c *dibs.Client, ticket dibs.Ticket) { f.want(c.ReleaseTicket(bg, ticket), nil) },
		"expired":  func(fixture, *dibs.Client, dibs.Ticket) { time.Sleep(time.Hour) },
		"broken": func(f fixture, c *dibs.Client, _ dibs.Ticket) {
			_, _ = c.Break(bg, "n", f.status(c, "n").Holders[0].ID)
		},
	} {
		t.Run(how, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				c, _ := f.client()
				ticket := f.detach(f.acquire(c, "n"), time.Hour)
				end(f, c, ticket)
				_, err := c.Resume(bg, ticket)
				f.want(err, dibs.ErrLost)
				f.want(c.ExtendTicket(bg, ticket, time.Hour), dibs.ErrLost)
				f.want(c.ReleaseTicket(bg, ticket), dibs.ErrLost)
				f.wantFree("n", how != "resumed")
			})
		})
	}
}

func TestALeaseThatCannotBeDetachedIsLeftAsItWas(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		refuse := func(ctx context.Context, lease *dibs.Lease, hold time.Duration, want error) error {
			ticket, err := lease.Detach(ctx, hold)
			f.want(err, want)
			if ticket != "" {
				f.Errorf("it gave the ticket %s", ticket)
			}
			return lease.Extend(bg)
		}
		own := func(ctx context.Context) error {
			return refuse(ctx, dibs.FromContext(ctx, "n"), time.Hour, dibs.ErrInvalid)
		}
		f.want(c.Do(bg, "n", own), nil)
		f.want(c.DoAll(bg, []string{"l", "m", "n"}, own), nil)
		f.want(c.Lead(bg, "n", own), nil)
		f.want(c.DoAny(bg, []string{"n"}, func(ctx context.Context, _ string) error { return own(ctx) }), nil)

		outer := f.acquire(c, "n")
		inner := f.acquireIn(outer.Context(), c, "n")
		f.want(errors.Join(refuse(bg, outer, time.Hour, dibs.ErrInvalid), refuse(bg, inner, time.Hour, dibs.ErrInvalid)), nil)
		f.release(inner)
		f.want(errors.Join(refuse(bg, outer, 99*time.Millisecond, dibs.ErrInvalid), refuse(bg, outer, month+1, dibs.ErrInvalid)), nil)
		f.want(refuse(inner.Context(), outer, time.Hour, context.Canceled), nil)
		f.release(outer)
		f.want(refuse(bg, outer, time.Hour, dibs.ErrLost), dibs.ErrLost)

		plain := dibs.New(driver.NewBackend(func(l driver.Listener) (driver.Driver, error) {
			store, err := driver.Attach(f.backend, l)
			return withoutTickets{store}, err
		}))
		defer plain.Close()
		lease := f.acquire(plain, "n")
		f.want(refuse(bg, lease, time.Hour, errors.ErrUnsupported), nil)
		f.release(lease)
	})
}

func TestARenewalThatArrivesAfterDetachDoesNotCutItShort(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		lease := f.acquire(c, "n")
		link.delay(2*time.Second, 0)
		time.Sleep(ttl/3 + time.Second)
		link.delay(0, 0)
		ticket := f.detach(lease, month)
		time.Sleep(time.Hour)
		f.want(c.ReleaseTicket(bg, ticket), nil)
	})
}

func TestAnExtensionThatArrivesLateDoesNotUndoALaterOne(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		ticket := f.detach(f.acquire(c, "n"), time.Minute)
		f.want(c.ExtendTicket(bg, ticket, month), nil)
		f.want(c.ExtendTicket(bg, ticket, time.Second), nil)
		time.Sleep(time.Hour)
		f.want(c.ReleaseTicket(bg, ticket), nil)
	})
}

func TestG9_ATicketThatWasFoundDeadDoesNotComeAliveWithALateDetach(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		other, _ := f.client()
		lease := f.acquire(c, "n")
		link.delay(time.Second, 0)
		ctx, cancel := context.WithTimeout(bg, 50*time.Millisecond)
		defer cancel()
		ticket, err := lease.Detach(ctx, month)
		f.want(err, dibs.ErrUnavailable)
		f.want(other.ReleaseTicket(bg, ticket), dibs.ErrLost)
		time.Sleep(time.Minute)
		f.wantFree("n", true)
	})
}

func TestALostReplyToDetachOrResume(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.repliesToLose.Store(1)
		ticket := f.detach(f.acquire(c, "n"), time.Hour)
		link.repliesToLose.Store(1)
		lease, err := c.Resume(bg, ticket)
		f.want(err, nil)

		link.repliesToLose.Store(100)
		ticket, err = lease.Detach(bg, time.Hour)
		f.want(err, dibs.ErrUnavailable)
		time.Sleep(time.Minute)
		f.wantFree("n", false)

		_, err = c.Resume(bg, ticket)
		f.want(err, dibs.ErrUnavailable)
		time.Sleep(ttl)
		f.wantFree("n", true)
	})
}

func TestDetachKeepsItsDeadlineAndGoesOnBehindIt(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		other, _ := f.client()
		lease := f.acquire(c, "n")
		link.delay(time.Second, 0)
		ctx, cancel := context.WithTimeout(bg, 50*time.Millisecond)
		defer cancel()
		ticket, err := lease.Detach(ctx, time.Hour)
		f.want(err, dibs.ErrUnavailable, context.DeadlineExceeded)
		f.want(c.Close(), nil)
		f.want(other.ReleaseTicket(bg, ticket), nil)
	})
}

func TestATicketIsOneSafeWordThatNamesItsLock(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		for _, name := range []string{"n", ` a b/"c" $(d) 'é' `, strings.Repeat("锁", 170)} {
			ticket := f.detach(f.acquire(c, name, dibs.WithLimit(1_000_000)), time.Hour)
			if ticket.Name() != name || url.QueryEscape(string(ticket)) != string(ticket) {
				f.Errorf("%q has the ticket %s", name, ticket)
			}
			f.want(c.ReleaseTicket(bg, " "+ticket+"\r\n"), nil)
		}
	})
}

// Users keep tickets, so this one has to stay readable.
func TestATicketOfFormat1IsRead(t *testing.T) {
	const ticket dibs.Ticket = "dibs1.7ANRZzAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmIGZlZGNiYTk4NzY1NDMyMTBmZWRjYmE5ODc2NTQzMjEwIHBlcm1pdCAyIGRlcGxveSBwcm9k"
	inBubble(t, func(f fixture) {
		c, link := f.client()
		_, err := link.Acquire(bg, driver.Request{Name: "deploy prod", ID: strings.Repeat("0123456789abcdef", 2), Mode: driver.Permit, Limit: 2, TTL: time.Hour})
		f.want(err, nil)
		lease, err := c.Resume(bg, ticket)
		f.want(err, nil)
		f.release(lease)
	})
}

func TestAMangledTicketIsInvalidAndChangesNothing(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		ticket := f.detach(f.acquire(c, "n"), time.Hour)
		mangled := []dibs.Ticket{"n", "-", `"` + ticket + `"`, ticket + "A", "dibs2" + ticket[5:], dibs.Ticket(strings.ToLower(string(ticket)))}
		for i := range len(ticket) {
			mangled = append(mangled, ticket[:i], ticket[:i]+map[bool]dibs.Ticket{true: "B", false: "A"}[ticket[i] == 'A']+ticket[i+1:])
		}
		for _, bad := range mangled {
			_, err := c.Resume(bg, bad)
			f.want(err, dibs.ErrInvalid)
			f.want(c.ExtendTicket(bg, bad, time.Second), dibs.ErrInvalid)
			f.want(c.ReleaseTicket(bg, bad), dibs.ErrInvalid)
			if bad.Name() != "" || strings.Contains(err.Error(), string(ticket[6:20])) {
				f.Errorf("%q: name %q, error %v", bad, bad.Name(), err)
			}
		}
		f.want(c.ExtendTicket(bg, ticket, 0), dibs.ErrInvalid)
		time.Sleep(time.Minute)
		f.want(c.ReleaseTicket(bg, ticket), nil)
	})
}

type withoutTickets struct{ driver.Driver }

func (withoutTickets) Capabilities() driver.Capabilities { return driver.Capabilities{} }
