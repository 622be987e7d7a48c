package dibs_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

func (f fixture) wantHolders(c *dibs.Client, n int) {
	f.Helper()
	if status := f.status(c, "n"); len(status.Holders) != n {
		f.Fatalf("there are %d holders, want %d: %+v", len(status.Holders), n, status)
	}
}

func TestHeavyCallersNeitherDeadlockNorExceedTheLimit(t *testing.T) {
	for seed := range uint64(20) {
		inBubble(t, func(f fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			var clients []*dibs.Client
			for range 3 {
				c, link := f.client()
				link.delay(time.Duration(random.IntN(3))*time.Millisecond, time.Millisecond)
				clients = append(clients, c)
			}
			var used atomic.Int64
			var all sync.WaitGroup
			for i := range 24 {
				weight, pause := []int{3, 3, 1, 2, 4}[random.IntN(5)], time.Duration(random.IntN(50))*time.Millisecond
				opts := []dibs.Option{dibs.WithLimit(4), dibs.WithWeight(weight)}
				if weight == 4 && i%2 == 0 {
					opts = nil // a writer
				}
				all.Go(func() {
					time.Sleep(pause)
					if err := clients[i%3].Do(bg, "n", func(context.Context) error {
						defer used.Add(-int64(weight))
						if n := used.Add(int64(weight)); n > 4 {
							t.Errorf("seed %d: %d permits are in use", seed, n)
						}
						time.Sleep(pause)
						return nil
					}, append(opts, dibs.WithWait(time.Minute))...); err != nil {
						t.Errorf("seed %d: %v", seed, err)
					}
				})
			}
			all.Wait()
			f.wantHolders(clients[0], 0)
		})
	}
}

func TestHeavyCallersGoInOrderAndLightOnesDoNotStarveThem(t *testing.T) {
	inBubble(t, func(f fixture) {
		j := &jobs{fixture: f}
		c, _ := f.client(dibs.WithLimit(4))
		holder := f.acquire(c, "n")
		for _, job := range []string{"a", "b", "c"} {
			j.add(nil, job, dibs.WithLimit(4), dibs.WithWeight(4))
		}
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		for range 8 {
			start(func() (err error) {
				for err == nil {
					err = c.Do(ctx, "n", func(context.Context) error { time.Sleep(7 * time.Millisecond); return nil })
				}
				return err
			})
		}
		f.release(holder)
		j.wantOrder("a b c")
		cancel()
		time.Sleep(time.Second)
	})
}

func TestAWriterBetweenAHeavyCallersClaimsIsNoDeadlock(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithLimit(3))
		light := f.acquire(c, "n")
		heavy, link := f.client(dibs.WithLimit(3), dibs.WithWeight(3))
		link.serveInTurn(10 * time.Millisecond)
		heavyDone := start(func() error { return heavy.Do(bg, "n", nothing) })
		time.Sleep(25 * time.Millisecond) // it has the gate, and one permit
		writerDone := start(func() error { return c.Do(bg, "n", nothing, dibs.WithExclusive()) })
		time.Sleep(50 * time.Millisecond)
		if status := f.status(c, "n"); len(status.Holders) != 2 || len(status.Waiters) != 3 || status.Waiters[0].Mode != dibs.Exclusive {
			t.Fatalf("the writer is not between them: %+v", status)
		}
		f.release(light)
		f.want(<-writerDone, nil)
		f.want(<-heavyDone, nil)
	})
}

func TestACallerThatDiesWithPartOfItsWeightFreesItInATTL(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithLimit(4), dibs.WithWeight(2))
		holder := f.acquire(c, "n")
		dead, link := f.client(dibs.WithLimit(4), dibs.WithWeight(3))
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		start(func() error { return dead.Do(ctx, "n", nothing) })
		f.wantHolders(c, 4)
		link.down.Store(true)
		link.deaf.Store(true)
		f.release(holder)
		f.release(f.acquire(c, "n", dibs.WithWeight(4), dibs.WithWait(ttl+time.Second)))
	})
}

