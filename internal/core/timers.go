package core

import (
	"container/heap"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
)

// timers gives all of a client's claims their ticks from one timer. It never
// waits on I/O, so a lease ends on time whatever the store does (G6).
type timers struct {
	claims byDue
	timer  *time.Timer
	wakeAt life.Time // zero while the timer is not set
}

// schedule puts cl where its machine's due time belongs.
func (e *Engine) schedule(cl *claim, now life.Time) {
	claims, due := &e.timers.claims, cl.life.Due()
	switch {
	case due == life.Never && cl.slot < 0:
		return
	case due == life.Never:
		heap.Remove(claims, int(cl.slot))
		return
	case cl.slot < 0:
		heap.Push(claims, cl)
	default:
		heap.Fix(claims, int(cl.slot))
	}
	e.wakeBy(due, now)
}

// wakeBy only ever brings the timer forward. A stray wake-up costs less than
// resetting it for every lock and unlock.
func (e *Engine) wakeBy(at, now life.Time) {
	a := &e.timers
	if a.wakeAt != 0 && a.wakeAt <= at {
		return
	}
	a.wakeAt = at
	if a.timer == nil {
		a.timer = time.AfterFunc(at-now, e.tick)
	} else {
		a.timer.Reset(at - now)
	}
}

// tick takes the mutex itself.
func (e *Engine) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	a, now := &e.timers, e.now()
	for len(a.claims) > 0 && a.claims[0].life.IsDue(now) {
		e.step(a.claims[0], now, life.Event{Kind: life.Tick})
	}
	a.wakeAt = 0
	if len(a.claims) > 0 {
		e.wakeBy(a.claims[0].life.Due(), e.now())
	}
	e.startRenewals(now)
}

func (a *timers) all() []*claim { return slices.Clone(a.claims) }

func (a *timers) stop() {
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
