package dibs_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
	"github.com/dibs/dibs/internal/testkit/peek"
)

const recoveryTime = driver.DefaultRecovery

// forgetful is a fixture whose store can fail over to a replica that has only the mark.
type forgetful struct {
	fixture
	memory *memstore.Memory
}

func withForgetfulStore(t *testing.T, test func(f forgetful)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		memory := memstore.New()
		test(forgetful{fixture{t, driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
			return memory.Attach(client, recoveryTime), nil
		})}, memory})
	})
}

// lagBehind returns the failover, which loses every write from now on.
func (f forgetful) lagBehind() (failOver func()) {
	c, _ := f.client()
	f.want(c.Do(bg, "first", nothing), nil)
	kept := f.memory.Snapshot()
	return func() { f.memory.RollBack(kept, false) }
}

func (f forgetful) wantTook(began time.Time, want time.Duration) {
	f.Helper()
	if took := time.Since(began); took < want || took > want+50*time.Millisecond {
		f.Fatalf("it took %v, want %v", took, want)
	}
}

// recoveryLink is the part of a link that a store which forgets needs.
type recoveryLink struct {
	checks, restores atomic.Int64
	restoreDelay     atomic.Int64 // as time.Duration
	restoresTimeOut  atomic.Bool  // and arrive after the delay all the same
}

func (l *link) CheckIncarnation(ctx context.Context) error {
	l.checks.Add(1)
	return l.carry(func() { _ = l.Driver.CheckIncarnation(ctx) })
}

func (l *link) Restore(ctx context.Context, holders []driver.Holder) (results []driver.Renewal) {
	l.restores.Add(1)
	restore := func() []driver.Renewal { return l.Driver.Restore(ctx, holders) }
	failed := slices.Repeat([]driver.Renewal{{Err: errDown}}, len(holders))
	delay := time.Duration(l.restoreDelay.Load())
	if l.restoresTimeOut.Load() {
		time.AfterFunc(delay, func() { restore() })
		return failed
	}
	time.Sleep(delay)
	if l.carry(func() { results = restore() }) != nil {
		return failed
	}
	return results
}

func TestG13_EveryKindOfCallWaitsOutARecovery(t *testing.T) {
	type call func(context.Context, *dibs.Client, dibs.Ticket, ...dibs.Option) error
	calls := map[string]call{
		"Do": func(ctx context.Context, c *dibs.Client, _ dibs.Ticket, opts ...dibs.Option) error {
			return c.Do(ctx, "n", nothing, opts...)
		},
		"DoAll": func(ctx context.Context, c *dibs.Client, _ dibs.Ticket, opts ...dibs.Option) error {
			return c.DoAll(ctx, []string{"a", "b", "c"}, nothing, opts...)
		},
		"DoAny": func(ctx context.Context, c *dibs.Client, _ dibs.Ticket, opts ...dibs.Option) error {
			return c.DoAny(ctx, []string{"a", "b"}, func(context.Context, string) error { return nil }, opts...)
		},
		"Once": func(ctx context.Context, c *dibs.Client, _ dibs.Ticket, opts ...dibs.Option) error {
			_, err := c.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil }, opts...)
			return err
		},
		"Resume": func(ctx context.Context, c *dibs.Client, ticket dibs.Ticket, opts ...dibs.Option) error {
			lease, err := c.Resume(ctx, ticket, opts...)
			if err != nil {
				return err
			}
			return lease.Release(ctx)
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			withForgetfulStore(t, func(f forgetful) {
				c, _ := f.client()
				ticket, err := f.acquire(c, "detached").Detach(bg, time.Hour)
				f.want(err, nil)
				f.lagBehind()()
				began := time.Now()

				err = call(bg, c, ticket, dibs.WithWait(time.Second))
				f.want(err, dibs.ErrUnavailable, context.DeadlineExceeded)
				if !strings.Contains(err.Error(), "may have forgotten locks") {
					t.Fatalf("the error does not name its cause: %v", err)
				}
				f.wantTook(began, time.Second)

				ctx, cancel := context.WithTimeout(bg, time.Second)
				defer cancel()
				err = call(ctx, c, ticket, dibs.WithWait(0))
				if !driver.IsRecovery(err) {
					t.Fatalf("at its deadline it says %v", err)
				}
				f.wantTook(began, 2*time.Second)

				f.want(call(bg, c, ticket, dibs.WithWait(0)), nil)
				f.wantTook(began, recoveryTime)
			})
		})
	}
}

