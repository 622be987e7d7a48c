package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func measureQueue(t rig.T, s store) {
	var costs [2][]time.Duration
	for range *rounds {
		for i, waiters := range []int{1_000, 10_000} {
			check(t, within(func(t rig.T) { costs[i] = append(costs[i], handOffCost(t, s.url, waiters)) }))
		}
	}
	fmt.Printf("  one hand-off, with 1,000 in the queue and with 10,000: %s\n", growth(costs))
}

// handOffCost is the median time from one holder to the next, with a queue of
// this length. Distinct labels give each waiter a place of its own on the server,
// and rule out local passing.
func handOffCost(t rig.T, url string, waiters int) time.Duration {
	const clients, measured = 10, 500
	admin := openDibs(t, url)
	blocker, err := admin.Acquire(background, "queue")
	check(t, err)
	ctx, cancel := context.WithCancel(background)
	defer cancel()

	var mu sync.Mutex
	var entries []time.Time
	var waiting sync.WaitGroup
	for range clients {
		locks := openDibs(t, url)
		for i := range waiters / clients {
			waiting.Go(func() {
				_ = locks.Do(ctx, "queue", func(context.Context) error {
					mu.Lock()
					defer mu.Unlock()
					entries = append(entries, time.Now())
					if len(entries) == measured {
						cancel()
					}
					return nil
				}, dibs.WithLabel(strconv.Itoa(i)))
			})
		}
	}
	rig.Eventually(t, "all are in the queue", func() error {
		time.Sleep(200 * time.Millisecond)
		if status, err := admin.Inspect(ctx, "queue"); len(status.Waiters) < waiters {
			return fmt.Errorf("%d are: %w", len(status.Waiters), err)
		}
		return nil
	})
	check(t, blocker.Release(ctx))
	waiting.Wait()
	gaps := make([]time.Duration, measured-1)
	for i := range gaps {
		gaps[i] = entries[i+1].Sub(entries[i])
	}
	return median(gaps, itself)
}
