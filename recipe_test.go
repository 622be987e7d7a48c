package dibs_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// A call with a priority or a weight is many calls. These tests hold it to what is promised of one.

var recipes = [][]dibs.Option{{dibs.WithPriority(1)}, {dibs.WithLimit(2), dibs.WithWeight(2)}}

// screen shows each Acquire to a function first, which may delay it or fail it.
type screen struct {
	driver.Driver
	before func(driver.Request) error
}

func (s screen) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if err := s.before(req); err != nil {
		return driver.Reply{}, err
	}
	return s.Driver.Acquire(context.WithoutCancel(ctx), req)
}

func (f fixture) screenedClient(before func(driver.Request) error) *dibs.Client {
	c := dibs.New(driver.NewBackend(func(l driver.Listener) (driver.Driver, error) {
		store, err := driver.Attach(f.backend, l)
		return screen{store, before}, err
	}))
	f.Cleanup(func() { f.want(c.Close(), nil) })
	return c
}

func TestACallWithAPriorityOrAWeightGivesUpAsAnyOther(t *testing.T) {
	for _, opts := range recipes {
		inBubble(t, func(f fixture) {
			holding, _ := f.client(dibs.WithLabel("the holder"))
			holder := f.acquire(holding, "n")
			first, _ := f.client()
			ahead := start(func() error { return first.Do(bg, "n", nothing, opts...) })
			c, link := f.client()

			wantBusy := func(err error) {
				t.Helper()
				f.want(err, dibs.ErrBusy, context.DeadlineExceeded)
				if busy, _ := errors.AsType[*dibs.BusyError](err); busy.Name != "n" || busy.Holder == nil || busy.Holder.Label != "the holder" {
					t.Errorf("the error is %v", err)
				}
			}
			began := time.Now()
			wantBusy(c.Do(bg, "n", nothing, append(opts, dibs.WithWait(time.Second))...))
			ctx, cancel := context.WithTimeout(bg, time.Second)
			defer cancel()
			wantBusy(c.Do(ctx, "n", nothing, opts...))
			_, err := c.TryAcquire(bg, "n", opts...)
			f.want(err, dibs.ErrBusy)
			if took := time.Since(began); took != 2*time.Second {
				t.Errorf("the waits took %v", took)
			}

			ctx, cancel = context.WithCancel(bg)
			done := start(func() error { return c.Do(ctx, "n", nothing, opts...) })
			link.silent.Store(true)
			began = time.Now()
			cancel()
			f.want(<-done, context.Canceled)
			if took := time.Since(began); took > 100*time.Millisecond {
				t.Errorf("a cancelled call took %v", took)
			}
			f.want(c.Do(bg, "n", nothing, opts...), dibs.ErrUnavailable)
			link.silent.Store(false)
			f.release(holder)
			f.want(<-ahead, nil)
		})
	}
}

func TestACallWithAPriorityOrAWeightRidesOutAnOutage(t *testing.T) {
	for _, opts := range recipes {
		inBubble(t, func(f fixture) {
			holding, _ := f.client()
			holder := f.acquire(holding, "n")
			var w witness
			c, link := f.client(w.options()...)
			done := start(func() error { return c.Do(bg, "n", nothing, opts...) })
			link.down.Store(true)
			time.Sleep(time.Minute)
			link.down.Store(false)
			time.Sleep(time.Second)
			f.release(holder)
			f.want(<-done, nil)
			w.heard()
			var kinds []dibs.EventKind
			for _, e := range w.events {
				kinds = append(kinds, e.Kind)
			}
			if want := []dibs.EventKind{dibs.EventWaiting, dibs.EventOutage, dibs.EventAcquired, dibs.EventReleased}; !slices.Equal(kinds, want) {
				t.Errorf("observers have heard %v", kinds)
			}
		})
	}
}

func TestACallWithAPriorityOrAWeightMeetsTheStoresFailuresAndRefusals(t *testing.T) {
	for _, opts := range recipes {
		inBubble(t, func(f fixture) {
			readOnly := f.screenedClient(func(driver.Request) error { return errDown })
			f.want(readOnly.Do(bg, "n", nothing, opts...), dibs.ErrUnavailable)
			onSessions := f.screenedClient(func(req driver.Request) error {
				if !req.Renewed {
					return errors.ErrUnsupported
				}
				return nil
			})
			f.want(onSessions.Do(bg, "n", nothing, append(opts, dibs.WithoutRenewal())...), errors.ErrUnsupported)
		})
	}
}

func TestACallWithAPriorityOrAWeightKeepsToItsWaitOnASilentStore(t *testing.T) {
	for _, opts := range recipes {
		for wait := 2 * time.Second; wait < ttl; wait += 700 * time.Millisecond {
			inBubble(t, func(f fixture) {
				holding, _ := f.client()
				defer f.release(f.acquire(holding, "n"))
				c, link := f.client()
				time.AfterFunc(time.Second, func() { link.silent.Store(true) })
				began := time.Now()
				err := c.Do(bg, "n", nothing, append(opts, dibs.WithWait(wait))...)
				f.want(err, dibs.ErrUnavailable, context.DeadlineExceeded)
				if over := time.Since(began) - wait; over > 700*time.Millisecond || errors.Is(err, context.Canceled) {
					t.Errorf("a wait of %v has ended %v late, with %v", wait, over, err)
				}
			})
		}
	}
}

