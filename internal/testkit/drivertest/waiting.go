package drivertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/peek"
)

var waitingChecks = checks{
	"ATimeoutIsBusyAndLeavesNoPlace": func(w *world) {
		a, b := w.client(), w.client()
		holder := w.acquire(a, "n")
		_, err := b.take(w.ctx, "n", dibs.WithWait(time.Nanosecond))
		w.wantErr(err, context.DeadlineExceeded)
		// An overloaded store may be slow enough to count as silent, once.
		w.until("a timeout blames the holder", func() bool {
			_, err = b.take(w.ctx, "n", dibs.WithWait(50*time.Millisecond))
			w.wantErr(err, context.DeadlineExceeded)
			return strings.Contains(err.Error(), dibs.ErrBusy.Error())
		})
		w.wantErr(err, dibs.ErrBusy)
		if strings.Contains(err.Error(), "pid") && !strings.Contains(err.Error(), strconv.Itoa(os.Getpid())) {
			w.Fatalf("the error names the wrong holder: %v", err)
		}
		w.until("the places are gone", func() bool { return len(w.inspect(a, "n").Waiters) == 0 })
		w.must(holder.Release(w.ctx))
		w.wantFree(a, "n")
	},

	"ABusyErrorNamesTheHolderThatBreakNeeds": func(w *world) {
		c := w.client()
		holder := w.acquire(w.client(), "n", dibs.WithLabel("report"))
		var busy *dibs.BusyError
		w.wantNow(func() error {
			if _, err := c.try(w.ctx, "n"); !errors.As(err, &busy) || busy.Name != "n" || busy.Holder == nil {
				return fmt.Errorf("the error names no holder: %w", err)
			}
			return nil
		})
		if h := busy.Holder; h.ID != peek.ID(holder) || h.PID != os.Getpid() || h.Label != "report" {
			w.Fatalf("the error names the wrong holder: %+v", h)
		}
		w.wantBroken(c, busy.Name, busy.Holder.ID, true)
		w.wantFree(c, "n")
	},

	"AWaiterProceedsWhenItsSignalIsLost": func(w *world) {
		holder, dropSignals := w.acquire(w.client(), "n"), w.client()
		dropSignals.tap.dropSignals.Store(true)
		pending := w.enqueue(w.ctx, dropSignals, "n")
		w.must(holder.Release(w.ctx))
		w.wantValid(w.granted(pending))
	},

	"AWaiterRidesOutAnOutageThatOutlastsItsPlace": func(w *world) {
		a, b := w.client(), w.client()
		holder := w.acquire(a, "n")
		pending := w.enqueue(w.ctx, b, "n", w.short())
		w.cutOff(b)
		w.must(holder.Release(w.ctx))
		holder = w.acquire(a, "n") // once the waiter's place, or the grant handed to it, has expired
		b.tap.cut.Store(false)
		time.Sleep(w.TTL / 2)
		w.wantPending(pending)
		w.must(holder.Release(w.ctx))
		if lease := w.granted(pending); lease.Token() <= holder.Token() {
			w.Fatalf("token %d came after %d", lease.Token(), holder.Token())
		}
	},

	"AnOutageIsNeverBusy": func(w *world) {
		w.acquire(w.client(), "n")
		c := w.client()
		pending := w.enqueue(w.ctx, c, "n", dibs.WithWait(2*w.TTL))
		w.cutOff(c)
		_, err := c.take(w.ctx, "other")
		w.wantErr(err, dibs.ErrUnavailable)
		_, err = c.try(w.ctx, "n")
		w.wantErr(err, dibs.ErrUnavailable)
		w.wantErr(receive(w, pending).err, dibs.ErrUnavailable, context.DeadlineExceeded)
	},

	"AHandedLockGetsItsFullTTL": func(w *world) {
		holder, c := w.acquire(w.client(), "n"), w.client()
		ttl := time.Hour
		if w.SessionTTL {
			ttl = w.TTL
		}
		pending := w.enqueue(w.ctx, c, "n", dibs.WithTTL(ttl))
		w.must(holder.Release(w.ctx))
		if left := time.Until(w.granted(pending).ValidUntil()); left < ttl/4 {
			w.Fatalf("the lease has %v left of %v", left, ttl)
		}
		if left := w.inspect(c, "n").Holders[0].Remaining; left < ttl/4 && !w.SessionTTL {
			w.Fatalf("the store has %v left of %v", left, ttl)
		}
	},
}

