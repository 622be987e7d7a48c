package dibs_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
)

func TestTwentyCallersKeepAPoolOfThreeBusyAndNeverShareAName(t *testing.T) {
	for _, clients := range []int{1, 4, 20} {
		inBubble(t, func(f fixture) {
			var taken sync.Map
			var callers sync.WaitGroup
			began := time.Now()
			for range clients {
				c, link := f.client()
				link.delay(time.Millisecond, time.Millisecond)
				for range 20 / clients {
					callers.Go(func() {
						for range 3 {
							f.want(c.DoAny(bg, numbered(3), func(ctx context.Context, name string) error {
								if _, twice := taken.Swap(name, true); twice || dibs.FromContext(ctx, name) == nil {
									f.Errorf("%s is held twice, or not at all", name)
								}
								time.Sleep(time.Second)
								taken.Delete(name)
								return nil
							}), nil)
						}
					})
				}
			}
			callers.Wait()
			if time.Since(began) > 21*time.Second {
				f.Fatalf("sixty seconds of work took %v", time.Since(began))
			}
			for _, name := range numbered(3) {
				f.wantFree(name, true)
			}
		})
	}
}

func TestAPoolWithRoomForAllTurnsNobodyAwayAndIsNeverReentered(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client(dibs.WithWait(0))
		link.delay(time.Millisecond, time.Millisecond)
		leases := make([]*dibs.Lease, 8)
		var callers sync.WaitGroup
		for i := range leases {
			callers.Go(func() {
				var err error
				leases[i], err = c.AcquireAny(bg, numbered(8))
				f.want(err, nil)
			})
		}
		callers.Wait()
		_, err := c.AcquireAny(leases[0].Context(), numbered(8))
		if _, ok := errors.AsType[*dibs.BusyError](err); !ok {
			f.Fatalf("got %v", err)
		}
		f.release(leases...)
	})
}

func TestAWaitForAPoolEndsAsAnyOtherAndLeavesNoPlace(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client()
		c, link := f.client()
		pool := numbered(2)
		defer f.release(f.acquire(holder, pool[0]), f.acquire(holder, pool[1]))
		wait := func(ctx context.Context, opts ...dibs.Option) error {
			_, err := c.AcquireAny(ctx, pool, opts...)
			for _, name := range pool {
				if waiters := f.status(holder, name).Waiters; waiters != nil {
					f.Errorf("left behind: %+v", waiters)
				}
			}
			return err
		}
		f.want(wait(bg, dibs.WithWait(time.Second)), dibs.ErrBusy, context.DeadlineExceeded)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		f.want(wait(ctx), dibs.ErrBusy, context.DeadlineExceeded)
		ctx, cancel = context.WithCancel(bg)
		time.AfterFunc(time.Second, cancel)
		f.want(wait(ctx), context.Canceled)
		link.down.Store(true)
		f.want(wait(bg), dibs.ErrUnavailable)
	})
}

func TestDoAnyReportsALoss(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		f.want(c.DoAny(bg, numbered(2), func(ctx context.Context, _ string) error {
			link.down.Store(true)
			<-ctx.Done()
			return errDown
		}), dibs.ErrLost, errDown)
	})
}

func TestABadPoolIsRefusedBeforeTheStoreIsAsked(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		for _, pool := range [][]string{nil, {"a", "b", "a"}, {"a", ""}, numbered(1001)} {
			_, err := c.AcquireAny(bg, pool)
			f.want(err, dibs.ErrInvalid)
		}
		f.want(c.DoAny(bg, []string{"a"}, nil), dibs.ErrInvalid)
		if link.acquires.Load() > 0 {
			f.Fatal("the store was asked")
		}
	})
}

func TestCallersOfAPoolTryEachNameOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		other, _ := f.client()
		c, link := f.client()
		link.delay(time.Millisecond, time.Millisecond)
		pool, leases := numbered(300), make([]*dibs.Lease, 300)
		var callers sync.WaitGroup
		for i := range leases {
			if i%3 == 0 {
				leases[i] = f.acquire(other, pool[i])
				continue
			}
			callers.Go(func() {
				var err error
				leases[i], err = c.AcquireAny(bg, pool)
				f.want(err, nil)
			})
		}
		callers.Wait()
		if calls := link.acquires.Load(); calls > 400 {
			f.Errorf("200 callers made %d calls", calls)
		}
		f.release(leases...)
		first, err := c.AcquireAny(bg, pool)
		f.want(err, nil)
		if first.Name() != pool[0] {
			f.Errorf("got %q from a pool that is free", first.Name())
		}
		f.release(first)
	})
}

