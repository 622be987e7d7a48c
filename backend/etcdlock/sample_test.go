package etcdlock_test

import (
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// Each lock has more claims than a newcomer reads at first. The one that differs sorts last.
func TestG1_ASampleOfALongQueueHidesNoClaim(t *testing.T) {
	t.Parallel()
	url := etcdrig.Start(t).URL()
	locks := open(t, url)
	fill := func(name string, n int, mode dibs.Option) {
		for range n {
			acquire(t, locks, name, mode)
		}
	}

	fill("full", 69, dibs.WithLimit(70))
	acquire(t, locks, "full", dibs.WithLimit(70), dibs.WithWait(0))
	wantBusy(t, locks, "full", dibs.WithLimit(70))

	fill("modest", 69, dibs.WithLimit(100))
	fill("modest", 1, dibs.WithLimit(70))
	wantBusy(t, locks, "modest", dibs.WithLimit(100))

	fill("read", 70, dibs.WithShared())
	go func() { _ = locks.Do(t.Context(), "read", nothing) }()
	awaitClaims(t, locks, "read", 71)
	wantBusy(t, open(t, url), "read", dibs.WithShared())
}