func TestG13_AnAttemptWithAPriorityOrAWeightIsNotBusyInARecovery(t *testing.T) {
	for _, opts := range recipes {
		withForgetfulStore(t, func(f forgetful) {
			c, _ := f.client(dibs.WithTTL(5 * time.Second))
			holder := f.acquire(c, "n")
			ctx, cancel := context.WithCancel(bg)
			ahead := start(func() error { return c.Do(ctx, "n", nothing, dibs.WithPriority(9)) })
			failOver := f.lagBehind()
			cancel()
			f.want(<-ahead, context.Canceled)
			f.release(holder)
			failOver() // both are back, with nobody behind them
			lease, err := c.TryAcquire(bg, "n", opts...)
			f.want(err, nil)
			f.release(lease)
		})
	}
}

func TestASlowReleaseOfAWeightIsNoLoss(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client(dibs.WithTTL(3*time.Second), dibs.WithLimit(3), dibs.WithWeight(3))
		lease := f.acquire(c, "n")
		link.silent.Store(true)
		if err := lease.Release(bg); !errors.Is(err, dibs.ErrUnavailable) || errors.Is(err, dibs.ErrLost) {
			t.Errorf("the release ends with %v", err)
		}
	})
}

func TestAHeavyCallerReturnsSoonAfterItsCancellation(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		defer f.release(f.acquire(c, "n"))
		ctx, cancel := context.WithCancel(bg)
		done := start(func() error { return c.Do(ctx, "n", nothing, dibs.WithLimit(100), dibs.WithWeight(100)) })
		link.serveInTurn(5 * time.Millisecond)
		began := time.Now()
		cancel()
		f.want(<-done, context.Canceled)
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("it took %v", took)
		}
	})
}

func TestG8_WritersDoNotStarveAHeavyCaller(t *testing.T) {
	inBubble(t, func(f fixture) {
		ctx, cancel := context.WithCancel(bg)
		defer time.Sleep(time.Second)
		defer cancel()
		for range 3 {
			writer, _ := f.client()
			start(func() (err error) {
				for err == nil {
					err = writer.Do(ctx, "n", func(context.Context) error { time.Sleep(11 * time.Millisecond); return nil })
				}
				return err
			})
		}
		c := f.screenedClient(func(driver.Request) error {
			time.Sleep(rand.N(30 * time.Millisecond))
			return nil
		})
		lease := f.acquire(c, "n", dibs.WithLimit(64), dibs.WithWeight(32), dibs.WithWait(10*time.Second))
		if _, err := lease.Detach(bg, time.Hour); !errors.Is(err, dibs.ErrInvalid) || lease.Token() != 0 {
			t.Errorf("its token is %d, and detaching it gives %v", lease.Token(), err)
		}
		f.release(lease)
	})
}

func TestAHoldWithAPriorityCountsFromItsStartAndBindsNobodyElse(t *testing.T) {
	for _, limit := range []dibs.Option{dibs.WithMaxHold(100 * time.Millisecond), dibs.WithoutRenewal()} {
		inBubble(t, func(f fixture) {
			j := &jobs{fixture: f}
			for _, job := range []string{"a", "b", "c"} {
				c, link := f.client()
				link.delay(30*time.Millisecond, 30*time.Millisecond)
				j.add(c, job, dibs.WithPriority(1), limit)
				time.Sleep(100 * time.Millisecond)
			}
			j.running.Wait()

			c, _ := f.client()
			limited := f.acquire(c, "n", dibs.WithPriority(1), limit)
			next := start(func() error {
				return c.Do(bg, "n", func(ctx context.Context) error { time.Sleep(time.Minute); return ctx.Err() })
			})
			f.release(limited)
			f.want(<-next, nil)
		})
	}
}

func TestOnlyALeaderThatHasReenteredKeepsItsLockFromAHigherPriority(t *testing.T) {
	for _, reenters := range []bool{true, false} {
		inBubble(t, func(f fixture) {
			c, _ := f.client(dibs.WithPriority(1))
			outer := f.acquire(c, "n")
			if !reenters {
				f.release(outer)
			}
			ctx, cancel := context.WithCancel(context.WithoutCancel(outer.Context()))
			causes := make(chan error, 2)
			led := start(func() error {
				return c.Lead(ctx, "n", func(ctx context.Context) error {
					<-ctx.Done()
					causes <- context.Cause(ctx)
					return nil
				})
			})
			urgent := start(func() error { return c.Do(bg, "n", nothing, dibs.WithPriority(2)) })
			time.Sleep(time.Minute)
			cancel()
			f.want(<-led, nil)
			f.want(<-causes, map[bool]error{true: context.Canceled, false: dibs.ErrPreempted}[reenters])
			f.release(outer)
			f.want(<-urgent, nil)
		})
	}
}
