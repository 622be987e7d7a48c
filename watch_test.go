package dibs_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

// follow returns what Watch yields: a holder's label, "free", or the kind of error.
func follow(ctx context.Context, c *dibs.Client, name string) <-chan string {
	seen := make(chan string, 100)
	go func() {
		defer close(seen)
		for status, err := range c.Watch(ctx, name) {
			switch {
			case errors.Is(err, dibs.ErrUnavailable):
				seen <- "outage"
			case err != nil:
				seen <- err.Error()
			case status.Holders == nil:
				seen <- "free"
			default:
				seen <- status.Holders[0].Label
			}
		}
	}()
	return seen
}

// wantSeen checks what the next second brings.
func (f fixture) wantSeen(seen <-chan string, want ...string) {
	f.Helper()
	time.Sleep(time.Second)
	if len(seen) != len(want) {
		f.Fatalf("it saw %d things, want %q", len(seen), want)
	}
	for _, next := range want {
		if got := <-seen; got != next {
			f.Fatalf("it saw %q, want %q", got, next)
		}
	}
}

func TestWatchYieldsEachChangeOfHoldersAndEachOutageOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		leader, _ := f.client()
		c, link := f.client()
		seen := follow(bg, c, "n")
		f.wantSeen(seen, "free")
		lease := f.acquire(leader, "n", dibs.WithLabel("a"))
		f.wantSeen(seen, "a")

		next := start(func() (err error) {
			lease, err = leader.Acquire(bg, "n", dibs.WithLabel("b"))
			return err
		})
		time.Sleep(ttl)
		f.wantSeen(seen) // neither a waiter nor a renewal is a change
		f.release(lease)
		f.want(<-next, nil)
		f.wantSeen(seen, "b")

		link.down.Store(true)
		time.Sleep(time.Minute)
		link.down.Store(false)
		f.wantSeen(seen, "outage", "b")
		f.want(c.Close(), nil)
		f.wantSeen(seen, dibs.ErrClosed.Error())
		f.wantSeen(follow(bg, c, "n"), dibs.ErrClosed.Error())
		f.release(lease)
	})
}

func TestWatchersOfOneNameShareTheirPollsAndBeginWithThePresent(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		ctx, cancel := context.WithCancel(bg)
		for range 50 {
			follow(ctx, c, "n")
		}
		time.Sleep(1100 * time.Millisecond)
		lease, began := f.acquire(c, "n", dibs.WithLabel("a")), time.Now()
		late := follow(ctx, c, "n")
		if got := <-late; got != "a" || time.Since(began) > 0 {
			f.Fatalf("a newcomer saw %q after %v", got, time.Since(began))
		}

		link.inspections.Store(0)
		time.Sleep(10 * time.Second)
		cancel()
		f.wantSeen(late, context.Canceled.Error())
		time.Sleep(time.Minute)
		if link.inspections.Load() > 20 {
			f.Fatalf("%d polls", link.inspections.Load())
		}
		f.release(lease)
	})
}

func TestWatchEndsOnABadName(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		f.wantSeen(follow(bg, c, ""), "dibs: invalid input: the name is empty")
	})
}
