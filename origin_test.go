package dibs_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
)

// reached is a store as Open would give it.
type reached struct {
	driver.Driver
	address string
}

func (r reached) Capabilities() driver.Capabilities {
	can := r.Driver.Capabilities()
	can.Address = r.address
	return can
}

func TestAMissingTicketIsToldFromAnotherStores(t *testing.T) {
	for name, test := range map[string]struct {
		same          bool
		recovery      time.Duration
		from, to      string
		lost, invalid bool
	}{
		"the same store by another address": {same: true, recovery: recoveryTime, from: "a", to: "b", lost: true},
		"another store":                     {recovery: recoveryTime, from: "a", to: "b", invalid: true},
		"another by the same address":       {from: "a", to: "a", invalid: true},
		"one that has forgotten all":        {recovery: recoveryTime, from: "a", to: "a", lost: true},
		"one that may be either":            {recovery: recoveryTime, to: "a", lost: true, invalid: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				open := func(memory *memstore.Memory, address string) (fixture, *dibs.Client) {
					f := fixture{t, driver.NewBackend(func(l driver.Listener) (driver.Driver, error) {
						return reached{memory.Attach(l, test.recovery), address}, nil
					})}
					c, _ := f.client()
					return f, c
				}
				memory := memstore.New()
				f, maker := open(memory, test.from)
				ticket := f.detach(f.acquire(maker, "n"), time.Second)
				time.Sleep(time.Minute)
				if !test.same {
					memory = memstore.New()
				}
				f, c := open(memory, test.to)
				for range 2 { // before the store has an identity of its own, and after
					_, resumed := c.Resume(bg, ticket)
					for _, err := range []error{resumed, c.ExtendTicket(bg, ticket, time.Hour), c.ReleaseTicket(bg, ticket)} {
						if errors.Is(err, dibs.ErrLost) != test.lost || errors.Is(err, dibs.ErrInvalid) != test.invalid {
							t.Errorf("the error is %v", err)
						}
					}
					f.detach(f.acquire(c, "other"), time.Second)
				}
			})
		})
	}
}

func TestClientsThatMakeAStoresFirstTicketsTogetherAgreeOnItsIdentity(t *testing.T) {
	inBubble(t, func(f fixture) {
		tickets := make(chan dibs.Ticket)
		for _, name := range []string{"a", "b", "c"} {
			c, link := f.client()
			lease := f.acquire(c, name)
			link.delay(time.Millisecond, time.Millisecond)
			go func() {
				ticket, _ := lease.Detach(bg, time.Second)
				tickets <- ticket
			}()
		}
		c, _ := f.client()
		for range 3 {
			ticket := <-tickets
			time.Sleep(time.Minute)
			f.want(c.ReleaseTicket(bg, ticket), dibs.ErrLost)
		}
	})
}
