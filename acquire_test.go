package dibs_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

func TestATimeoutNamesTheHolderAndLeavesNoPlace(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client(dibs.WithLabel("nightly"))
		b, _ := f.client()
		defer f.release(f.acquire(a, "n"))
		ctx, cancel := context.WithTimeout(bg, 2*time.Minute)
		defer cancel()
		for _, opt := range []dibs.Option{dibs.WithWait(time.Minute), {}} {
			began := time.Now()
			_, err := b.Acquire(ctx, "n", opt)
			f.want(err, dibs.ErrBusy, context.DeadlineExceeded)
			if !strings.Contains(err.Error(), "nightly") || time.Since(began) != time.Minute || f.status(b, "n").Waiters != nil {
				f.Fatalf("after %v: %v", time.Since(began), err)
			}
		}
	})
}

func TestTheFirstAttemptCompletesHoweverShortTheWait(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.delay(50*time.Millisecond, 50*time.Millisecond)
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		lease := f.acquireIn(ctx, c, "n", dibs.WithWait(time.Nanosecond))
		_, err := c.Acquire(ctx, "n", dibs.WithWait(time.Nanosecond))
		f.want(err, dibs.ErrBusy, context.DeadlineExceeded)
		f.release(lease)
	})
}

func TestAllFirstAttemptsFailTogetherWhenTheStoreIsSilent(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.silent.Store(true)
		began := time.Now()
		var calls []<-chan error
		for range 50 {
			calls = append(calls, start(func() error { return c.Do(bg, "n", nothing) }))
		}
		for _, done := range calls {
			f.want(<-done, dibs.ErrUnavailable, errDown)
		}
		if took := time.Since(began); took > driver.CallTimeout+time.Second {
			f.Fatalf("it took %v", took)
		}
	})
}

func TestWaitersInLineRideOutAnOutageAndNewcomersDoNot(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		holder := f.acquire(a, "n")
		var s service
		s.queue(b, "first", 0)
		s.queue(b, "follower", 0)
		link.down.Store(true)
		time.Sleep(3 * ttl)
		f.want(b.Do(bg, "n", nothing), dibs.ErrUnavailable)
		f.release(holder)
		link.down.Store(false)
		s.finish(f)
	})
}

func TestATimeoutInASilenceThatJustBeganIsNotBusy(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		defer f.release(f.acquire(a, "n"))
		done := start(func() error { return b.Do(bg, "n", nothing, dibs.WithWait(100*time.Millisecond)) })
		link.silent.Store(true)
		f.want(<-done, dibs.ErrUnavailable, context.DeadlineExceeded)
	})
}

func TestG9_ACancelledCallReturnsAtOnceAndItsLateGrantIsHandedBack(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.delay(2*time.Second, 0)
		reason := errors.New("the customer left")
		ctx, cancel := context.WithCancelCause(bg)
		done := start(func() error { return c.Do(ctx, "n", nothing) })
		link.delay(0, 0)
		cancelled := time.Now()
		cancel(reason)
		f.want(<-done, context.Canceled, reason)
		if took := time.Since(cancelled); took > 100*time.Millisecond {
			f.Fatalf("it took %v", took)
		}
		time.Sleep(2 * time.Second)
		if holders := f.status(c, "n").Holders; holders != nil || link.releases.Load() != 1 {
			f.Fatalf("left behind: %+v", holders)
		}
	})
}

func TestAHandOffCostsTheWaiterNoCall(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		holder := f.acquire(a, "n")
		done := start(func() error { return b.Do(bg, "n", nothing) })
		f.release(holder)
		f.want(<-done, nil)
		if calls := link.acquires.Load(); calls != 1 {
			f.Fatalf("%d calls", calls)
		}
	})
}

func TestALateSignalOfAGrantThatExpiredGivesNoLease(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		holder := f.acquire(a, "n")
		done := start(func() error { return b.Do(bg, "n", nothing) })
		link.signalDelay.Store(int64(2 * ttl))
		link.down.Store(true)
		f.release(holder)
		holder = f.acquire(a, "n") // once the grant that was handed to b has expired
		link.down.Store(false)
		time.Sleep(2 * ttl)
		if len(done) > 0 {
			f.Fatal("the waiter went ahead beside the holder")
		}
		f.release(holder)
		f.want(<-done, nil)
	})
}

