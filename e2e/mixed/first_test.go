package mixed

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// checkJobsWithFirst checks what this checkout stores for tickets and periods against a
// release that has neither.
func checkJobsWithFirst(t *testing.T, s store, release version) {
	url := s.urlOf(t, "jobs"+release.name)
	locks, err := dibs.Open(t.Context(), url, dibs.WithTTL(30*time.Second))
	must(t, err)
	defer locks.Close()
	old := release.open(t, url)

	_, err = locks.OncePer(t.Context(), "job", time.Hour, func(context.Context, time.Time) error { return nil })
	must(t, err)
	if _, err := old.call("Once", peer.Args{Name: "job", Wait: rig.Timeout}); err == nil || !strings.Contains(err.Error(), "upgrade dibs") {
		t.Fatalf("the release met a period's record with %v", err)
	}
	for _, value := range []string{"first", "second"} {
		if found, err := locks.Forget(t.Context(), "job"); !found || err != nil {
			t.Fatalf("Forget gave %v, %v", found, err)
		}
		old.must(t, "Once", peer.Args{Name: "job", Value: []byte(value), Wait: rig.Timeout})
		if result, _, err := locks.Recall(t.Context(), "job"); string(result.Value) != value || result.Remaining < 50*time.Minute {
			t.Fatalf("Recall gave %+v, %v, want %q", result, err, value)
		}
	}
	if !s.noTickets {
		checkTicketsWithRelease(t, locks, old, func() client { return release.open(t, url) })
	}
}

func checkTicketsWithRelease(t *testing.T, locks *dibs.Client, old client, openOld func() client) {
	tickets := map[string]dibs.Ticket{}
	for name, mode := range map[string]dibs.Option{"exclusive": dibs.WithExclusive(), "shared": dibs.WithShared()} {
		lease, err := locks.Acquire(t.Context(), name, mode)
		if err == nil {
			tickets[name], err = lease.Detach(t.Context(), 30*24*time.Hour)
			_ = lease.Release(t.Context())
		}
		must(t, err)
	}
	time.Sleep(1100 * time.Millisecond) // after which a new SQL client's first sweep takes idle rows
	sweeper := openOld()
	for name := range tickets {
		sweeper.wantBusy(t, peer.Args{Name: name})
	}
	sweeper.must(t, "Close", peer.Args{}) // which waits for that sweep

	for name, ticket := range tickets {
		if holders := old.inspect(t, name).Holders; len(holders) != 1 || holders[0].Remaining < 29*24*time.Hour {
			t.Fatalf("the release sees the holders %+v", holders)
		}
		waiter := old.start(t, peer.Args{Name: name, Wait: rig.Timeout})
		lease, err := locks.Resume(t.Context(), ticket)
		must(t, err)
		old.wantBusy(t, peer.Args{Name: name})
		must(t, lease.Release(t.Context()))
		if next := granted(t, waiter); next.Token <= lease.Token() {
			t.Fatalf("token %d came after %d", next.Token, lease.Token())
		}
	}
}
