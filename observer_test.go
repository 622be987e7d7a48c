package dibs_test

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
)

// witness keeps what a client's observer and log are told.
type witness struct {
	mu     sync.Mutex
	events []dibs.Event
	log    bytes.Buffer
}

func (w *witness) options() []dibs.ClientOption {
	return []dibs.ClientOption{dibs.WithLogger(slog.New(slog.NewTextHandler(w, nil))), dibs.WithObserver(func(_ context.Context, e dibs.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	})}
}

func (w *witness) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// heard returns the kinds of event, each run of them as one, and the log.
func (w *witness) heard() (kinds []dibs.EventKind, log string) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.events {
		kinds = append(kinds, e.Kind)
	}
	return slices.Compact(kinds), w.log.String()
}

func TestObserversAndTheLogHearOfEachEvent(t *testing.T) {
	inBubble(t, func(f fixture) {
		var w witness
		c, link := f.client(w.options()...)
		lease := f.acquire(c, "n")
		time.Sleep(time.Second)
		f.want(c.Do(bg, "n", nothing, dibs.WithWait(0)), dibs.ErrBusy)
		f.release(lease)
		lease = f.acquire(c, "n")
		link.down.Store(true)
		time.Sleep(ttl)
		f.want(lease.Release(bg), dibs.ErrLost)
		f.want(c.Close(), nil)

		kinds, log := w.heard()
		if !slices.Equal(kinds, []dibs.EventKind{"waiting", "acquired", "waiting", "failed", "released", "waiting", "acquired", "renewal_failed", "lost"}) {
			f.Fatalf("got %v", kinds)
		}
		if e := w.events[4]; e.Elapsed != time.Second || e.Name != "n" || e.Token == 0 {
			f.Errorf("%+v", e)
		}
		if !strings.Contains(log, "renewal failed") || strings.Count(log, `msg="dibs: lock lost"`) != 1 {
			f.Fatalf("the log is:\n%s", log)
		}
	})
}

func TestAFollowerReportsEachOutageOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		var w witness
		leader, _ := f.client()
		follower, link := f.client(w.options()...)
		lease := f.acquire(leader, "n")
		done := start(func() error { return follower.Lead(bg, "n", nothing) })
		for range 2 {
			link.down.Store(true)
			time.Sleep(time.Minute)
			link.down.Store(false)
			time.Sleep(time.Minute)
		}
		f.release(lease)
		f.want(<-done, nil)

		kinds, log := w.heard()
		if !slices.Equal(kinds, []dibs.EventKind{"waiting", "outage", "acquired", "released"}) || strings.Count(log, "waiting through an outage") != 2 {
			f.Fatalf("got %v, and the log:\n%s", kinds, log)
		}
		f.want(w.events[1].Err, dibs.ErrUnavailable, errDown)
	})
}

func TestG10_ABadObserverTouchesNeitherTheLockNorTheOtherObservers(t *testing.T) {
	for name, misbehave := range map[string]func(unblock <-chan struct{}){
		"panics": func(<-chan struct{}) { panic("boom") },
		"exits":  func(<-chan struct{}) { runtime.Goexit() },
		"blocks": func(unblock <-chan struct{}) { <-unblock },
	} {
		for _, kind := range []dibs.EventKind{dibs.EventWaiting, dibs.EventAcquired, dibs.EventRenewalFailed, dibs.EventReleased} {
			t.Run(name+" on "+string(kind), func(t *testing.T) {
				inBubble(t, func(f fixture) {
					unblock := make(chan struct{})
					defer close(unblock)
					var w witness
					c, link := f.client(append(w.options(), dibs.WithObserver(func(_ context.Context, e dibs.Event) {
						if e.Kind == kind {
							misbehave(unblock)
						}
					}))...)
					rival, _ := f.client()

					f.want(c.Do(bg, "n", func(context.Context) error {
						link.down.Store(true)
						time.Sleep(ttl / 2)
						link.down.Store(false)
						time.Sleep(3 * ttl)
						f.want(rival.Do(bg, "n", nothing, dibs.WithWait(0)), dibs.ErrBusy)
						return nil
					}), nil)
					f.want(rival.Do(bg, "n", nothing, dibs.WithWait(0)), nil)
					f.want(c.Close(), nil)

					kinds, log := w.heard()
					if name != "blocks" && len(kinds) != 4 || name == "panics" && !strings.Contains(log, "observer panicked") {
						f.Fatalf("another observer heard %v, and the log is:\n%s", kinds, log)
					}
				})
			})
		}
	}
}

