package mixed

import (
	"context"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

// checkFleetBeside has a release that knows nothing of fleets hold a shard's lock, and a permit.
func checkFleetBeside(t *testing.T, s store, release version) {
	url := s.urlOf(t, "f"+release.name)
	old := release.open(t, url)
	holder := old.acquire(t, peer.Args{Name: "g/0"})
	locks, err := dibs.Open(context.Background(), url)
	must(t, err)
	defer locks.Close()

	var board shardboard.Board
	board.Join(locks, "new", shardboard.Shards(0, 2))
	rig.Eventually(t, "it has the other shard", func() error { return board.Even(1, "new") })
	if all := old.must(t, "List", peer.Args{}).Statuses; len(all) != 2 {
		t.Fatalf("%s lists %+v, want only the shards", old.name, all)
	}
	holder.wantValid(t)
	must(t, holder.release())
	rig.Eventually(t, "it has both shards", func() error { return board.Even(2, "new") })
	old.wantBusy(t, peer.Args{Name: "g/0"})
	if s.noPermits {
		return
	}

	permit := peer.Args{Name: "n", Limit: 3}
	old.acquire(t, permit)
	heavy, err := locks.Acquire(t.Context(), "n", dibs.WithLimit(3), dibs.WithWeight(2), dibs.WithPriority(1))
	must(t, err)
	defer heavy.Release(t.Context())
	old.wantBusy(t, permit)
}
