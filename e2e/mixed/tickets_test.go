package mixed

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// checkTicketsBeside checks this checkout's tickets against a release that has none on that store.
func checkTicketsBeside(t *testing.T, s store, checkout, release version) {
	url := s.urlOf(t, "tickets"+release.name)
	current, old := checkout.open(t, url), release.open(t, url)
	enqueue := func(t *testing.T, name string) <-chan lease {
		waiter := old.start(t, peer.Args{Name: name, Wait: rig.Timeout})
		rig.Eventually(t, "the release waits", func() error {
			if status := old.inspect(t, name); len(status.Holders) != 1 || len(status.Waiters) != 1 {
				return fmt.Errorf("it sees %+v", status)
			}
			return nil
		})
		return waiter
	}

	t.Run("ItWaitsBehindATicketThatItCannotUse", func(t *testing.T) {
		for name, mode := range map[string]peer.Args{"exclusive": {}, "shared": {Shared: true}, "permit": {Limit: 2}} {
			mode.Name = name
			holder := current.acquire(t, mode)
			ticket := holder.detach(t)
			for _, use := range []string{"Resume", "ExtendTicket", "ReleaseTicket"} {
				if _, err := old.call(use, peer.Args{Ticket: ticket, Hold: time.Hour}); err == nil || !strings.Contains(err.Error(), "unsupported") {
					t.Fatalf("the release's %s gave %v", use, err)
				}
			}
			waiter := enqueue(t, name)
			current.must(t, "ExtendTicket", peer.Args{Ticket: ticket, Hold: 24 * time.Hour})
			if holders := old.inspect(t, name).Holders; len(waiter) > 0 || holders[0].Remaining < 23*time.Hour {
				t.Fatalf("the release sees the holders %+v", holders)
			}
			current.must(t, "ReleaseTicket", peer.Args{Ticket: ticket})
			granted(t, waiter).wantAfter(t, holder)
		}
	})

	t.Run("G7_ItWaitsBehindAResumedTicket", func(t *testing.T) {
		holder := current.acquire(t, peer.Args{Name: "resumed"})
		waiter := enqueue(t, "resumed") // its token is as close to the holder's as can be
		for range 3 {
			resumed := lease{client: current, Result: current.must(t, "Resume", peer.Args{Ticket: holder.detach(t)})}
			t.Cleanup(func() { _ = resumed.release() })
			resumed.wantAfter(t, holder)
			resumed.wantValid(t)
			holder = resumed
		}
		if len(waiter) > 0 {
			t.Fatalf("the wait ended before the release, with %+v", <-waiter)
		}
		must(t, holder.release())
		granted(t, waiter).wantAfter(t, holder)
	})

	t.Run("ItBreaksATicket", func(t *testing.T) {
		ticket := current.acquire(t, peer.Args{Name: "broken"}).detach(t)
		if !old.must(t, "Break", peer.Args{Name: "broken", HolderID: old.inspect(t, "broken").Holders[0].ID}).Broken {
			t.Fatal("the ticket was not broken")
		}
		if _, err := current.call("Resume", peer.Args{Ticket: ticket}); !errors.Is(err, peer.ErrLost) {
			t.Fatalf("the resumption gave %v", err)
		}
		old.acquire(t, peer.Args{Name: "broken"}).wantValid(t)
	})
}