func TestG13_WaitersKeepTheirOrderThroughARecovery(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		f.lagBehind()()
		order := make(chan int, 5)
		var waits []<-chan error
		for i := range cap(order) {
			c, _ := f.client()
			waits = append(waits, start(func() error {
				return c.Do(bg, "n", func(context.Context) error { order <- i; return nil })
			}))
			time.Sleep(170 * time.Millisecond)
		}
		for i, wait := range waits {
			f.want(<-wait, nil)
			if <-order != i {
				t.Fatalf("waiter %d was overtaken", i)
			}
		}
	})
}

func TestG13_AHolderChecksOnlyWhileItHoldsAndAtOnceWhenDisconnected(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, l := f.client()
		lease := f.acquire(c, "n", dibs.WithTTL(time.Hour))
		time.Sleep(10 * time.Second)
		if l.checks.Load() != 10 {
			t.Fatalf("%d checks in 10 s", l.checks.Load())
		}

		l.down.Store(true)
		l.Disconnected()
		time.Sleep(5 * time.Second)
		failOver()
		l.down.Store(false)
		time.Sleep(25 * time.Millisecond)
		if len(f.status(c, "n").Holders) != 1 {
			t.Fatal("the lease is not back within 25 ms of the store")
		}

		f.release(lease)
		before := l.checks.Load()
		time.Sleep(time.Minute)
		if l.checks.Load() != before {
			t.Fatal("a client without leases goes on checking")
		}
	})
}

func TestG13_AGrantThatArrivesAfterTheNewsIsPutBack(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, l := f.client(dibs.WithTTL(time.Hour))
		defer f.acquire(c, "other").Release(bg)
		l.delay(0, 2*time.Second)
		var lease *dibs.Lease
		done := start(func() (err error) { lease, err = c.Acquire(bg, "n"); return err })
		l.delay(0, 0)
		failOver()
		f.want(<-done, nil)

		rival, _ := f.client()
		_, err := rival.TryAcquire(bg, "n")
		f.want(err, dibs.ErrBusy)
		f.release(lease)
	})
}

func TestG13_AHolderThatFinishesBeforeItsNextCheckLosesNothing(t *testing.T) {
	for name, finish := range map[string]func(forgetful, *dibs.Client, func()){
		"Release": func(f forgetful, c *dibs.Client, failOver func()) {
			lease := f.acquire(c, "n")
			failOver()
			f.release(lease)
		},
		"Extend": func(f forgetful, c *dibs.Client, failOver func()) {
			lease := f.acquire(c, "n", dibs.WithoutRenewal())
			failOver()
			f.want(lease.Extend(bg), nil)
			f.release(lease)
		},
		"Detach": func(f forgetful, c *dibs.Client, failOver func()) {
			lease := f.acquire(c, "n")
			failOver()
			ticket, err := lease.Detach(bg, time.Hour)
			f.want(err, nil)
			f.want(c.ReleaseTicket(bg, ticket), nil)
		},
		"Once": func(f forgetful, c *dibs.Client, failOver func()) {
			_, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) { failOver(); return nil, nil })
			f.want(err, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withForgetfulStore(t, func(f forgetful) {
				c, _ := f.client()
				finish(f, c, f.lagBehind())
			})
		})
	}
}

func TestG13_AnUnrenewedLeaseComesBackForTheTimeThatItHadLeft(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, _ := f.client()
		began := time.Now()
		f.acquire(c, "n", dibs.WithoutRenewal(), dibs.WithTTL(time.Minute))
		time.Sleep(30 * time.Second)
		failOver()
		rival, _ := f.client()
		f.release(f.acquire(rival, "n"))
		f.wantTook(began, time.Minute)
	})
}

