package core

import (
	"container/heap"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
)

// timers gives all of a client's claims their ticks from one alarm. It never waits on
// I/O, so a lease ends on time whatever the store does (G6).
//
// It has exactly the claims that have a due time, and its alarm is set for no later than the first.
type timers struct {
	claims byDue
	alarm  alarm
}

// update puts cl where its due time belongs.
func (t *timers) update(cl *claim, now life.Time) {
	due := cl.life.Due()
	switch {
	case due == life.Never && cl.slot < 0:
		return
	case due == life.Never:
		heap.Remove(&t.claims, int(cl.slot))
		return
	case cl.slot < 0:
		heap.Push(&t.claims, cl)
	default:
		heap.Fix(&t.claims, int(cl.slot))
	}
	t.alarm.ringBy(due, now)
}

func (t *timers) all() []*claim { return slices.Clone(t.claims) }

func (e *Engine) tick() {
	now := e.lock()
	defer e.unlock()
	t := &e.timers
	for len(t.claims) > 0 && t.claims[0].life.IsDue(now) {
		e.stepClaim(t.claims[0], now, life.Event{Kind: life.Tick}, line.Details{})
	}
	t.alarm.at = 0
	if len(t.claims) > 0 {
		t.alarm.ringBy(t.claims[0].life.Due(), e.now())
	}
	e.startRenewals(now)
}

// alarm is a timer that is only ever brought forward. A stray wake-up costs less than
// resetting it for every lock and unlock.
type alarm struct {
	ring  func()    // has to clear at
	at    life.Time // zero while it is not set
	timer *time.Timer
}

func (a *alarm) ringBy(at, now life.Time) {
	if a.at != 0 && a.at <= at {
		return
	}
	a.at = at
	if a.timer == nil {
		a.timer = time.AfterFunc(at-now, a.ring)
	} else {
		a.timer.Reset(at - now)
	}
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

// byDue is a heap.Interface with the earliest first.
type byDue []*claim

func (h byDue) Len() int           { return len(h) }
func (h byDue) Less(i, j int) bool { return h[i].life.Due() < h[j].life.Due() }

func (h byDue) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = int32(i), int32(j)
}

func (h *byDue) Push(x any) {
	cl := x.(*claim)
	cl.slot = int32(len(*h))
	*h = append(*h, cl)
}

func (h *byDue) Pop() any {
	last := len(*h) - 1
	cl := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	cl.slot = -1
	return cl
}
