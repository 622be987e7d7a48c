//go:build unix

package torture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

const (
	soakGoroutines = 64
	soakStages     = 10

	// The limits on growth count from the level after the first stage, when a pool may still be filling. They
	// do not depend on the number of names.
	maxHeapGrowth       = 8 << 20
	maxGoroutineGrowth  = 64
	maxDescriptorGrowth = 64

	// maxStored covers the names that wait for a sweep.
	maxStored = 50_000
)

// usage is taken between stages, while nothing is held.
type usage struct{ heap, goroutines, descriptors, stored int }

func (u usage) String() string {
	return fmt.Sprintf("heap=%dKiB goroutines=%d descriptors=%d stored=%d", u.heap>>10, u.goroutines, u.descriptors, u.stored)
}

// TestSoak shows that one-off names cost nothing for good (G9). It measures the
// whole process, so nothing runs beside it. Connections are among the descriptors.
func TestSoak(t *testing.T) {
	names := setting(t, "DIBS_SOAK_NAMES", strconv.Atoi, 5000)
	for _, name := range chosenTargets(t, "redis") {
		t.Run(name, func(t *testing.T) {
			target := targets[name](t)
			locks, err := dibs.Open(t.Context(), target.URL)
			must(t, err)
			defer locks.Close()

			var first, last, peak usage
			var next, retries atomic.Int64
			start := time.Now()
			for stage := 1; stage <= soakStages; stage++ {
				var goroutines sync.WaitGroup
				end := int64(names * stage / soakStages)
				for range soakGoroutines {
					goroutines.Go(func() {
						for n := next.Add(1); n <= end && !t.Failed(); n = next.Add(1) {
							retries.Add(target.useOnce(t, locks, n))
						}
					})
				}
				goroutines.Wait()
				next.Store(end)
				// Clean-ups may still be under way in the background.
				within(5*time.Second, func() bool { return stage == 1 || runtime.NumGoroutine() <= first.goroutines+maxGoroutineGrowth/2 })

				last = target.measure(t)
				if stage == 1 {
					first = last
				}
				peak = usage{max(peak.heap, last.heap), max(peak.goroutines, last.goroutines), max(peak.descriptors, last.descriptors), max(peak.stored, last.stored)}
				t.Logf("%s after %d names: %v", name, end, last)
			}
			elapsed := time.Since(start)

			limit := usage{first.heap + maxHeapGrowth, first.goroutines + maxGoroutineGrowth, first.descriptors + maxDescriptorGrowth, maxStored}
			if peak.heap > limit.heap || peak.goroutines > limit.goroutines || peak.descriptors > limit.descriptors || peak.stored > limit.stored {
				t.Errorf("usage rose to %v, and the limit is %v", peak, limit)
			}
			left := target.emptied(t.Context())
			if len(left) > 0 {
				t.Errorf("%d entries stay in the store, such as %q", len(left), left[0])
			}
			t.Logf("SUMMARY soak %s: names=%d duration=%v retries=%d | first: %v | last: %v | peak: %v | left=%d",
				name, names, elapsed.Round(time.Second), retries.Load(), first, last, peak, len(left))
		})
	}
}

// useOnce uses the nth name, in a way that goes by n. A machine that is loaded
// enough can make a store seem down, so it tries a few times.
func (s store) useOnce(t *testing.T, locks *dibs.Client, n int64) (retries int64) {
	ctx, name := t.Context(), "order:"+strconv.FormatInt(n, 10)
	nothing := func(context.Context) error { return nil }
	for ; ; retries++ {
		var err error
		switch {
		case n%100 == 0:
			_, err = locks.Once(ctx, name, time.Second, func(context.Context) ([]byte, error) { return []byte(name), nil })
		case n%100 == 1: // a waiter that gives up
			err = locks.Do(ctx, name, func(context.Context) error {
				if _, err := locks.Acquire(ctx, name, dibs.WithWait(time.Millisecond)); !errors.Is(err, dibs.ErrBusy) {
					return errors.Join(errors.New("a held lock was not busy"), err)
				}
				return nil
			})
		case n%10 == 2:
			err = locks.Do(ctx, name, nothing, dibs.WithShared())
		case n%10 == 3 && !s.NoPermits:
			err = locks.Do(ctx, name, nothing, dibs.WithLimit(3))
		default:
			err = locks.Do(ctx, name, nothing)
		}
		if errors.Is(err, dibs.ErrUnavailable) && retries < 5 {
			continue
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		return retries
	}
}

func (at target) measure(t *testing.T) usage {
	stored := len(at.residue())
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, err := os.ReadDir("/dev/fd")
	must(t, err)
	return usage{int(memory.HeapAlloc), runtime.NumGoroutine(), len(descriptors), stored}
}
