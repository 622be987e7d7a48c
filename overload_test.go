package dibs_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// flood has each of so many callers do its work over and over, until the function
// that it returns is called.
func flood(callers int, work func(name string)) (stop func()) {
	var stopped atomic.Bool
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			time.Sleep(time.Duration(caller) * 200 * time.Microsecond)
			for i := 0; !stopped.Load(); i++ {
				work(strconv.Itoa(caller) + ":" + strconv.Itoa(i))
			}
		})
	}
	return func() {
		stopped.Store(true)
		group.Wait()
	}
}

func doWithin(c *dibs.Client, name string, budget time.Duration) error {
	ctx, cancel := context.WithTimeout(bg, budget)
	defer cancel()
	return c.Do(ctx, name, nothing)
}

func TestAFloodIsServedAtTheStoresRateAndWhatNobodyWantsIsNotSent(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.serveInTurn(time.Millisecond) // 500 pairs a second
		var calls, served atomic.Int64
		stop := flood(800, func(name string) {
			calls.Add(1)
			if doWithin(c, name, 200*time.Millisecond) == nil {
				served.Add(1)
			}
		})
		time.Sleep(1500 * time.Millisecond) // the limiter finds its limit
		calls.Store(0)
		served.Store(0)
		link.acquires.Store(0)
		time.Sleep(time.Second)
		got, sent, asked := served.Load(), link.acquires.Load(), calls.Load()
		stop()
		if got < 400 || sent > 600 {
			f.Fatalf("of %d calls, %d were sent and %d served", asked, sent, got)
		}
	})
}

func TestG10_AFloodDoesNotStarveRenewals(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client(dibs.WithTTL(2 * time.Second))
		lease := f.acquire(c, "held")
		link.serveInTurn(time.Millisecond)
		stop := flood(2000, func(key string) {
			ctx, cancel := context.WithTimeout(bg, 5*time.Second)
			defer cancel()
			_, _ = c.Once(ctx, key, time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		})
		time.Sleep(4 * time.Second)
		stop()
		f.release(lease)
	})
}

func TestG9_AnOutagePilesUpNeitherGoroutinesNorWork(t *testing.T) {
	inBubble(t, func(f fixture) {
		const callers = 100
		c, link := f.client()
		link.silent.Store(true)
		before := runtime.NumGoroutine()
		stop := flood(callers, func(name string) {
			if err := doWithin(c, name, 100*time.Millisecond); err == nil {
				f.Error("a silent store gave a lock")
			}
		})
		time.Sleep(5 * time.Second)
		if extra := runtime.NumGoroutine() - before - callers; extra > 1100 {
			f.Errorf("%d goroutines beside the callers'", extra)
		}
		stop()
		if sent := link.acquires.Load(); sent > 1100 {
			f.Errorf("%d of 4,000 requests were sent", sent)
		}
	})
}

func TestACallerWhoLeavesDuringAStallFailsNobodyElse(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.batching.Store(int64(time.Second))
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		for i := range 512 { // as many as may be in flight
			start(func() error { return c.Do(ctx, strconv.Itoa(i), nothing) })
		}
		var queued []<-chan error
		for _, name := range []string{"a", "b"} {
			queued = append(queued, start(func() error { return c.Do(bg, name, nothing) }))
		}
		cancel()
		for _, done := range queued {
			f.want(<-done, nil)
		}
	})
}

func TestADeadlineIsKeptWhileTheStoreIsFrozen(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		defer f.release(f.acquire(c, "held"))
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		start(func() error { return c.Do(ctx, "held", nothing) })
		link.silent.Store(true)
		defer link.silent.Store(false)

		for what, call := range map[string]func(context.Context) error{
			"a first attempt":  func(ctx context.Context) error { return c.Do(ctx, "free", nothing) },
			"a single attempt": func(ctx context.Context) error { return c.Do(ctx, "free", nothing, dibs.WithWait(0)) },
			"a wait in line":   func(ctx context.Context) error { return c.Do(ctx, "held", nothing) },
			"Ping":             c.Ping,
		} {
			ctx, cancel := context.WithTimeout(bg, 50*time.Millisecond)
			began := time.Now()
			f.want(call(ctx), dibs.ErrUnavailable, context.DeadlineExceeded)
			cancel()
			if time.Since(began) >= 100*time.Millisecond {
				f.Errorf("%s took %v", what, time.Since(began))
			}
		}
	})
}

func TestG9_OnlyAnUnansweredRequestLeavesATombstone(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		holder := f.acquire(c, "n")
		f.want(doWithin(c, "n", time.Second), dibs.ErrBusy)
		f.release(holder)
		link.delay(time.Second, 0)
		f.want(doWithin(c, "n", 50*time.Millisecond), dibs.ErrUnavailable)
		time.Sleep(time.Minute)
		if link.tombstones.Load() != 0 {
			f.Fatal("a request that was answered left a tombstone")
		}

		link.delay(0, 0)
		link.silent.Store(true)
		f.want(doWithin(c, "n", 50*time.Millisecond), dibs.ErrUnavailable)
		link.silent.Store(false)
		time.Sleep(driver.CallTimeout)
		if link.tombstones.Load() != 1 {
			f.Fatalf("%d tombstones", link.tombstones.Load())
		}
	})
}

// Ending a context takes time, which a bubble's clock does not show: what can be
// checked is that many leases begin to end that much sooner.
func TestG6_ManyLeasesEndEarlyEnoughToAllEndInTime(t *testing.T) {
	inBubble(t, func(f fixture) {
		const leases = 4000
		c, link := f.client(dibs.WithTTL(time.Second))
		held := make([]*dibs.Lease, leases)
		for i := range held {
			held[i] = f.acquire(c, strconv.Itoa(i))
		}
		link.silent.Store(true)
		time.Sleep(time.Until(held[0].ValidUntil()) - leases*3/2*time.Microsecond)
		synctest.Wait()
		for _, lease := range held {
			f.want(context.Cause(lease.Context()), dibs.ErrLost)
		}
	})
}

func TestG10_AShortLeaseIsNotRenewedBehindManyLongOnes(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		long := make([]*dibs.Lease, 20*driver.MaxRenewals)
		for i := range long {
			long[i] = f.acquire(c, strconv.Itoa(i))
		}
		short := f.acquire(c, "short", dibs.WithTTL(time.Second))
		link.serveInTurn(70 * time.Millisecond)
		time.Sleep(ttl / 2)
		link.serveInTurn(0)
		err := short.Release(bg)
		f.release(long...)
		f.want(err, nil)
	})
}
