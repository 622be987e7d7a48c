package drivertest

import (
	"crypto/rand"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs"
)

// BenchmarkFill reports how much longer a semaphore of 400 takes to fill than one of 40. It is for
// the compare-and-swap stores, whose values hold about 500 claims.
func BenchmarkFill(b *testing.B, locks *dibs.Client) {
	fill := func(b *testing.B, size, atOnce int) time.Duration {
		name, leases, start := rand.Text(), make([]*dibs.Lease, size), time.Now()
		var callers, releases errgroup.Group
		callers.SetLimit(atOnce)
		for i := range leases {
			callers.Go(func() (err error) {
				leases[i], err = locks.Acquire(b.Context(), name, dibs.WithLimit(size), dibs.WithTTL(time.Hour))
				return err
			})
		}
		if err := callers.Wait(); err != nil {
			b.Fatal(err)
		}
		took := time.Since(start)
		for _, lease := range leases {
			releases.Go(func() error { return lease.Release(b.Context()) })
		}
		if err := releases.Wait(); err != nil {
			b.Fatal(err)
		}
		return took
	}
	for name, atOnce := range map[string]int{"OneByOne": 1, "AllAtOnce": -1} {
		b.Run(name, func(b *testing.B) {
			var small, large time.Duration
			for fill(b, 40, atOnce); b.Loop(); {
				small += fill(b, 40, atOnce)
				large += fill(b, 400, atOnce)
			}
			b.ReportMetric(float64(large)/float64(small), "times-as-long")
		})
	}
}
