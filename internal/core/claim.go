package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

const (
	// maxRetrying bounds the removals that an outage can pile up.
	maxRetrying = 4096

	// teardownPerThousand is a generous measure of how long it takes to end a thousand
	// leases, while the goroutines that this wakes compete for the processor.
	teardownPerThousand = 3 * time.Millisecond
)

// claim ties a life.Machine to the world: it makes the calls that the machine
// asks for, and carries its news to a waiter or to leases.
//
// A client may have a million, so it is kept to 256 bytes.
type claim struct {
	life  life.Machine
	name  string
	id    string // drawn when it is first sent
	terms *Terms // shared with other claims
	call  *call  // the Acquire or Release that has not ended

	slot       int32 // in the timers, or -1
	placed     bool  // in the store's queue, as its line knows
	backlogged bool  // in the renewer
	recorded   bool  // so it is not passed on: a store knows a record by its claim

	waiter *waiter // until it wins or is withdrawn

	// Once it has won. Leases share it by re-entry, and follow each other on it by passing.
	token      int64 // of the current turn
	since      life.Time
	leases     []*Lease // those not yet released
	superseded *removal // of the claims that a pass made needless
	lost       *loss

	removal *removal // if someone wants to hear of it
}

// request needs no mutex once the claim was sent.
func (e *Engine) request(cl *claim) driver.Request {
	t := cl.terms
	return driver.Request{
		Name: cl.name, ID: cl.id, Mode: t.Mode, Limit: t.Limit, TTL: t.TTL, Wait: cl.life.Waits, Renewed: t.Renewed,
		Owner: driver.Owner{Host: e.config.Host, PID: t.PID, Label: t.Label},
	}
}

// removal is the first try to take a claim out of the store.
type removal struct {
	done chan struct{}
	err  error
	next *removal // in a claim's needless
}

func (cl *claim) watchRemoval() *removal {
	cl.removal = &removal{done: make(chan struct{})}
	return cl.removal
}

// answer is the part of a call's result that the machine has no use for.
type answer struct {
	holder    *driver.Entry
	err       error
	roundTrip time.Duration
}

// startClaim gives w a claim. With ownCall it returns the first call, for w's
// goroutine to send.
func (e *Engine) startClaim(w *waiter, now life.Time, ownCall bool) *call {
	if e.lastTerms == nil || *e.lastTerms != w.Terms {
		e.lastTerms = new(w.Terms)
	}
	cl := &claim{name: w.lease.name, terms: e.lastTerms, waiter: w, slot: -1, life: life.New(life.Terms{
		TTL: w.TTL, PlaceTTL: driver.Request{TTL: w.TTL}.PlaceTTL(), MaxHold: w.MaxHold, Waits: w.line != nil, Renewed: w.Renewed,
	})}
	w.claim = cl
	e.active++
	if ownCall {
		e.transition(cl, now, life.Event{Kind: life.Look})
		cl.call = &call{job: (*acquireJob)(cl)}
		return cl.call
	}
	e.step(cl, now, life.Event{Kind: life.Look})
	return nil
}

// step tells a claim of an event, and does what it then asks for.
func (e *Engine) step(cl *claim, now life.Time, event life.Event) {
	e.stepWith(cl, now, event, answer{})
}

// stepWith is the one door through which a claim acts on the rest of the engine.
func (e *Engine) stepWith(cl *claim, now life.Time, event life.Event, a answer) {
	e.active++ // the engine must not close before the news is out
	effect := e.transition(cl, now, event)
	if effect.Call != life.NoCall && effect.Call != life.Renew && cl.call != nil {
		if cl.call.abandon(now) {
			cl.call = nil
		}
	}
	switch effect.Call {
	case life.Acquire:
		cl.call = &call{job: (*acquireJob)(cl)}
		if w := cl.waiter; w.inLine() {
			e.submit(&e.upkeep, cl.call, now)
		} else {
			cl.call.budget = budget(w.start, w.deadline)
			e.submit(&e.newWork, cl.call, now)
		}
	case life.Release:
		cl.call = &call{job: (*releaseJob)(cl)}
		e.submit(&e.upkeep, cl.call, now)
	case life.Renew:
		e.renewer.add(cl, now)
	}

	if e.recovery.store != nil && cl.life.State() == life.Held && (effect.News == life.Won || event.Kind == life.Renewed) {
		e.noteHolding(cl, now)
	}

	switch effect.News {
	case life.NoNews:
	case life.Unrenewed, life.Expired, life.Dropped, life.Overheld:
		e.notifyLeases(cl, effect.News, a.err)
	case life.Left:
		if r := cl.removal; r != nil {
			cl.removal, r.err = nil, a.err
			close(r.done)
		}
	default:
		e.hear(cl, now, effect.News, a)
	}
	e.retire()
}

// transition steps the machine, and keeps the engine's counts and timers true.
func (e *Engine) transition(cl *claim, now life.Time, event life.Event) life.Effect {
	m, w := &cl.life, cl.waiter
	at := life.Situation{
		Now: now, Closed: e.closed, Backlog: e.retrying >= maxRetrying, Jitter: rand.Float64(),
		Head:     w != nil && w.line != nil && w.line.head == w,
		Teardown: time.Duration(e.overdue/1000) * teardownPerThousand,
	}
	e.count(m, -1)
	effect := m.Step(at, event)
	e.count(m, 1)
	e.schedule(cl, now)
	return effect
}