var orderChecks = checks{
	"G8_ClientsAreServedInArrivalOrderHoweverLongTheyWait": func(w *world) {
		lease := w.acquire(w.client(), "n")
		var line []<-chan attempt
		for _, c := range w.clients(5) {
			line = append(line, w.enqueue(w.ctx, c, "n", w.short()))
		}
		time.Sleep(w.TTL * 5 / 4)
		for _, pending := range line {
			w.must(lease.Release(w.ctx))
			lease = w.granted(pending)
		}
	},

	"G8_ReadersDoNotStarveAWriter": func(w *world) {
		if w.refuses(w.NoShared, dibs.WithShared()) {
			return
		}
		first := w.acquire(w.client(), "n", dibs.WithShared())
		writer := w.enqueue(w.ctx, w.client(), "n")
		w.wantBusy(w.client(), "n", dibs.WithShared())
		readers := []<-chan attempt{w.enqueue(w.ctx, w.client(), "n", dibs.WithShared()), w.enqueue(w.ctx, w.client(), "n", dibs.WithShared())}
		w.must(first.Release(w.ctx))
		lease := w.granted(writer)
		w.wantPending(readers[0])
		w.must(lease.Release(w.ctx))
		for _, reader := range readers {
			w.granted(reader)
		}
	},

	"G8_AWriterThatGivesUpLetsReadersIn": func(w *world) {
		if w.refuses(w.NoShared, dibs.WithShared()) {
			return
		}
		w.acquire(w.client(), "n", dibs.WithShared())
		ctx, cancel := context.WithCancel(w.ctx)
		writer := w.enqueue(ctx, w.client(), "n")
		reader := w.enqueue(w.ctx, w.client(), "n", dibs.WithShared())
		cancel()
		w.wantErr(receive(w, writer).err, context.Canceled)
		w.granted(reader)
	},

	"G8_PermitsGoToTheNextInLine": func(w *world) {
		if w.refuses(w.NoPermits, dibs.WithLimit(2)) {
			return
		}
		a, b := w.client(dibs.WithLimit(2)), w.client(dibs.WithLimit(2))
		held := []*dibs.Lease{w.acquire(a, "n"), w.acquire(a, "n")}
		first, second := w.enqueue(w.ctx, b, "n"), w.enqueue(w.ctx, b, "n")
		w.must(held[1].Release(w.ctx))
		w.granted(first)
		w.wantPending(second)
		w.must(held[0].Release(w.ctx))
		w.granted(second)
	},

	"G8_TryAcquireDoesNotJumpTheQueue": func(w *world) {
		a, b := w.client(), w.client()
		holder := w.acquire(a, "n")
		b.tap.dropSignals.Store(true)
		pending := w.enqueue(w.ctx, b, "n")
		w.must(holder.Release(w.ctx))
		w.wantBusy(a, "n")
		w.granted(pending)
	},

	"G2_TwentyCrashedWaitersCostNoMoreThanOne": func(w *world) {
		if w.refuses(w.NoPermits, dibs.WithLimit(1)) {
			return
		}
		a, crashed := w.client(), w.client()
		holder := w.acquire(a, "n")
		for range 20 {
			w.enqueue(w.ctx, crashed, "n", dibs.WithLimit(1), w.short())
		}
		pending := w.enqueue(w.ctx, w.client(), "n", dibs.WithWait(10*w.TTL))
		w.cutOff(crashed)
		w.must(holder.Release(w.ctx))
		w.granted(pending)
	},

	"G2_AGrantHandedToACrashedWaiterKeepsItsPlacesDeadline": func(w *world) {
		a, crashed := w.client(), w.client()
		holder := w.acquire(a, "n")
		w.enqueue(w.ctx, crashed, "n", dibs.WithTTL(time.Hour))
		w.cutOff(crashed)
		w.must(holder.Release(w.ctx))
		if holders := w.inspect(a, "n").Holders; len(holders) != 1 || holders[0].Remaining > 15*time.Second+w.timeResolution() && !w.SessionTTL {
			w.Fatalf("the holders are %+v", holders)
		}
	},
}
