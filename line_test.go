package dibs_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
)

// service records who got a lock, in order.
type service struct {
	mu     sync.Mutex
	order  []string
	tokens []int64
	calls  []<-chan error
}

func (s *service) queue(c *dibs.Client, who string, work time.Duration, opts ...dibs.Option) {
	s.calls = append(s.calls, start(func() error {
		return c.Do(bg, "n", func(ctx context.Context) error {
			s.mu.Lock()
			s.order, s.tokens = append(s.order, who), append(s.tokens, dibs.FromContext(ctx, "n").Token())
			s.mu.Unlock()
			time.Sleep(work)
			return nil
		}, opts...)
	}))
}

func (s *service) finish(f fixture) []string {
	f.Helper()
	for _, done := range s.calls {
		f.want(<-done, nil)
	}
	return s.order
}

func TestG8_WaitersWithinAClientAreServedInOrderWhateverTheirTerms(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		holder := f.acquire(c, "n")
		var s service
		var want []string
		for i, opt := range []dibs.Option{{}, {}, dibs.WithShared(), {}, dibs.WithLimit(1), dibs.WithLimit(1), dibs.WithLabel("x"), {}, dibs.WithTTL(time.Hour), {}} {
			want = append(want, strconv.Itoa(i))
			s.queue(c, want[i], time.Millisecond, opt)
		}
		f.release(holder)
		if got := s.finish(f); !slices.Equal(got, want) {
			f.Fatalf("served %v", got)
		}
	})
}

func TestG7_G8_LocalPassingCostsNoCallAndIsBoundedInTurns(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, link := f.client()
		b, _ := f.client()
		holder := f.acquire(a, "n")
		var s service
		s.queue(b, "remote", 0)
		for range 100 {
			s.queue(a, "local", 0)
		}
		if waiters := f.status(a, "n").Waiters; len(waiters) != 2 {
			f.Fatalf("%d places in the store's queue", len(waiters))
		}
		f.release(holder)
		if turn := slices.Index(s.finish(f), "remote"); turn != 63 {
			f.Fatalf("the other client came after %d passes", turn)
		}
		if !slices.IsSorted(s.tokens) || len(slices.Compact(s.tokens)) != 101 || s.tokens[0] <= holder.Token() {
			f.Fatalf("tokens %v", s.tokens)
		}
		if calls := link.acquires.Load() + link.releases.Load(); calls > 8 {
			f.Fatalf("%d calls for 101 acquisitions", calls)
		}
		if status := f.status(a, "n"); len(status.Holders)+len(status.Waiters) > 0 {
			f.Fatalf("left behind: %+v", status)
		}
	})
}

func TestG8_SlowWorkIsPlainFIFO(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, _ := f.client()
		holder := f.acquire(a, "n")
		var s service
		s.queue(a, "a1", 10*time.Millisecond)
		s.queue(b, "b1", 10*time.Millisecond)
		s.queue(a, "a2", 10*time.Millisecond)
		s.queue(b, "b2", 10*time.Millisecond)
		time.Sleep(10 * time.Millisecond)
		f.release(holder)
		if got := s.finish(f); !slices.Equal(got, []string{"a1", "b1", "a2", "b2"}) {
			f.Fatalf("served %v", got)
		}
	})
}

func TestG3_APassedGrantIsOutOfItsFormerHoldersReach(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		first := f.acquire(c, "n")
		var second *dibs.Lease
		done := start(func() (err error) {
			second, err = c.Acquire(bg, "n")
			return err
		})
		f.release(first)
		f.want(<-done, nil)
		f.release(first)
		f.want(first.Extend(bg), dibs.ErrLost)
		_, err := c.TryAcquire(context.WithoutCancel(first.Context()), "n")
		f.want(err, dibs.ErrBusy)
		time.Sleep(2 * ttl)
		if second.Token() != first.Token()+1 || first.ValidUntil().After(time.Now()) {
			f.Fatalf("tokens %d and %d; the first is valid until %v", first.Token(), second.Token(), first.ValidUntil())
		}
		f.release(second)
	})
}

func TestG8_AFollowerKeepsThePlaceOfAWaiterThatLeft(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, _ := f.client()
		holder := f.acquire(b, "n", dibs.WithLabel("first"))
		bounded := start(func() error { return a.Do(bg, "n", nothing, dibs.WithWait(time.Second)) })
		var s service
		s.queue(a, "follower", 0)
		s.queue(b, "remote", 0)
		f.want(<-bounded, dibs.ErrBusy, context.DeadlineExceeded)
		f.release(holder)
		if got := s.finish(f); !slices.Equal(got, []string{"follower", "remote"}) {
			f.Fatalf("served %v", got)
		}
	})
}

func TestG8_ASingleAttemptDoesNotOvertakeAClaimOnItsWay(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.delay(time.Second, 0)
		waiter := start(func() error { return c.Do(bg, "n", nothing) })
		link.delay(0, 0)
		_, err := c.TryAcquire(bg, "n")
		f.want(err, dibs.ErrBusy)
		f.want(<-waiter, nil)
	})
}

func TestReadersAndPermitsOfOneClientAskTogether(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		link.delay(time.Second, 0)
		for _, opt := range []dibs.Option{dibs.WithShared(), dibs.WithLimit(10)} {
			var s service
			for range 10 {
				s.queue(c, "", 0, opt)
			}
			time.Sleep(time.Second)
			synctest.Wait()
			if len(s.order) != 10 {
				f.Fatalf("%d were admitted in one round trip", len(s.order))
			}
			s.finish(f)
		}
	})
}
