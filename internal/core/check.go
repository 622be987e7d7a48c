package core

import (
	"errors"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/store/background"
)

// CheckInvariants has every engine verify what the comments on its types promise, each
// time before it lets go of its mutex. Only tests set it, before they make a client.
var CheckInvariants bool

const brokenInvariant = "dibs: broken invariant: "

// An engine is checked at every unlock, unless that takes more than cheapCheck conditions. It is
// then checked less often, or a test with thousands of callers would take quadratic time.
const cheapCheck, conditionsPerUnlock = 256, 16

// check panics unless the invariants hold.
func (e *Engine) check() {
	if e.checkCost > cheapCheck {
		e.checkCost -= conditionsPerUnlock
		return
	}
	e.checkCost = 0
	must := func(holds bool, otherwise string) {
		e.checkCost++
		if !holds {
			panic(brokenInvariant + otherwise)
		}
	}
	e.checkWaiters(must)
	e.checkTimers(must)
	for _, l := range [...]*limiter{&e.newWork, &e.upkeep} {
		must(!l.ready() && l.inFlight >= 0 && l.limit >= minInFlight && l.limit <= maxInFlight, "a limiter is out of bounds, or keeps a call that could go")
	}
	if !e.closed {
		must(len(e.renewer.backlog) == 0 || e.renewer.calls > 0, "nobody sends the renewals that are due")
		must(e.counts.held == 0 || e.can.Recovery == 0 || e.recovery.alarm.at != 0, "a lock is held, and no check for a recovery is planned")
	}
	for _, w := range e.watches {
		must(w.watchers > 0, "a name is polled for nobody")
	}
	must(!background.Closed(e.drained) || e.counts.active == 0, "the store is closed under a claim")
}

func (e *Engine) checkWaiters(must func(bool, string)) {
	checkLine := func(l *line.Line[*waiter]) {
		err := l.Check(func(w *waiter, hasClaim bool) {
			cl := w.claim
			must(w.line == l && hasClaim == (cl != nil) && !background.Closed(w.done), "a waiter and its line disagree")
			must(cl == nil || cl.waiter == w && cl.life.State() <= life.Queued, "a waiter and its claim disagree")
			must(cl == nil || cl.id == "" || e.asking[cl.id] == cl, "a waiting claim cannot be signalled")
			must(cl == nil || cl.call != nil || cl.slot >= 0, "a waiting claim will never call the store")
		})
		if err != nil {
			must(false, err.Error())
		}
	}
	for _, l := range e.lines {
		must(l.Head() != nil && !e.closed, "a line is empty, or the engine closed")
		checkLine(l)
	}
	for _, cl := range e.asking {
		must(cl.waiter != nil && cl.waiter.claim == cl, "a claim that nobody waits for can be signalled")
		if cl.waiter.single {
			checkLine(cl.waiter.line)
		}
	}
}

func (e *Engine) checkTimers(must func(bool, string)) {
	var found counts
	claims, alarm := e.timers.claims, e.timers.alarm
	for i, cl := range claims {
		found.add(&cl.life, 1)
		must(int(cl.slot) == i && cl.life.Due() != life.Never && !claims.Less(i, (i-1)/2), "the timers are out of order")
		must(alarm.at != 0 && alarm.at <= cl.life.Due(), "a claim's tick will come late")
		must((cl.waiter != nil) == (cl.life.State() <= life.Queued), "a claim has a waiter in the wrong state")
		must((len(cl.leases) > 0) == (cl.life.State() == life.Held), "a claim has leases in the wrong state")
		for _, l := range cl.leases {
			must(l.claim == cl && l.token == cl.token && l.released == 0, "a lease and its claim disagree")
			must(l.ended == nil || errors.Is(l.ended, ErrClosed) || len(l.rest()) > 0, "a lease has ended, and its claim holds")
		}
	}
	must(found.held == e.counts.held && found.overdue == e.counts.overdue, "a claim holds its lock, and has no timer")
	must(found.active <= e.counts.active && found.retrying <= e.counts.retrying, "a claim is not counted")
}
