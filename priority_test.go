package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/store/background"
)

// jobs notes the order in which callers are served.
type jobs struct {
	fixture
	running sync.WaitGroup
	mu      sync.Mutex
	served  []string
}

// add has a job wait for the lock "n", on c or else on a client of its own.
func (j *jobs) add(c *dibs.Client, job string, opts ...dibs.Option) {
	if c == nil {
		c, _ = j.client()
	}
	j.running.Go(func() {
		if err := c.Do(bg, "n", func(context.Context) error {
			j.mu.Lock()
			j.served = append(j.served, job)
			j.mu.Unlock()
			time.Sleep(20 * time.Millisecond)
			return nil
		}, opts...); err != nil {
			j.Errorf("%s: %v", job, err)
		}
	})
	time.Sleep(time.Millisecond)
}

func (j *jobs) wantOrder(order string) {
	j.Helper()
	j.running.Wait()
	if got := strings.Join(j.served, " "); got != order {
		j.Errorf("the order is %q, want %q", got, order)
	}
}

func TestTheHighestPriorityGoesFirstAndEqualsInOrder(t *testing.T) {
	for _, oneClient := range []bool{false, true} {
		inBubble(t, func(f fixture) {
			j := &jobs{fixture: f}
			c, _ := f.client()
			holder := f.acquire(c, "n")
			if !oneClient {
				c = nil
			}
			for i, priority := range []int{0, 0, -1, 5, 0, 5, 9, 0} {
				j.add(c, fmt.Sprintf("%d:%d", i, priority), dibs.WithPriority(priority))
			}
			f.release(holder)
			began := time.Now()
			j.wantOrder("6:9 3:5 5:5 0:0 1:0 4:0 7:0 2:-1")
			if took := time.Since(began); took > 8*25*time.Millisecond {
				t.Errorf("the lock was idle between jobs: they took %v", took)
			}
		})
	}
}

func TestACallerWithoutAPriorityKeepsItsPlace(t *testing.T) {
	inBubble(t, func(f fixture) {
		j := &jobs{fixture: f}
		c, _ := f.client()
		holder := f.acquire(c, "n")
		j.add(nil, "a")
		j.add(nil, "low", dibs.WithPriority(1))
		j.add(nil, "b")
		j.add(nil, "high", dibs.WithPriority(9))
		j.add(nil, "c")
		f.release(holder)
		j.wantOrder("a b high c low")
	})
}

func TestAPriorityOrdersPermitsWeightsPoolsAndSeveralNames(t *testing.T) {
	both := []string{"m", "n"}
	for what, do := range map[string]func(*dibs.Client, func(context.Context) error, dibs.Option) error{
		"permits": func(c *dibs.Client, fn func(context.Context) error, o dibs.Option) error {
			return c.Do(bg, "n", fn, o, dibs.WithLimit(1))
		},
		"weights": func(c *dibs.Client, fn func(context.Context) error, o dibs.Option) error {
			return c.Do(bg, "n", fn, o, dibs.WithLimit(4), dibs.WithWeight(3))
		},
		"all": func(c *dibs.Client, fn func(context.Context) error, o dibs.Option) error {
			return c.DoAll(bg, []string{"n", "o", "p"}, fn, o)
		},
		"any": func(c *dibs.Client, fn func(context.Context) error, o dibs.Option) error {
			return c.DoAny(bg, both, func(ctx context.Context, name string) error { return fn(dibs.FromContext(ctx, name).Context()) }, o)
		},
		"once": func(c *dibs.Client, fn func(context.Context) error, o dibs.Option) error {
			_, err := c.Once(bg, "n", time.Hour, func(ctx context.Context) ([]byte, error) { return nil, errors.Join(fn(ctx), errDown) }, o)
			if errors.Is(err, errDown) { // so that the next caller runs too
				return nil
			}
			return err
		},
	} {
		inBubble(t, func(f fixture) {
			other, _ := f.client()
			defer f.release(f.acquire(other, "m"))
			served := make(chan int, 4)
			var done []<-chan error
			for _, priority := range []int{0, 1, 3, 2} {
				var w witness
				c, _ := f.client(w.options()...)
				done = append(done, start(func() error {
					return do(c, func(context.Context) error {
						served <- priority
						time.Sleep(time.Second)
						return nil
					}, dibs.WithPriority(priority))
				}))
			}
			for i, want := range []int{0, 3, 2, 1} {
				if got := <-served; got != want {
					t.Errorf("%s: priority %d is served in place %d", what, got, i)
				}
			}
			for _, result := range done {
				f.want(<-result, nil)
			}
		})
	}
}

func TestCrashedCandidatesDelayOthersNoLongerThanOneWaiter(t *testing.T) {
	inBubble(t, func(f fixture) {
		holding, _ := f.client()
		holder := f.acquire(holding, "n")
		dead, link := f.client()
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		for priority := range 10 {
			start(func() error { return dead.Do(ctx, "n", nothing, dibs.WithPriority(priority)) })
		}
		time.Sleep(time.Second)
		link.down.Store(true)
		link.deaf.Store(true)
		f.release(holder)
		f.release(f.acquire(holding, "n", dibs.WithPriority(-1), dibs.WithWait(ttl)))
	})
}

