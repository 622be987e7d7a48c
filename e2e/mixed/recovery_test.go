package mixed

import (
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// checkRecoveryWithRelease restarts a store that has this checkout's recovery mark, which no release
// knows. It uses two spaces: in one only the mark can tell of the restart, and in the
// other a holder puts its lease back.
func checkRecoveryWithRelease(t *testing.T, s store, checkout, release version) {
	marked, held := s.urlOf(t, "marked"+release.name), s.urlOf(t, "held"+release.name)
	visit(t, checkout.open(t, withRecovery(marked)))
	time.Sleep(1100 * time.Millisecond) // after which a new SQL client's first sweep takes idle rows
	visit(t, release.open(t, marked))

	survivor := checkout.open(t, withRecovery(held))
	must(t, survivor.acquire(t, peer.Args{Name: "first"}).release())
	if s.snapshot != nil {
		s.snapshot()
	}
	holder := survivor.acquire(t, peer.Args{Name: "held"})
	s.restart()

	rig.Eventually(t, "the holder has its lease back", func() error {
		_, err := holder.call("Extend", peer.Args{Lease: holder.Lease})
		return err
	})
	old := release.open(t, held)
	old.wantBusy(t, peer.Args{Name: "held"})
	if seen := old.inspect(t, "held").Holders; len(seen) != 1 || seen[0].Token != holder.Token {
		t.Fatalf("the release sees the holders %+v, want token %d", seen, holder.Token)
	}
	must(t, holder.release())
	old.acquire(t, peer.Args{Name: "held"}).wantAfter(t, holder)
	old.wantListed(t, "held")

	newcomer := checkout.open(t, withRecovery(marked))
	rig.Eventually(t, "a new client meets the recovery", func() error {
		l := <-newcomer.start(t, peer.Args{Name: "later", Wait: 500 * time.Millisecond})
		if l.err == nil {
			t.Fatal("a lock was granted right after the restart, so the release has removed the mark")
		} else if strings.Contains(l.err.Error(), "may have forgotten") {
			return nil
		}
		return l.err
	})
}

// visit has a client write everything that it writes in passing, and run its sweep.
func visit(t *testing.T, c client) {
	must(t, c.acquire(t, peer.Args{Name: "visit"}).release())
	c.must(t, "Once", peer.Args{Name: "visit", Wait: rig.Timeout})
	c.must(t, "Close", peer.Args{})
}

// withRecovery makes a recovery outlast the test.
func withRecovery(url string) string {
	if strings.Contains(url, "?") {
		return url + "&recovery=1h"
	}
	return url + "?recovery=1h"
}
