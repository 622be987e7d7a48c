package drivertest

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/dibs/dibs"
)

var followerChecks = checks{
	"Watch_FollowsTheHolders": func(w *world) {
		next, stop := iter.Pull2(w.client().Watch(w.ctx, "leader"))
		defer stop()
		until := func(label string) {
			for {
				status, err, _ := next()
				w.must(err)
				if label == "" && len(status.Holders) == 0 || len(status.Holders) == 1 && status.Holders[0].Label == label {
					return
				}
			}
		}
		until("")
		first := w.acquire(w.client(), "leader", dibs.WithLabel("a:80"))
		until("a:80")
		second := w.enqueue(w.ctx, w.client(), "leader", dibs.WithLabel("b:80"))
		w.must(first.Release(w.ctx))
		until("b:80")
		w.must(w.granted(second).Release(w.ctx))
		until("")
	},
}

var pool = []string{"a", "b", "c"}

var poolChecks = checks{
	"DoAny_TwentyCallersNeverShareAName": func(w *world) {
		clients := w.clients(4)
		var held sync.Map
		w.together(20, func(i int) error {
			return clients[i%4].DoAny(w.ctx, pool, func(_ context.Context, name string) error {
				if _, taken := held.LoadOrStore(name, true); taken {
					return fmt.Errorf("%q is held twice", name)
				}
				time.Sleep(10 * time.Millisecond)
				held.Delete(name)
				return nil
			})
		})
		for _, c := range clients {
			w.must(c.Close()) // a wait that was called off may still be removing its claim
		}
		rival := w.client()
		for _, name := range pool {
			w.wantFree(rival, name)
		}
	},

	"AcquireAny_NobodyWaitsWhileANameIsFree": func(w *world) {
		clients, leases := w.clients(4), make(chan attempt, 20)
		for i := range cap(leases) {
			go func() {
				lease, err := clients[i%4].keep(clients[i%4].AcquireAny(w.ctx, pool))
				leases <- attempt{lease, err}
			}()
		}
		// Two names stay taken, so each caller has to find the third.
		held := []*dibs.Lease{w.granted(leases), w.granted(leases), w.granted(leases)}
		_, err := clients[0].AcquireAny(w.ctx, pool, dibs.WithWait(0))
		w.wantErr(err, dibs.ErrBusy)
		for i := range cap(leases) - len(held) {
			freed := held[i%3]
			w.must(freed.Release(w.ctx))
			held[i%3] = w.granted(leases)
			if held[i%3].Name() != freed.Name() {
				w.Fatalf("%q was granted while it was held", held[i%3].Name())
			}
		}
	},
}