func TestG8_WaitersForAPoolShareTheirPlacesAndAreServedInOrder(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client()
		c, link := f.client()
		pool := numbered(5)
		var held []*dibs.Lease
		for _, name := range pool {
			held = append(held, f.acquire(holder, name))
		}
		served, release := make(chan int, 10), make(chan struct{})
		var callers sync.WaitGroup
		for i := range cap(served) {
			callers.Go(func() {
				f.want(c.DoAny(bg, pool, func(context.Context, string) error {
					served <- i
					<-release
					return nil
				}), nil)
			})
			synctest.Wait()
		}
		if calls := link.acquires.Load(); calls > 10 {
			f.Errorf("ten waiters made %d calls", calls)
		}
		link.down.Store(true) // they wait through that
		time.Sleep(2 * time.Second)
		link.down.Store(false)
		time.Sleep(2 * time.Second)
		for i := range cap(served) {
			if i < len(held) {
				f.release(held[(i+2)%len(held)])
			} else {
				release <- struct{}{}
			}
			if next := <-served; next != i {
				f.Errorf("caller %d was served in turn %d", next, i)
			}
		}
		close(release)
		callers.Wait()
		for _, name := range pool {
			f.wantFree(name, true)
		}
	})
}

func TestObserversSeeEachWaitForAPoolEnd(t *testing.T) {
	inBubble(t, func(f fixture) {
		var seen []string
		holder, _ := f.client()
		c, _ := f.client(dibs.WithObserver(func(_ context.Context, e dibs.Event) { seen = append(seen, string(e.Kind)+" "+e.Name) }))
		defer f.release(f.acquire(holder, "a"))
		b := f.acquire(holder, "b")
		time.AfterFunc(time.Second, func() { f.release(b) })
		f.want(c.DoAny(bg, []string{"a", "b"}, func(context.Context, string) error { return nil }), nil)
		if want := []string{"waiting a", "failed a", "waiting b", "acquired b", "released b"}; !slices.Equal(seen, want) {
			f.Errorf("got %q", seen)
		}
	})
}

func TestAPoolIsTheListAsItWasGiven(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		pool := []string{"a", "b"}
		for _, last := range numbered(20) {
			pool[1] = last
			first, err := c.AcquireAny(bg, pool)
			f.want(err, nil)
			second, err := c.AcquireAny(bg, pool)
			f.want(err, nil)
			if second.Name() != last {
				f.Errorf("got %q, want %q", second.Name(), last)
			}
			f.release(first, second)
		}
		pool[1] = "a"
		_, err := c.AcquireAny(bg, pool)
		f.want(err, dibs.ErrInvalid)
	})
}

func TestAWaitForAPoolEndsInTimeThoughTheStoreIsSlow(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client()
		c, link := f.client()
		pool := numbered(3)
		defer f.release(f.acquire(holder, pool[0]), f.acquire(holder, pool[1]), f.acquire(holder, pool[2]))
		link.delay(100*time.Millisecond, 100*time.Millisecond)
		const wait = 2900 * time.Millisecond
		wantEnd := func(ctx context.Context, overtime time.Duration) {
			began := time.Now()
			if _, err := c.AcquireAny(ctx, pool); err == nil || time.Since(began) > wait+overtime {
				f.Errorf("got %v after %v", err, time.Since(began))
			}
		}
		ctx, cancel := context.WithTimeout(bg, wait)
		defer cancel()
		wantEnd(ctx, 25*time.Millisecond)
		ctx, cancel = context.WithCancel(bg)
		time.AfterFunc(wait, cancel)
		wantEnd(ctx, 100*time.Millisecond)
	})
}

func TestAWaitForAPoolThatItsCallerHasUsedUpIsADeadlock(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithWait(time.Minute))
		pool := []string{"a", "b"}
		within := func(outer dibs.Option, names []string, inner ...dibs.Option) error {
			return c.DoAll(bg, names, func(ctx context.Context) error {
				return c.DoAny(ctx, pool, func(context.Context, string) error { return nil }, inner...)
			}, outer)
		}
		exclusive := dibs.Option{}
		f.want(within(exclusive, pool), dibs.ErrDeadlock)
		f.want(within(dibs.WithShared(), pool), dibs.ErrDeadlock)
		f.want(within(dibs.WithLimit(1), pool, dibs.WithLimit(1)), dibs.ErrDeadlock)

		f.want(within(exclusive, pool[:1]), nil)
		f.want(within(dibs.WithShared(), pool, dibs.WithShared()), nil)
		f.want(within(dibs.WithLimit(2), pool, dibs.WithLimit(2)), nil)
		f.want(within(exclusive, pool, dibs.WithWait(0)), dibs.ErrBusy)
		f.want(within(exclusive, pool, dibs.WithoutReentry()), dibs.ErrBusy)
	})
}
