package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// tenfold times a job of 100 and one of 1,000 in turn, and compares them.
func tenfold(job func(size int) time.Duration) string {
	job(100) // connects, and prepares statements
	var times [2][]time.Duration
	for range *rounds {
		for i, size := range []int{100, 1_000} {
			times[i] = append(times[i], job(size))
		}
	}
	return growth(times)
}

func newPool(size int) []string {
	prefix, names := newPrefix(), make([]string, size)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// takeAll has each of size callers take a lock, and returns the time until all have one.
func takeAll(t rig.T, size, atOnce int, acquire func(caller int) (*dibs.Lease, error)) time.Duration {
	var callers errgroup.Group
	callers.SetLimit(atOnce)
	leases, start := make([]*dibs.Lease, size), time.Now()
	for i := range leases {
		callers.Go(func() (err error) {
			leases[i], err = acquire(i)
			return err
		})
	}
	check(t, callers.Wait())
	took := time.Since(start)
	check(t, inParallel(size, func(i int) error { return leases[i].Release(background) }))
	return took
}

func measureTakingAny(t rig.T, s store) {
	locks := openWarm(t, s.url)
	fmt.Printf("  100 callers and 1,000: %s\n", tenfold(func(size int) time.Duration {
		pool := newPool(size)
		return takeAll(t, size, size, func(int) (*dibs.Lease, error) { return locks.AcquireAny(background, pool) })
	}))
}

func measureFilling(t rig.T, s store) {
	locks := openWarm(t, s.url)
	fill := func(atOnce int) string {
		return tenfold(func(size int) time.Duration {
			name := newPrefix()
			return takeAll(t, size, atOnce, func(int) (*dibs.Lease, error) { return locks.Acquire(background, name, dibs.WithLimit(size)) })
		})
	}
	fmt.Printf("  100 permits and 1,000, one by one: %s\n  all at once: %s\n", fill(1), fill(1_000))
}

const (
	poolSize, poolWorkers = 100, 200
	jobTime               = 100 * time.Millisecond
)

// busyShare is the share of the time that poolSize members work, while workers take them with do.
func busyShare(do func(ctx context.Context, worker int, job func()) error) (share float64, failed int64) {
	var working, samples, sum atomic.Int64
	workers := startCallers(poolWorkers, func(ctx context.Context, worker int) error {
		return do(ctx, worker, func() {
			working.Add(1)
			defer working.Add(-1)
			time.Sleep(jobTime)
		})
	})
	defer workers.stop()
	time.Sleep(warmUp)
	for end := time.Now().Add(time.Duration(*rounds) * *duration); time.Now().Before(end); time.Sleep(time.Millisecond) {
		samples.Add(1)
		sum.Add(working.Load())
	}
	return float64(sum.Load()) / float64(samples.Load()) / poolSize, workers.failed.Load()
}

func measurePool(t rig.T, s store) {
	for _, n := range []int{1, 10} {
		clients, pool, semaphore := openMore(t, s, nil, n), newPool(poolSize), newPrefix()
		members, failed := busyShare(func(ctx context.Context, worker int, job func()) error {
			return clients[worker%n].DoAny(ctx, pool, func(context.Context, string) error { job(); return nil })
		})
		permits, failedPermits := busyShare(func(ctx context.Context, worker int, job func()) error {
			return clients[worker%n].Do(ctx, semaphore, func(context.Context) error { job(); return nil }, dibs.WithLimit(poolSize))
		})
		fmt.Printf("  %2d clients: members are busy %.0f%% of the time, and permits %.0f%%: %.2fx; failed calls: %d\n",
			n, 100*members, 100*permits, members/permits, failed+failedPermits)
	}
}
