package batch

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// record runs calls 0 to n-1 in order, on a store that takes delay(batch) to answer.
func record(n, maxSize int, delay func([]int) time.Duration) (batches [][]int, starts []time.Duration) {
	var mu sync.Mutex
	began := time.Now()
	b := New(1, maxSize, func(calls []int) {
		mu.Lock()
		batches, starts = append(batches, slices.Clone(calls)), append(starts, time.Since(began))
		mu.Unlock()
		time.Sleep(delay(calls))
	})
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { b.Do(i) })
		synctest.Wait()
	}
	callers.Wait()
	return batches, starts
}

func TestASingleCallGoesAtOnceAndLaterOnesShareTheNextTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batches, starts := record(6, 3, func([]int) time.Duration { return time.Millisecond })
		if !slices.EqualFunc(batches, [][]int{{0}, {1, 2, 3}, {4, 5}}, slices.Equal) || !slices.Equal(starts, []time.Duration{0, time.Millisecond, 2 * time.Millisecond}) {
			t.Fatalf("sent %v at %v", batches, starts)
		}
	})
}

func TestAStuckLaneHoldsOthersUpOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batches, starts := record(3, 10, func(calls []int) time.Duration { return time.Duration(1-min(calls[0], 1)) * time.Hour })
		if len(batches) != 2 || starts[1] != stallTimeout {
			t.Fatalf("sent %v at %v", batches, starts)
		}
	})
}

func TestBusyLanesGetNoCompany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = stallTimeout * 4 / 5
		_, starts := record(100, 2, func([]int) time.Duration { return trip })
		for i, start := range starts {
			if start != time.Duration(i)*trip {
				t.Fatalf("batch %d went at %v", i, start)
			}
		}
	})
}

func TestInAnOutageEveryBatchSoonGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, starts := record(100, 2, func([]int) time.Duration { return time.Hour })
		if starts[1] != stallTimeout || starts[2] != 2*stallTimeout || slices.Max(starts) != outageTimeout {
			t.Fatalf("sent at %v", starts)
		}
	})
}

func TestEachCallIsSentOnceBeforeItReturns(t *testing.T) {
	b := New(2, 8, func(calls []*int) {
		for _, sent := range calls {
			*sent++
		}
	})
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for range 500 {
				sent := 0
				b.Do(&sent)
				if sent != 1 {
					t.Errorf("a call was sent %d times", sent)
				}
			}
		})
	}
	callers.Wait()
	if b.sending != 0 || b.open != nil || len(b.queue) > 0 {
		t.Fatalf("%d lanes are still taken", b.sending)
	}
}

func TestAPipelinedBatcherHasMoreLanesForADistantServer(t *testing.T) {
	for roundTrip, want := range map[time.Duration]int32{100 * time.Microsecond: nearLanes, 5 * time.Millisecond: farLanes} {
		synctest.Test(t, func(t *testing.T) {
			var sending, most atomic.Int32
			b := NewPipelined(1, func([]int) {
				most.Store(max(most.Load(), sending.Add(1)))
				time.Sleep(roundTrip)
				sending.Add(-1)
			})
			b.Do(0)
			var callers sync.WaitGroup
			for range 20 {
				callers.Go(func() { b.Do(0) })
				synctest.Wait()
			}
			callers.Wait()
			if most.Load() != want {
				t.Errorf("with a round trip of %v, %d batches were in flight", roundTrip, most.Load())
			}
		})
	}
}