func TestALeaseWithAPriorityIsAsAnyOther(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client(dibs.WithPriority(3))
		lease := f.acquire(c, "n")
		if calls := link.acquires.Load() + link.inspections.Load(); calls != 2 {
			t.Errorf("a free lock took %d calls", calls)
		}
		f.release(f.acquireIn(lease.Context(), c, "n"))
		ticket, err := lease.Detach(bg, time.Hour)
		f.want(err, nil)
		resumed, err := c.Resume(bg, ticket)
		f.want(err, nil)
		if resumed.Token() <= lease.Token() || lease.Token() == 0 {
			t.Errorf("the tokens are %d and %d", lease.Token(), resumed.Token())
		}
		f.release(resumed)
	})
}

func TestWantedIsClosedOnceSomeoneWaits(t *testing.T) {
	none, equal, higher := dibs.Option{}, dibs.WithPriority(5), dibs.WithPriority(6)
	for _, test := range []struct {
		holder, waiter dibs.Option
		wanted         bool
	}{{none, none, true}, {none, equal, true}, {equal, none, false}, {equal, equal, false}, {higher, equal, false}, {equal, higher, true}} {
		for _, oneClient := range []bool{false, true} {
			inBubble(t, func(f fixture) {
				c, link := f.client()
				lease := f.acquire(c, "n", test.holder)
				wanted := lease.Wanted()
				time.Sleep(time.Minute)
				if background.Closed(wanted) || lease.Wanted() != wanted {
					t.Fatal("it is wanted by nobody")
				}
				waiting := c
				if !oneClient {
					waiting, _ = f.client()
				}
				done := start(func() error { return waiting.Do(bg, "n", nothing, test.waiter) })
				time.Sleep(time.Second)
				if background.Closed(wanted) != test.wanted || lease.Context().Err() != nil {
					t.Errorf("it is wanted: %v, and its context has %v", !test.wanted, lease.Context().Err())
				}
				f.release(lease)
				f.want(<-done, nil)
				synctest.Wait()
				before := link.inspections.Load()
				time.Sleep(time.Minute)
				if link.inspections.Load() != before || background.Closed(wanted) != test.wanted {
					t.Error("it still polls after the release")
				}
			})
		}
	}
}

// election notes each term, and why it ended.
type election struct {
	fixture
	mu     sync.Mutex
	leader string
	terms  []string
}

func (e *election) stand(name string, opts ...dibs.Option) (_ *link, leave func()) {
	c, link := e.client()
	ctx, cancel := context.WithCancel(bg)
	done := start(func() error {
		return c.Lead(ctx, "n", func(ctx context.Context) error {
			e.swap("", name, name)
			<-ctx.Done()
			time.Sleep(50 * time.Millisecond)
			e.swap(name, "", map[bool]string{true: "preempted", false: "ended"}[errors.Is(context.Cause(ctx), dibs.ErrPreempted)])
			return ctx.Err()
		}, opts...)
	})
	leave = sync.OnceFunc(func() {
		cancel()
		e.want(<-done, context.Canceled)
	})
	e.Cleanup(leave)
	return link, leave
}

func (e *election) swap(from, to, note string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.leader != from {
		e.Errorf("%s, while %q leads", note, e.leader)
	}
	e.leader, e.terms = to, append(e.terms, note)
}

func (e *election) wantAfter(pause time.Duration, terms string) {
	e.Helper()
	time.Sleep(pause)
	e.mu.Lock()
	defer e.mu.Unlock()
	if got := strings.Join(e.terms, " "); got != terms {
		e.Errorf("the terms are %q, want %q", got, terms)
	}
	e.terms = nil
}

func TestLeadershipGoesStraightToANewReplica(t *testing.T) {
	inBubble(t, func(f fixture) {
		e := &election{fixture: f}
		for i := range 4 {
			e.stand(fmt.Sprint("old", i), dibs.WithPriority(1))
		}
		e.wantAfter(time.Minute, "old0")
		e.stand("new0", dibs.WithPriority(2))
		e.wantAfter(time.Second, "preempted new0")
		e.stand("new1", dibs.WithPriority(2))
		e.stand("plain")
		e.wantAfter(time.Minute, "")
	})
}

func TestAPreferredLeaderThatFlapsLeavesOneLeader(t *testing.T) {
	inBubble(t, func(f fixture) {
		e := &election{fixture: f}
		e.stand("standby", dibs.WithPriority(1))
		e.wantAfter(time.Second, "standby")
		for range 3 {
			_, leave := e.stand("preferred", dibs.WithPriority(2))
			e.wantAfter(time.Second, "preempted preferred")
			leave()
			e.wantAfter(100*time.Millisecond, "ended standby")
		}
		link, _ := e.stand("preferred", dibs.WithPriority(2))
		for range 3 {
			e.wantAfter(2*time.Second, "preempted preferred")
			link.down.Store(true)
			e.wantAfter(ttl+time.Second, "ended standby")
			link.down.Store(false)
		}
	})
}