func TestAnAttemptForAWeightTakesAllOrNone(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, linkA := f.client(dibs.WithLimit(4), dibs.WithWeight(3), dibs.WithWait(0))
		b, linkB := f.client(dibs.WithLimit(4), dibs.WithWeight(3), dibs.WithWait(0))
		linkA.serveInTurn(time.Millisecond) // so each gets two of its three
		linkB.serveInTurn(time.Millisecond)
		work := func(context.Context) error { time.Sleep(time.Minute); return nil }
		doneA, doneB := start(func() error { return a.Do(bg, "n", work) }), start(func() error { return b.Do(bg, "n", work) })
		time.Sleep(time.Second)
		f.wantHolders(a, 3)
		f.release(f.acquire(b, "n", dibs.WithWeight(1)))
		if errA, errB := <-doneA, <-doneB; (errA == nil) == (errB == nil) || !errors.Is(errors.Join(errA, errB), dibs.ErrBusy) {
			t.Errorf("the attempts end with %v and %v", errA, errB)
		}
	})
}

func TestToLoseAnyPermitIsToLoseTheLeaseOnce(t *testing.T) {
	for permit := range 3 {
		for _, noticed := range []bool{true, false} {
			inBubble(t, func(f fixture) {
				var w witness
				c, _ := f.client(append(w.options(), dibs.WithLimit(3), dibs.WithWeight(3))...)
				lease := f.acquire(c, "n")
				holders := f.status(c, "n").Holders
				for _, holder := range holders[permit:] {
					_, err := c.Break(bg, "n", holder.ID)
					f.want(err, nil)
				}
				if noticed {
					f.want(lease.Extend(bg), dibs.ErrLost)
					f.want(context.Cause(lease.Context()), dibs.ErrLost)
					if lease.ValidUntil().After(time.Now()) {
						t.Error("it is still valid")
					}
				}
				f.want(lease.Release(bg), dibs.ErrLost)
				f.release(lease)
				f.wantHolders(c, 0)
				if kinds, _ := w.heard(); len(w.events) != 3 || !slices.Equal(kinds, []dibs.EventKind{dibs.EventWaiting, dibs.EventAcquired, dibs.EventLost}) {
					t.Errorf("observers have heard %+v", w.events)
				}
			})
		}
	}
}

func TestReentryKeepsTheWholeWeightAndCannotRaiseIt(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client(dibs.WithLimit(5))
		outer := f.acquire(c, "n", dibs.WithWeight(3))
		_, err := c.Acquire(outer.Context(), "n", dibs.WithWeight(4))
		f.want(err, dibs.ErrDeadlock)
		_, err = outer.Detach(bg, time.Hour)
		f.want(err, dibs.ErrInvalid)

		inner, light := f.acquireIn(outer.Context(), c, "n", dibs.WithWeight(2)), f.acquireIn(outer.Context(), c, "n")
		f.release(outer, inner)
		time.Sleep(time.Minute)
		f.wantHolders(c, 3)
		f.want(light.Context().Err(), nil)
		f.release(light)
		f.wantHolders(c, 0)

		writer := f.acquire(c, "n", dibs.WithExclusive())
		f.release(f.acquireIn(writer.Context(), c, "n", dibs.WithWeight(5)), writer)
	})
}

func TestAWeightsTimeCountsFromItsLastPermit(t *testing.T) {
	for _, limit := range []dibs.Option{dibs.WithoutRenewal(), dibs.WithMaxHold(ttl - time.Second/4)} {
		inBubble(t, func(f fixture) {
			c, _ := f.client(dibs.WithLimit(3))
			light := f.acquire(c, "n")
			time.AfterFunc(time.Minute+3*time.Second, func() { f.release(light) })
			lease := f.acquire(c, "n", dibs.WithWeight(3), limit)
			began := time.Now()
			<-lease.Context().Done()
			if held := time.Since(began); held < ttl-time.Second/2 || held > ttl {
				t.Errorf("it has lasted for %v", held)
			}
			time.Sleep(ttl)
			f.wantHolders(c, 0)
		})
	}
}
