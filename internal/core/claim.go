package core

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

const (
	// maxRetrying bounds the removals that an outage can pile up.
	maxRetrying = 4096

	// teardownPerThousand is a generous measure of how long it takes to end a thousand
	// leases, while the goroutines that this wakes compete for the processor.
	teardownPerThousand = 3 * time.Millisecond
)

// claim ties a life.Machine to the calls that it asks for, and to its waiter or leases.
//
// It has a waiter exactly while it is Asking or Queued, and at least one lease while it
// is Held. It is among the engine's timers exactly while its machine has a due time, as
// it always does while Held (G6). Its name, id and terms do not change once it was sent,
// and can then be read without the mutex.
//
// A client may have a million, so it is kept to 256 bytes.
type claim struct {
	life  life.Machine
	name  string
	id    string // drawn when it is first sent
	terms *Terms // shared with other claims
	call  *call  // the Acquire or Release that is wanted, and has not ended

	slot       int32 // among the timers, or -1
	restoring  int16 // how many calls to Restore carry it
	backlogged bool  // in the renewer
	recorded   bool  // so it is not passed on: a store knows a record by its claim

	waiter *waiter

	// Once it has won. Leases share it by re-entry, and follow each other on it by passing.
	token      int64 // of the current turn
	since      life.Time
	leases     []*Lease // those not yet released
	superseded *removal // of the waiters' own claims, which they did not need once this one was passed to them
	lost       *loss

	removal *removal // if someone wants to hear of it
}

func (e *Engine) startClaim(w *waiter, now life.Time) {
	if e.lastTerms == nil || *e.lastTerms != w.Terms {
		e.lastTerms = new(w.Terms)
	}
	w.claim = &claim{name: w.lease.name, terms: e.lastTerms, waiter: w, slot: -1, life: life.New(life.Terms{
		TTL: w.TTL, PlaceTTL: driver.Request{TTL: w.TTL}.PlaceTTL(), MaxHold: w.MaxHold, Waits: !w.single, Renewed: w.Renewed,
	})}
	e.counts.add(&w.claim.life, 1)
	e.drive(w.claim, now, life.Event{Kind: life.Look})
}

func (e *Engine) request(cl *claim) driver.Request {
	t := cl.terms
	return driver.Request{
		Name: cl.name, ID: cl.id, Mode: t.Mode, Limit: t.Limit, TTL: t.TTL, Wait: cl.life.Waits, Renewed: t.Renewed,
		Owner: e.Owner(*t),
	}
}

// stepClaim gives a claim an event, and passes its news on to its line or its leases.
func (e *Engine) stepClaim(cl *claim, now life.Time, event life.Event, d line.Details) {
	news := e.drive(cl, now, event)
	if cl.life.State() == life.Held && (news == life.Won || event.Kind == life.Renewed) {
		e.noteHolding(cl, now)
	}
	switch news {
	case life.NoNews, life.Left:
	case life.Unrenewed, life.Expired, life.Dropped, life.Overheld:
		e.notifyLeases(cl, news, d.Err)
	default:
		e.notifyLine(cl, now, news, d)
	}
}

// drive steps a claim's machine, and queues the call that it asks for. By itself it is for
// the client's own events, which bring no news for a line or a lease.
func (e *Engine) drive(cl *claim, now life.Time, event life.Event) life.News {
	w := cl.waiter
	at := life.Situation{
		Now: now, Closed: e.closed, Jitter: rand.Float64(),
		Head:     w != nil && w.line.Head() == &w.Waiter,
		Backlog:  e.counts.retrying >= maxRetrying,
		Teardown: time.Duration(e.counts.overdue/1000) * teardownPerThousand,
	}
	e.counts.add(&cl.life, -1)
	effect := cl.life.Step(at, event)
	e.counts.add(&cl.life, 1)
	e.timers.update(cl, now)

	if effect.Call != life.NoCall && effect.Call != life.Renew && cl.call != nil {
		cl.call.abandon(now)
		cl.call = nil
	}
	switch effect.Call {
	case life.Acquire:
		e.queueAcquire(cl, now)
	case life.Release:
		e.queueRelease(cl, now)
	case life.Renew:
		e.renewer.add(cl, now)
	}
	if effect.News == life.Left && cl.removal != nil {
		close(cl.removal.done)
		cl.removal = nil
	}
	return effect.News
}

// removal is the first try to take a claim out of the store.
type removal struct {
	done chan struct{}
	next *removal // in a claim's superseded
}

// remove has a claim taken out of the store, because it was Abandoned or Released. It
// returns nil if the store cannot have it.
func (e *Engine) remove(cl *claim, now life.Time, why life.Kind) *removal {
	if e.drive(cl, now, life.Event{Kind: why}) == life.Left {
		return nil
	}
	cl.removal = &removal{done: make(chan struct{})}
	return cl.removal
}

// await reports whether r, which may be nil, was tried within timeout.
func (r *removal) await(ctx context.Context, timeout time.Duration) bool {
	return r == nil || awaitBriefly(ctx, timeout, r.done)
}

// counts is how many of the engine's claims are in the states that others depend on.
type counts struct {
	active   int // may still use the store
	held     int
	overdue  int // wait for a renewal
	retrying int // failed to be removed
}

func (c *counts) add(m *life.Machine, sign int) {
	if m.Active() {
		c.active += sign
	}
	if m.State() == life.Held {
		c.held += sign
	}
	if m.Overdue() {
		c.overdue += sign
	}
	if m.Retrying() {
		c.retrying += sign
	}
}