func TestAnObserverMayCloseTheClientOnALoss(t *testing.T) {
	inBubble(t, func(f fixture) {
		var c *dibs.Client
		closed := make(chan error, 1)
		c, link := f.client(dibs.WithObserver(func(_ context.Context, e dibs.Event) {
			if e.Kind == dibs.EventLost {
				closed <- c.Close()
			}
		}))
		f.want(c.Do(bg, "n", func(ctx context.Context) error {
			link.down.Store(true)
			<-ctx.Done()
			return nil
		}), dibs.ErrLost)
		f.want(<-closed, nil)
	})
}

// stuckHandler blocks where a bubble can see it, which slog's own handlers do not.
type stuckHandler struct {
	slog.Handler
	unblock chan struct{}
}

func (h stuckHandler) Handle(context.Context, slog.Record) error {
	<-h.unblock
	return nil
}

func TestG10_ALogThatBlocksDoesNotStopRenewals(t *testing.T) {
	inBubble(t, func(f fixture) {
		handler := stuckHandler{slog.Default().Handler(), make(chan struct{})}
		defer close(handler.unblock)
		c, link := f.client(dibs.WithLogger(slog.New(handler)))
		lease := f.acquire(c, "n")
		link.down.Store(true)
		time.Sleep(ttl / 2)
		link.down.Store(false)
		time.Sleep(3 * ttl)
		f.release(lease)
	})
}

func TestG10_AnObserverThatBlocksDoesNotUseUpAShortLease(t *testing.T) {
	for _, opts := range [][]dibs.Option{
		{dibs.WithMaxHold(50 * time.Millisecond)},
		{dibs.WithTTL(100 * time.Millisecond), dibs.WithoutRenewal()},
	} {
		inBubble(t, func(f fixture) {
			unblock := make(chan struct{})
			defer close(unblock)
			c, _ := f.client(dibs.WithObserver(func(context.Context, dibs.Event) { <-unblock }))
			f.want(c.DoAll(bg, []string{"a", "b", "c", "d", "e", "f"}, func(ctx context.Context) error {
				time.Sleep(40 * time.Millisecond)
				return ctx.Err()
			}, opts...), nil)
		})
	}
}

func TestCloseWaitsForTheEventOfTheLastRelease(t *testing.T) {
	for range 2000 {
		var released atomic.Bool
		c := dibs.New(memlock.New(), dibs.WithObserver(func(_ context.Context, event dibs.Event) {
			if event.Kind == dibs.EventReleased {
				released.Store(true)
			}
		}))
		lease, err := c.Acquire(bg, "n")
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = lease.Release(bg) }()
		if err := c.Close(); err != nil || !released.Load() {
			t.Fatalf("Close returned %v, and the release was observed: %v", err, released.Load())
		}
	}
}

func TestEventsAndTheLogNameWhoWasInTheWay(t *testing.T) {
	for _, opts := range [][]dibs.Option{nil, {dibs.WithPriority(1)}, {dibs.WithLimit(3), dibs.WithWeight(3)}} {
		inBubble(t, func(f fixture) {
			holding, _ := f.client(dibs.WithLimit(3), dibs.WithLabel("backup"))
			holder := f.acquire(holding, "n")
			id := f.status(holding, "n").Holders[0].ID
			var w witness
			c, _ := f.client(w.options()...)
			outer := f.acquire(c, "outer")
			f.want(c.Do(bg, "n", nothing, append(opts, dibs.WithWait(4*time.Second))...), dibs.ErrBusy)
			done := start(func() error { return c.DoAll(outer.Context(), []string{"m", "n"}, nothing, opts...) })
			time.Sleep(5*time.Second + time.Millisecond)
			_, log := w.heard()
			for _, part := range []string{"still waiting", "name=n ", "holder.label=backup holder.id=" + id, `holding="[m outer]"`} {
				if strings.Count(log, part) != 1 {
					t.Errorf("want %s once in the log: %s", part, log)
				}
			}
			time.Sleep(3 * time.Second)
			f.release(holder)
			f.want(<-done, nil)
			f.release(outer)
			synctest.Wait()
			for _, e := range w.events {
				waited := e.Name == "n" && (e.Kind == dibs.EventAcquired || e.Kind == dibs.EventFailed)
				if waited != (e.Holder != nil) || waited && (e.Holder.ID != id || e.Holder.Label != "backup") {
					t.Errorf("the holder of %+v is %+v", e, e.Holder)
				}
			}
		})
	}
}