func (e *Engine) count(m *life.Machine, sign int) {
	if m.Active() {
		e.active += sign
	}
	if m.State() == life.Held {
		e.held += sign
	}
	if m.Overdue() {
		e.overdue += sign
	}
	if m.Retrying() {
		e.retrying += sign
	}
}

// A brief call that fails may cost a connection and a tombstone. So calls are brief only
// on a store that is near, and not for a while after a failure. With other calls in
// flight there is nothing to gain, as threads are awake anyway.
const (
	briefBelow = time.Millisecond
	briefRest  = 10 * time.Second
)

func (e *Engine) mayBeBrief(w *waiter, now life.Time) bool {
	g := &e.newWork
	return e.can.Brief && w.resumes == "" && w.deadline-now > driver.BriefTimeout && now >= e.briefFrom &&
		g.inFlight == 0 && g.answeredAt > 0 && g.latest < briefBelow
}

// acquireJob is a claim's call to Acquire.
type acquireJob claim

func (j *acquireJob) send(e *Engine, c *call, sent life.Time) (life.Time, error) {
	cl := (*claim)(j)
	if cl.id == "" {
		cl.id = driver.NewID(e.id)
		e.asking[cl.id] = cl
	}
	e.transition(cl, sent, life.Event{Kind: life.Sending})
	req, from, ctx := e.request(cl), cl.waiter.resumes, c.context(context.Background())
	req.Sent = sent.Microseconds()
	brief, tries := c.own && c.brief, quickTries
	if brief {
		req.Brief, tries = true, 1
	}

	e.mu.Unlock()
	var reply driver.Reply
	var event life.Event
	err := e.retry(ctx, sent, tries, func() (err error) {
		switch {
		case from != "":
			reply, err = e.transfer(ctx, driver.Transfer{Request: req, From: from, TakeOver: true})
		default:
			reply, err = e.store.Acquire(ctx, req)
		}
		// A try that failed may still arrive, whatever a later one reports.
		event.Unanswered = event.Unanswered || unanswered(err)
		return err
	})
	e.mu.Lock()

	now := e.now()
	a := answer{holder: reply.Holder, err: err, roundTrip: now - sent}
	switch {
	case err != nil && brief && !driver.Refused(err):
		event.Kind, e.briefFrom = life.CutShort, now+briefRest
	case err != nil:
		event.Kind, a.roundTrip = failure(err), 0
		if ctx.Err() != nil && errors.Is(err, driver.ErrNotSent) {
			a.err = nil // it was dropped at the claim's own wish, which says nothing of the store
		}
	case reply.Granted:
		event.Kind, event.Token, event.TTL = life.Granted, reply.Token, reply.TTL
	case reply.Recovery > 0:
		event.Kind, event.RetryIn, a.err = life.Recovering, reply.Recovery, &driver.RecoveryError{Left: reply.Recovery}
	default:
		event.Kind, event.RetryIn = life.Busy, reply.RetryIn
	}
	cl.call = nil
	e.stepWith(cl, now, event, a)
	return now, err
}

func (j *acquireJob) drop(e *Engine, now life.Time, err error) { e.dropCall((*claim)(j), now, err) }

// releaseJob is a claim's call to Release.
type releaseJob claim

func (j *releaseJob) send(e *Engine, _ *call, sent life.Time) (life.Time, error) {
	_, now, err := e.remove((*claim)(j), sent)
	return now, err
}

func (j *releaseJob) drop(e *Engine, now life.Time, err error) { e.dropCall((*claim)(j), now, err) }

// remove makes the Release that a claim has asked for. It lets go of the mutex meanwhile.
func (e *Engine) remove(cl *claim, sent life.Time) (missing bool, now life.Time, err error) {
	req := e.request(cl)
	req.InDoubt = e.inDoubt(cl)
	allowed := quickTries
	if cl.life.Retrying() { // thousands may be
		allowed = 1
	}

	e.mu.Unlock()
	tries := 0
	err = e.retry(context.Background(), sent, allowed, func() (err error) {
		tries++
		missing, err = e.store.Release(context.Background(), req)
		return err
	})
	e.mu.Lock()

	now, cl.call = e.now(), nil
	event := life.Event{Kind: life.Removed}
	if err != nil {
		event.Kind = failure(err)
	}
	e.stepWith(cl, now, event, answer{err: err})
	return missing && tries == 1 && err == nil, now, err // a try that seemed to fail may have done it
}

func (e *Engine) dropCall(cl *claim, now life.Time, err error) {
	cl.call = nil
	e.stepWith(cl, now, life.Event{Kind: life.Failed}, answer{err: err})
}

// unanswered reports whether a call that ended with err may have taken effect, or may yet.
func unanswered(err error) bool {
	return err != nil && !driver.Refused(err) && !errors.Is(err, driver.ErrNotSent) && !driver.IsRecovery(err)
}

func failure(err error) life.Kind {
	if driver.Refused(err) {
		return life.Refused
	}
	return life.Failed
}
