package simulation

import (
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
)

// shortRecovery leaves a holder time to notice, but is shorter than most TTLs.
const shortRecovery = 2 * time.Second

var waysToForget = []string{"failover", "restart from a snapshot", "restart empty"}

// forgetting is the faults of the store itself (G13).
type forgetting struct {
	recovery time.Duration // 0 if it never forgets
	forgotAt []time.Time
	witness  driver.Recoverer // of the newest process
}

// introduce has a new process see the store, after one that remembers it. G13 leaves
// out a new process that is first at an empty store.
func (f *forgetting) introduce(store driver.Recoverer) {
	for _, client := range []driver.Recoverer{f.witness, store} {
		if client != nil && f.recovery > 0 {
			_ = client.CheckIncarnation(bg) // memory does not fail
		}
	}
	f.witness = store
}

// forget has the store lose its last writes time and again, also during a recovery.
func (w *world) forget() {
	for {
		time.Sleep(upTo(20*time.Second) + pick(0, w.recovery, w.recovery+time.Second))
		way, rollBack := w.planForgetting()
		lag := upTo(4*time.Second) + time.Millisecond
		time.Sleep(lag)
		if w.callsLeft <= w.calmFrom {
			return
		}
		if rollBack == nil {
			continue
		}
		for tries := pick(0, 1000, 1000); tries > 0 && !w.anyLease(); tries-- { // most are too brief to be hit
			time.Sleep(time.Millisecond)
		}
		w.count("fault " + way)
		w.log("the store forgets %v: %s", lag, way)
		rollBack()
		w.forgotAt = append(w.forgotAt, time.Now())

		// Tickets and records have no holder to put them back.
		clear(w.results)
		clear(w.periods)
		for _, t := range w.tickets {
			t.until, t.spent = time.Time{}, false
		}
	}
}

// planForgetting takes the snapshot. rollBack is nil if it is too early for one.
func (w *world) planForgetting() (way string, rollBack func()) {
	if w.values != nil {
		if mark, _, _ := w.values.Get(bg, "dibs-recovery"); mark == nil {
			return "", nil // a new process would take the store for new
		}
		w.values.Snapshot()
		return "caslock forgets", w.values.Forget
	}
	way, kept := pick(waysToForget...), w.memory.Snapshot()
	if way == "restart empty" {
		kept = memstore.New().Snapshot()
	}
	return way, func() { w.memory.RollBack(kept, way != "failover") }
}

func (w *world) anyLease() bool {
	return slices.ContainsFunc(w.names, func(name string) bool { return slices.ContainsFunc(w.holds[name], w.valid) })
}

// mayBeDisplaced reports whether a stale holder can have come back in place of a call's
// own, which then hears of a loss: one that was broken, or missed an earlier recovery.
func (c *call) mayBeDisplaced() bool {
	return c.forgotSince(c.began) && (c.breaks || c.recovery < longestTTL && len(c.forgotAt) > 1)
}

func (f *forgetting) forgotSince(then time.Time) bool {
	return len(f.forgotAt) > 0 && !f.forgotAt[len(f.forgotAt)-1].Before(then)
}

// exposed reports whether G13 leaves a lease out: it outlasts a recovery, and its holder
// may not have reached the store in that time.
func (f *forgetting) exposed(h *hold) bool {
	return h.lease != nil && h.ttl > f.recovery && slices.ContainsFunc(f.forgotAt, func(at time.Time) bool {
		return !at.Before(h.asked) && h.by.troubledUntil.After(at)
	})
}
