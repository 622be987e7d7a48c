package dibs_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

func TestDoReleasesOnAPanic(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		defer func() {
			if recover() != "boom" || f.status(c, "n").Holders != nil {
				f.Error("the panic was swallowed, or the lock is still held")
			}
		}()
		_ = c.Do(bg, "n", func(context.Context) error { panic("boom") })
	})
}

func TestDoRenewsAfterACancellationUntilTheWorkReturns(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		f.want(c.Do(ctx, "n", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(3 * ttl)
			return dibs.FromContext(ctx, "n").Context().Err()
		}), nil)
	})
}

func TestDoJoinsALossToTheWorksError(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		own := errors.New("out of stock")
		f.want(c.Do(bg, "n", func(ctx context.Context) error {
			link.down.Store(true)
			<-ctx.Done()
			f.want(context.Cause(ctx), dibs.ErrLost)
			return own
		}), own, dibs.ErrLost)
	})
}

func TestDoReportsNoLossForAReleaseThatArrivedAfterTheExpiry(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		f.want(c.Do(bg, "n", func(context.Context) error {
			link.delay(2*time.Second, 0)
			return nil
		}, dibs.WithTTL(time.Second)), nil)
	})
}

func TestDoAllHasOneWaitForAllNames(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		first := f.acquire(c, "a")
		defer f.release(f.acquire(c, "b"))
		time.AfterFunc(7*time.Second, func() { _ = first.Release(bg) })
		began := time.Now()
		f.want(c.DoAll(bg, []string{"b", "a"}, nothing, dibs.WithWait(10*time.Second)), dibs.ErrBusy, context.DeadlineExceeded)
		if took := time.Since(began); took != 10*time.Second || f.status(c, "a").Holders != nil {
			f.Fatalf("it took %v, and left %+v", took, f.status(c, "a"))
		}
	})
}

func TestLeadReturnsAnInnerFailureAndIgnoresTheDefaultWait(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithWait(time.Second))
		holder := f.acquire(c, "n")
		time.AfterFunc(time.Minute, func() { _ = holder.Release(bg) })
		for _, inner := range []error{dibs.ErrLost, dibs.ErrUnavailable} { // of some other lock
			f.want(c.Lead(bg, "n", func(context.Context) error { return inner }), inner)
		}
	})
}

func TestLeadEndsWithItsContextItsWaitOrItsClient(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.down.Store(true)
		ctx, cancel := context.WithTimeout(bg, time.Minute)
		defer cancel()
		f.want(c.Lead(ctx, "n", nothing), context.DeadlineExceeded)
		f.want(c.Lead(bg, "n", nothing, dibs.WithWait(time.Minute)), dibs.ErrUnavailable)
		done := start(func() error { return c.Lead(bg, "n", nothing) })
		f.want(c.Close(), nil)
		f.want(<-done, dibs.ErrClosed)
	})
}

func TestOnceKeepsAResultFromTheEndOfItsRun(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		var replayed []bool
		for range 3 {
			result, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) {
				time.Sleep(20 * time.Minute)
				return nil, nil
			})
			f.want(err, nil)
			replayed = append(replayed, result.Replayed)
			time.Sleep(59 * time.Minute)
		}
		if replayed[0] || !replayed[1] || replayed[2] {
			f.Fatalf("replayed: %v", replayed)
		}
	})
}

func TestOnceRunsOnceForDuplicatesThatWaitedLongerThanItKeeps(t *testing.T) {
	inBubble(t, func(f fixture) {
		var runs atomic.Int64
		var calls []<-chan error
		for range 5 {
			c, _ := f.client()
			calls = append(calls, start(func() error {
				_, err := c.Once(bg, "k", 300*time.Millisecond, func(context.Context) ([]byte, error) {
					runs.Add(1)
					time.Sleep(600 * time.Millisecond)
					return nil, nil
				})
				return err
			}))
		}
		for _, done := range calls {
			f.want(<-done, nil)
		}
		if runs.Load() != 1 {
			f.Fatalf("%d runs", runs.Load())
		}
	})
}

func TestOnceRecordsThroughAnOutageOrReturnsTheValueWithTheError(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		for outage, want := range map[time.Duration]error{ttl / 2: nil, 2 * ttl: dibs.ErrUnavailable} {
			result, err := c.Once(bg, outage.String(), time.Hour, func(context.Context) ([]byte, error) {
				link.down.Store(true)
				time.AfterFunc(outage, func() { link.down.Store(false) })
				return []byte("paid"), nil
			})
			f.want(err, want)
			if string(result.Value) != "paid" {
				f.Fatalf("got %q", result.Value)
			}
			time.Sleep(outage)
		}
	})
}

func TestDoAllReportsNoLossWhenTheStoreHangsAfterTheWork(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		f.want(c.DoAll(bg, []string{"a", "b", "c"}, func(context.Context) error {
			link.silent.Store(true)
			return nil
		}, dibs.WithTTL(2*time.Second)), nil)
	})
}

// underLease is a context type of a user's that calls into the client.
type underLease struct {
	context.Context
	lease *dibs.Lease
}

func (u underLease) Done() <-chan struct{} { return u.lease.Context().Done() }
func (u underLease) Err() error            { return u.lease.Context().Err() }

func TestALossUnderAContextThatCallsTheClientDoesNotDeadlock(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		outer := f.acquire(c, "outer")
		f.want(c.Do(underLease{bg, outer}, "n", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		}, dibs.WithoutRenewal()), dibs.ErrLost)
		f.release(outer)
	})
}
