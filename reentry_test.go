package dibs_test

import (
	"context"
	"testing"
	"time"

	"github.com/dibs/dibs"
)

func TestG4_OnlyAnExclusiveHoldCoversOtherModes(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		modes := []dibs.Option{{}, dibs.WithShared(), dibs.WithLimit(1)}
		for held, heldOpt := range modes {
			for wanted, wantedOpt := range modes {
				var want error
				if held != 0 && held != wanted {
					want = dibs.ErrDeadlock
				}
				f.want(c.Do(bg, "n", func(ctx context.Context) error {
					return c.Do(ctx, "other", func(ctx context.Context) error {
						return c.Do(ctx, "n", func(ctx context.Context) error { return c.Do(ctx, "n", nothing, heldOpt) }, wantedOpt)
					})
				}, heldOpt), want)
			}
		}
	})
}

func TestG4_AnInnerLeaseOutlivesTheOuterAndIsRenewed(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		outer := f.acquire(c, "n")
		inner := f.acquireIn(outer.Context(), c, "n")
		if dibs.FromContext(inner.Context(), "n") != inner || dibs.FromContext(inner.Context(), "other") != nil {
			f.Fatal("FromContext does not find the innermost lease on the name")
		}
		f.release(outer)
		f.want(context.Cause(outer.Context()), context.Canceled)
		time.Sleep(3 * ttl)
		f.want(inner.Context().Err(), nil)
		f.release(inner)
	})
}

func TestG4_ALostLeaseIsNotReenteredAndALossReachesEveryLevel(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		outer := f.acquire(c, "n")
		inner := f.acquireIn(outer.Context(), c, "n")
		link.down.Store(true)
		time.Sleep(ttl)
		link.down.Store(false)
		f.want(context.Cause(outer.Context()), dibs.ErrLost)
		f.want(context.Cause(inner.Context()), dibs.ErrLost)
		f.want(c.Do(inner.Context(), "n", nothing), dibs.ErrLost)
		fresh := f.acquireIn(context.WithoutCancel(inner.Context()), c, "n")
		if fresh.Token() <= outer.Token() {
			f.Fatal("a lost lease was re-entered")
		}
		f.release(fresh)
	})
}
