package drivertest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

var networkChecks = checks{
	"G6_APartitionedHolderHearsBeforeARivalAcquires": func(w *world) {
		rival := w.client()
		var leases []*dibs.Lease
		for _, direction := range []rig.Direction{rig.Requests, rig.Replies} {
			c := w.remoteClient()
			leases = append(leases, w.acquire(c, strconv.Itoa(int(direction)), w.short()))
			c.inject(func(p *rig.Proxy) { p.Block(direction) })
		}
		for _, lease := range leases {
			w.acquire(rival, lease.Name())
			if until := lease.ValidUntil(); until.After(time.Now()) {
				w.Fatalf("granted again while the old lease is valid until %v", until)
			}
			w.wantLost(lease)
		}
	},

	"G5_HoldersAndWaitersSurviveDroppedConnections": func(w *world) {
		a, b := w.remoteClient(dibs.WithTTL(2*w.TTL)), w.remoteClient(dibs.WithTTL(2*w.TTL))
		holder := w.acquire(a, "n")
		pending := w.enqueue(w.ctx, b, "n")
		for range 3 {
			a.eachProxy((*rig.Proxy).DropConnections)
			b.eachProxy((*rig.Proxy).DropConnections)
			renewed := holder.ValidUntil()
			w.until("the lease is renewed", func() bool {
				w.must(context.Cause(holder.Context()))
				return holder.ValidUntil().After(renewed)
			})
		}
		w.wantPending(pending)
		w.must(holder.Release(w.ctx))
		w.granted(pending)
	},

	"G9_ALostReplyIsNeitherBusyNorLost": func(w *world) {
		c := w.remoteClient()
		w.must(c.Do(w.ctx, "warm-up", nothing))
		loseReply := func(p *rig.Proxy) { p.LoseReply("lostreply") }
		c.eachProxy(loseReply)
		lease := w.acquireThroughFaults(c, "lostreply")
		c.eachProxy(loseReply)
		if err := lease.Release(w.ctx); errors.Is(err, dibs.ErrLost) {
			w.Fatalf("a release whose reply was lost reports %v", err)
		}
		c.eachProxy((*rig.Proxy).Heal)
		w.must(w.client().Do(w.ctx, "lostreply", nothing))
		w.wantNoResidue()
	},

	"G9_ASilentStoreIsUnavailableAndALateRequestIsUndone": func(w *world) {
		c := w.remoteClient(w.short())
		w.must(c.Do(w.ctx, "warm-up", nothing))
		c.inject((*rig.Proxy).BlackHole)

		ctx, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
		defer cancel()
		_, err := c.take(ctx, "a")
		w.wantErr(err, dibs.ErrUnavailable, context.DeadlineExceeded)
		w.together(5, func(int) error {
			if _, err := c.take(w.ctx, "b"); !errors.Is(err, dibs.ErrUnavailable) || w.ctx.Err() != nil {
				return errors.Join(errors.New("want a prompt ErrUnavailable"), err)
			}
			return nil
		})
		c.heal()
		w.wantNoResidue()
		w.until("the client works again", func() bool { return c.Do(w.ctx, "a", nothing) == nil })
	},

	"G9_AnAcquireThatArrivesAfterItsRollbackStoresNothing": func(w *world) {
		const label = "latecomer" // an Acquire is the first to carry it
		c, witness := w.remoteClient(dibs.WithTTL(time.Hour)), w.probe()
		w.must(c.Do(w.ctx, "n", nothing))
		removed := len(c.tap.removed.list())
		c.inject(func(p *rig.Proxy) { p.HoldBack(label) })
		ctx, giveUp := context.WithCancel(w.ctx)
		defer giveUp()
		pending := w.start(ctx, c, "n", dibs.WithLabel(label))
		w.until("the request is held back", func() (held bool) {
			c.eachProxy(func(p *rig.Proxy) { held = held || p.HeldBack() })
			return held
		})
		giveUp()
		if got := receive(w, pending); got.err == nil {
			w.Fatal("the lock was granted without a request")
		}
		w.until("the claim is rolled back", func() bool { return len(c.tap.removed.list()) > removed })
		c.heal()
		time.Sleep(500 * time.Millisecond) // no client is left to report that the request has arrived
		witness.wantClaims("n")
	},

	"ConnectionsDoNotGrowWithHoldersOrWaiters": func(w *world) {
		c, rival := w.remoteClient(), w.client()
		for i := range 30 {
			w.acquire(c, "held"+strconv.Itoa(i))
			w.acquire(rival, "wanted"+strconv.Itoa(i))
			w.enqueue(w.ctx, c, "wanted"+strconv.Itoa(i))
		}
		c.eachProxy(func(p *rig.Proxy) {
			if n := p.Connections(); n > 15 {
				w.Errorf("30 holders and 30 waiters use %d connections to one server", n)
			}
		})
	},
}