func TestALostSignalCostsASecondAndAnIdleWaiterOneCallASecond(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		link.deaf.Store(true)
		holder := f.acquire(a, "n")
		var s service
		for range 20 {
			s.queue(b, "", 0)
		}
		time.Sleep(time.Minute + time.Millisecond)
		if calls := link.acquires.Load(); calls > 61 {
			f.Fatalf("%d calls in a minute", calls)
		}
		released := time.Now()
		f.release(holder)
		s.finish(f)
		if time.Since(released) > time.Second {
			f.Fatalf("it took %v", time.Since(released))
		}
	})
}

func TestG2_AWaiterProceedsAsACrashedHolderExpires(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, link := f.client()
		b, _ := f.client()
		began := time.Now()
		f.acquire(a, "n")
		link.down.Store(true)
		time.Sleep(300 * time.Millisecond)
		f.want(b.Do(bg, "n", nothing), nil)
		if took := time.Since(began); took < ttl || took > ttl+5*time.Millisecond {
			f.Fatalf("it took %v", took)
		}
	})
}

func TestTimeSpentWaitingIsNotChargedToALeaseWithoutRenewal(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		holder := f.acquire(a, "n")
		time.AfterFunc(time.Minute+900*time.Millisecond, func() { _ = holder.Release(bg) })
		lease := f.acquire(a, "n", dibs.WithoutRenewal())
		if left := time.Until(lease.ValidUntil()); left < ttl*97/100 {
			f.Fatalf("%v left", left)
		}
		f.release(lease)
	})
}

func TestAFollowerBlamesTheHolderOnlyOnTheStoresWord(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		holder := f.acquire(a, "n")
		first := start(func() error { return b.Do(bg, "n", nothing) })
		follow := func() error { return b.Do(bg, "n", nothing, dibs.WithWait(100*time.Millisecond)) }
		f.want(follow(), dibs.ErrBusy)
		link.silent.Store(true)
		f.want(follow(), dibs.ErrUnavailable)
		link.silent.Store(false)
		f.release(holder)
		f.want(<-first, nil)
	})
}

func TestADistantStoreIsNoOutage(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, link := f.client()
		defer f.release(f.acquire(a, "n"))
		link.delay(400*time.Millisecond, 400*time.Millisecond)
		for wait := time.Second; wait < 2*time.Second; wait += 50 * time.Millisecond {
			f.want(b.Do(bg, "n", nothing, dibs.WithWait(wait)), dibs.ErrBusy)
		}
	})
}

func TestG9_FailedAttemptsDoNotCrowdOutARelease(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client(dibs.WithTTL(time.Hour))
		lease := f.acquire(c, "held")
		link.down.Store(true)
		for range 1100 {
			_, err := c.TryAcquire(bg, "n")
			f.want(err, dibs.ErrUnavailable)
		}
		f.want(lease.Release(bg), dibs.ErrUnavailable)
		link.down.Store(false)
		time.Sleep(time.Second)
		if holders := f.status(c, "held").Holders; holders != nil {
			f.Fatalf("left behind: %+v", holders)
		}
	})
}

func TestASilenceIsNotBusyWhenADeadlineFollowsTheWaitClosely(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client()
		defer f.release(f.acquire(holder, "n"))
		c, link := f.client()
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		done := start(func() error { return c.Do(ctx, "n", nothing, dibs.WithWait(900*time.Millisecond)) })
		link.silent.Store(true)
		f.want(<-done, dibs.ErrUnavailable, context.DeadlineExceeded)
	})
}

func TestAHealthyStoreIsNotBlamedWhenTheWaiterAheadLeaves(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client()
		defer f.release(f.acquire(holder, "n"))
		c, link := f.client()
		first, leave := context.WithCancel(bg)
		start(func() error { return c.Do(first, "n", nothing, dibs.WithShared()) })
		second, cancel := context.WithCancel(bg)
		defer cancel()
		start(func() error { return c.Do(second, "n", nothing) })

		link.delay(10*time.Millisecond, 0)
		time.AfterFunc(55*time.Millisecond, leave) // while its claim asks on behalf of the third
		f.want(c.Do(bg, "n", nothing, dibs.WithWait(50*time.Millisecond)), dibs.ErrBusy)
	})
}

func TestARequestThatItsOwnTimeoutDroppedIsNoOutage(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.batching.Store(int64(20 * time.Millisecond))
		holder := start(func() error {
			return c.Do(bg, "n", func(context.Context) error {
				time.Sleep(time.Second)
				return nil
			})
		})
		f.want(c.Do(bg, "n", nothing, dibs.WithWait(30*time.Millisecond)), dibs.ErrBusy)
		f.want(<-holder, nil)
	})
}