func TestG9_ARestoreThatArrivesAfterTheReleaseStoresNothing(t *testing.T) {
	for _, timesOut := range []bool{false, true} {
		withForgetfulStore(t, func(f forgetful) {
			failOver := f.lagBehind()
			c, l := f.client()
			lease := f.acquire(c, "n", dibs.WithTTL(time.Hour))
			l.restoreDelay.Store(int64(2 * time.Second))
			l.restoresTimeOut.Store(timesOut)
			failOver()
			time.Sleep(time.Second)
			f.release(lease)
			time.Sleep(5 * time.Second)
			if l.restores.Load() == 0 || len(f.status(c, "n").Holders) > 0 {
				t.Fatalf("after %d restores it is %+v", l.restores.Load(), f.status(c, "n"))
			}
		})
	}
}

func TestG13_AFailedRestoreIsRepeated(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, l := f.client()
		lease := f.acquire(c, "n", dibs.WithTTL(time.Hour))
		l.restoreDelay.Store(int64(time.Second))
		failOver()
		time.Sleep(500 * time.Millisecond)
		l.down.Store(true)
		time.Sleep(10 * time.Second)
		l.down.Store(false)
		rival, _ := f.client()
		_, err := rival.TryAcquire(bg, "n")
		f.want(err, dibs.ErrBusy)
		f.release(lease)
	})
}

func TestG13_AHolderThatMissedTheRecoveryHearsAtOnce(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, l := f.client()
		lease := f.acquire(c, "n", dibs.WithTTL(time.Hour))
		l.down.Store(true)
		failOver()
		rival, _ := f.client()
		f.release(f.acquire(rival, "n"))
		l.down.Store(false)
		time.Sleep(time.Second)
		f.want(context.Cause(lease.Context()), dibs.ErrLost)
		f.want(lease.Release(bg), dibs.ErrLost)
	})
}

func TestG13_AReleaseThatIsFirstToHearOfAPastRecoveryReportsTheLoss(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, l := f.client()
		lease := f.acquire(c, "n", dibs.WithTTL(time.Hour))
		l.down.Store(true)
		failOver()
		rival, _ := f.client()
		f.release(f.acquire(rival, "n"))
		l.down.Store(false)
		l.delay(time.Millisecond, 0)
		f.want(lease.Release(bg), dibs.ErrLost)
	})
}

func TestG13_AReleaseWhileClosingStillReportsABreak(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		c := dibs.New(f.backend)
		lease := f.acquire(c, "n")
		if broken, err := c.Break(bg, "n", peek.ID(lease)); !broken {
			f.Fatalf("it was not broken: %v", err)
		}
		go func() { _ = c.Close() }()
		synctest.Wait()
		f.want(lease.Release(bg), dibs.ErrLost)
		f.want(c.Close(), nil)
	})
}

func TestG13_BreakWaitsOutARecovery(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		failOver := f.lagBehind()
		c, _ := f.client()
		lease := f.acquire(c, "n")
		failOver()
		began := time.Now()
		if broken, err := c.Break(bg, "n", peek.ID(lease)); !broken {
			t.Fatalf("it is not broken: %v", err)
		}
		f.wantTook(began, recoveryTime)
		f.want(lease.Release(bg), dibs.ErrLost)
	})
}

func TestG13_TheObserverAndTheLogHearOnceForEachCall(t *testing.T) {
	withForgetfulStore(t, func(f forgetful) {
		var mu sync.Mutex
		var names []string
		var log strings.Builder
		failOver := f.lagBehind()
		c, _ := f.client(dibs.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), dibs.WithObserver(func(_ context.Context, e dibs.Event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Kind == dibs.EventRecovery && driver.IsRecovery(e.Err) {
				names = append(names, e.Name)
			}
		}))
		lease := f.acquire(c, "held")
		failOver()
		waits := []<-chan error{
			start(func() error { return c.Do(bg, "tried", nothing, dibs.WithWait(0)) }),
			start(func() error { return c.Do(bg, "waited", nothing) }),
			start(func() error { return c.Do(bg, "waited", nothing) }),
		}
		for _, wait := range waits {
			f.want(<-wait, nil)
		}
		f.release(lease)
		f.want(c.Close(), nil)
		slices.Sort(names)
		if strings.Join(names, " ") != "held tried waited waited" || strings.Count(log.String(), "the store is recovering") != 4 {
			t.Fatalf("the observer heard of %q, and the log has:\n%s", names, &log)
		}
	})
}
