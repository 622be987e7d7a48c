package sqltest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// BehindSplitter checks a store whose backends send plain reads to a replica that has
// the tables, and none of the rows that are written from now on (G11).
func BehindSplitter(t *testing.T, s Store) {
	runs := 0
	for range 2 {
		result, err := s.Client(t).Once(t.Context(), "key", time.Hour, func(context.Context) ([]byte, error) {
			runs++
			return []byte("result"), nil
		})
		Must(t, err)
		if runs != 1 || string(result.Value) != "result" {
			t.Fatalf("got %+v after %d runs", result, runs)
		}
	}

	holder, waiter := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, Direct))
	for _, mode := range []driver.Mode{driver.Exclusive, driver.Shared} {
		held := holder.Claim(string(mode), mode, true)
		wanted := waiter.Claim(held.Name, driver.Exclusive, false)
		waiter.Ask(wanted, false)
		if renewal := holder.Renew(t.Context(), []driver.Request{held})[0]; !renewal.Held {
			t.Fatalf("a %s holder's renewal gave %+v", mode, renewal)
		}
		holder.Drop(held)
		waiter.Await(wanted)
		waiter.Ask(wanted, true)
		waiter.Drop(wanted)
	}

	late := holder.Request("late", driver.Exclusive)
	Must(t, errorOf(holder.Release(t.Context(), InDoubt(late))))
	holder.Ask(late, false)

	client := s.Client(t)
	Together(t, 20, func(i int) error { return client.Do(t.Context(), strconv.Itoa(i), Nothing, dibs.WithWait(0)) })
	Contend(t, s)
	manyPermits(t, s)

	// Owners, steps, --supersede and nested commands all decide on what Inspect shows.
	lease := Hold(t, client, "seen")
	if status, err := s.Client(t).Inspect(t.Context(), "seen"); err != nil || len(status.Holders) != 1 {
		t.Fatalf("a lock that is held shows as %+v (%v)", status, err)
	}
	Must(t, lease.Release(t.Context()))
}
