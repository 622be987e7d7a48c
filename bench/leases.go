package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// inParallel visits 0 to n-1 on enough goroutines to fill the batches.
func inParallel(n int, visit func(i int) error) error {
	const workers = 128
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() (err error) {
			for i := worker; i < n && err == nil; i += workers {
				err = visit(i)
			}
			return err
		})
	}
	return group.Wait()
}

// fill acquires each of leases, and releases them at clean-up.
func fill(t rig.T, leases []*dibs.Lease, acquire func(i int) (*dibs.Lease, error)) {
	t.Cleanup(func() {
		_ = inParallel(len(leases), func(i int) error {
			if leases[i] != nil {
				_ = leases[i].Release(background)
			}
			return nil
		})
	})
	check(t, inParallel(len(leases), func(i int) (err error) {
		leases[i], err = acquire(i)
		return err
	}))
}

func heldName(i int) string { return "held" + strconv.Itoa(i) }

func measureListing(t rig.T, s store) {
	count := countOr(100_000)
	holdMany(t, s, count)
	fmt.Printf("  %d locks are listed in %.2f s\n", count, timeListing(t, s, count).Seconds())
}

func holdMany(t rig.T, s store, count int) {
	holders := []*dibs.Client{openDibs(t, s.url), openDibs(t, s.url)} // one ZooKeeper client cannot hold them all
	fill(t, make([]*dibs.Lease, count), func(i int) (*dibs.Lease, error) {
		return holders[i%len(holders)].Acquire(background, heldName(i), dibs.WithTTL(time.Hour))
	})
}

func timeListing(t rig.T, s store, count int) time.Duration {
	lister := openDibs(t, s.url)
	start, listed := time.Now(), 0
	for _, err := range lister.List(background, "held") {
		check(t, err)
		listed++
	}
	if listed != count {
		t.Fatalf("%d of %d locks were listed", listed, count)
	}
	return time.Since(start)
}

const smallCrowd, largeCrowd = 10, 1_000

func holdShared(t rig.T, holders *dibs.Client, crowd int) {
	fill(t, make([]*dibs.Lease, crowd), func(int) (*dibs.Lease, error) {
		return holders.Acquire(background, heldName(crowd), dibs.WithShared(), dibs.WithTTL(time.Hour))
	})
}

func measureJoining(t rig.T, s store) {
	crowds := []int{smallCrowd, largeCrowd}
	holders, joiner := openWarm(t, s.url), openWarm(t, s.url)
	for _, crowd := range crowds {
		holdShared(t, holders, crowd)
	}
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var joins, leaves [2][]time.Duration
	for end := time.Now().Add(time.Duration(*rounds) * *duration); time.Now().Before(end); {
		for i, crowd := range crowds {
			start := time.Now()
			lease, err := joiner.Acquire(ctx, heldName(crowd), dibs.WithShared())
			check(t, err)
			joined := time.Now()
			check(t, lease.Release(ctx))
			joins[i], leaves[i] = append(joins[i], joined.Sub(start)), append(leaves[i], time.Since(joined))
		}
	}
	fmt.Printf("  to join 10 holders and 1,000: %s\n  to leave them: %s\n", growth(joins), growth(leaves))
}

// growth compares the median times of a small case and a large one.
func growth(times [2][]time.Duration) string {
	small, large := median(times[0], itself), median(times[1], itself)
	return fmt.Sprintf("%s and %s, or %.2fx", short(small), short(large), float64(large)/float64(small))
}

func heapInUse() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func measureMemory(t rig.T, s store) {
	locks, leases := openWarm(t, s.url), make([]*dibs.Lease, countOr(1_000_000))
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	before := heapInUse()
	show := func(what string) {
		grown := heapInUse() - before
		fmt.Printf("  live heap %s: %.0f MB, or %.0f bytes each\n", what, grown/1e6, grown/float64(len(leases)))
	}
	fill(t, leases, func(i int) (*dibs.Lease, error) { return locks.Acquire(ctx, heldName(i), dibs.WithTTL(time.Hour)) })
	show(fmt.Sprintf("for %d leases", len(leases)))
	for _, lease := range leases {
		lease.Context()
	}
	show("once each has a context")
}

func measureHolding(t rig.T, s store) {
	net := s.proxied(t)
	locks, leases := openDibs(t, net.route(s.url)), make([]*dibs.Lease, countOr(100_000))
	goroutinesBefore := runtime.NumGoroutine()
	fill(t, leases, func(i int) (*dibs.Lease, error) { return locks.Acquire(background, heldName(i)) })
	tripsBefore, renewals := net.roundTrips(), 0
	validity := make([]time.Time, len(leases))
	for tick, end := 0, time.Now().Add(3*peerTTL); time.Now().Before(end); tick++ {
		for i, lease := range leases {
			if until := lease.ValidUntil(); until.After(validity[i]) {
				validity[i], renewals = until, renewals+min(tick, 1)
			}
		}
		time.Sleep(time.Second)
	}
	fmt.Printf("  renewals a round trip: %.0f\n", float64(renewals)/(net.roundTrips()-tripsBefore))
	fmt.Printf("  more goroutines in all, the proxy's included: %d\n", runtime.NumGoroutine()-goroutinesBefore)
	lost := 0
	for _, lease := range leases {
		if lease.Context().Err() != nil {
			lost++
		}
	}
	fmt.Printf("  lost: %d of %d\n", lost, len(leases))
}
