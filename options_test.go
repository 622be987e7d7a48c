package dibs_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

func TestACallUndoesItsClientsDefaults(t *testing.T) {
	for _, mode := range []dibs.Option{dibs.WithShared(), dibs.WithLimit(3)} {
		inBubble(t, func(f fixture) {
			c, _ := f.client(mode, dibs.WithoutRenewal(), dibs.WithMaxHold(time.Second))
			lease := f.acquire(c, "n", dibs.WithExclusive(), dibs.WithRenewal(), dibs.WithMaxHold(0))
			time.Sleep(3 * ttl)
			f.want(c.Do(bg, "n", nothing, dibs.WithWait(0)), dibs.ErrBusy)
			f.release(lease)
		})
	}
}

func TestLeadAndOnceAreExclusiveAndRenewedWhateverTheDefaults(t *testing.T) {
	for _, mode := range []dibs.Option{dibs.WithShared(), dibs.WithLimit(3)} {
		inBubble(t, func(f fixture) {
			c, _ := f.client(mode, dibs.WithoutRenewal())
			var leaders, runs atomic.Int64
			var callers sync.WaitGroup
			for range 10 {
				callers.Go(func() {
					f.want(c.Lead(bg, "n", func(ctx context.Context) error {
						defer leaders.Add(-1)
						if leaders.Add(1) > 1 {
							f.Error("two leaders")
						}
						time.Sleep(2 * ttl)
						return ctx.Err()
					}), nil)
				})
				callers.Go(func() {
					_, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) {
						runs.Add(1)
						time.Sleep(2 * ttl)
						return nil, nil
					})
					f.want(err, nil)
				})
			}
			callers.Wait()
			if runs.Load() != 1 {
				f.Fatalf("%d runs", runs.Load())
			}
		})
	}
}

func TestWorkersWithoutReentryTakePermitsOfTheirOwn(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithLimit(2), dibs.WithWait(0))
		outer := f.acquire(c, "n")
		worker := f.acquireIn(outer.Context(), c, "n", dibs.WithoutReentry())
		f.want(c.Do(outer.Context(), "n", nothing, dibs.WithoutReentry()), dibs.ErrBusy)
		f.want(c.Do(worker.Context(), "n", nothing), nil)
		if holders := f.status(c, "n").Holders; len(holders) != 2 {
			f.Fatalf("holders: %+v", holders)
		}
		f.release(worker, outer)
	})
}

func TestAHungWorkerLosesItsLockAtItsMaxHold(t *testing.T) {
	for _, limit := range []time.Duration{time.Second, ttl, 4*ttl + time.Second} {
		inBubble(t, func(f fixture) {
			c, _ := f.client()
			rival, _ := f.client()
			first := f.acquire(rival, "n")
			time.AfterFunc(time.Minute, func() { _ = first.Release(bg) })
			lease := f.acquire(c, "n", dibs.WithMaxHold(limit))
			granted := time.Now()
			inner := f.acquireIn(lease.Context(), c, "n")

			<-inner.Context().Done()
			f.want(context.Cause(lease.Context()), dibs.ErrLost)
			if held := time.Since(granted); held != limit || lease.ValidUntil().After(time.Now()) {
				f.Fatalf("held for %v of %v, and valid until %v", held, limit, lease.ValidUntil())
			}
			f.want(lease.Extend(bg), dibs.ErrLost)
			f.want(rival.Do(bg, "n", nothing, dibs.WithWait(ttl+time.Second)), nil)
			f.want(inner.Release(bg), dibs.ErrLost)
			f.want(lease.Release(bg), dibs.ErrLost)
		})
	}
}

func TestExtendDoesNotOutlastMaxHold(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithoutRenewal())
		lease, end := f.acquire(c, "n", dibs.WithMaxHold(20*time.Second)), time.Now().Add(20*time.Second)
		time.Sleep(10 * time.Second)
		f.want(lease.Extend(bg), nil)
		if !lease.ValidUntil().Equal(end) {
			f.Fatalf("valid until %v", lease.ValidUntil())
		}
		f.release(lease)
	})
}

func TestEveryErrBusyNamesTheLockAndAHolderThatCanBeBroken(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder, _ := f.client(dibs.WithLabel("report"))
		c, _ := f.client()
		for what, call := range map[string]func() error{
			"TryAcquire": func() error { _, err := c.TryAcquire(bg, "n"); return err },
			"WithWait":   func() error { return c.Do(bg, "n", nothing, dibs.WithWait(time.Second)) },
			"a deadline": func() error { return doWithin(c, "n", time.Second) },
			"DoAll":      func() error { return c.DoAll(bg, []string{"m", "n"}, nothing, dibs.WithWait(0)) },
			"Lead":       func() error { return c.Lead(bg, "n", nothing, dibs.WithWait(time.Second)) },
		} {
			lease := f.acquire(holder, "n")
			busy, ok := errors.AsType[*dibs.BusyError](call())
			if !ok || busy.Name != "n" || busy.Holder == nil || busy.Holder.Label != "report" || busy.Holder.Token != lease.Token() {
				f.Fatalf("%s: %+v", what, busy)
			}
			if broken, err := c.Break(bg, "n", busy.Holder.ID); !broken {
				f.Fatalf("%s: not broken: %v", what, err)
			}
			f.want(lease.Release(bg), dibs.ErrLost)
		}
	})
}

func TestABusyOnceNamesItsKey(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithWait(0))
		_, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) {
			_, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			return nil, err
		})
		if busy, ok := errors.AsType[*dibs.BusyError](err); !ok || busy.Name != "k" {
			f.Fatalf("got %v", err)
		}
	})
}
