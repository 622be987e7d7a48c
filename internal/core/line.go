package core

import (
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// waiter is one caller that wants a lock.
type waiter struct {
	Terms
	lease           *Lease
	resumes         string // as in Settings
	arrival         uint64
	start, deadline life.Time
	claim           *claim // speaks for it at the store

	line       *line // nil for a single attempt, which stands in none
	prev, next *waiter
	lastCheck  *time.Timer // see planLastCheck

	// Of a single attempt. A line keeps these for its waiters.
	recovery error // the store's, if that is what it waits for
	waitOver bool

	done      bool
	dismissed bool          // see Engine.dismiss
	ready     chan struct{} // made if it has to wait; closed when done
	err       error         // nil if lease now has a claim
	withdrawn *removal      // of the claim that it left behind
}

// line is this client's waiters for one name, in arrival order (G8).
//
// The waiters with a claim are a prefix of the line. A run of exclusive waiters
// with equal terms has one claim, at its head, so a thousand goroutines are one
// place in the store's queue.
type line struct {
	name       string
	head, tail *waiter
	unclaimed  *waiter // the first without a claim
	unplaced   int     // claims that the store has not yet confirmed as queued

	// Waiters up to this arrival are known to stand behind a holder: they ride
	// an outage out. Later ones are still on their first attempt.
	inLineUpTo uint64
	heardUpTo  uint64        // the waiters for whom the store has answered since they came
	heardAt    life.Time     // when it last did
	toldUpTo   uint64        // the waiters who have heard of the present recovery
	roundTrip  time.Duration // of that answer
	answered   chan struct{} // if not nil, closed at the store's next answer or failure

	holder  *driver.Entry // as of the store's last answer
	trouble error         // of the last call, if it failed or met a recovery
}

func (w *waiter) inLine() bool { return w.line != nil && w.arrival <= w.line.inLineUpTo }

// arrive puts w in line, if it waits. With ownCall, it returns the call that w's
// goroutine has to send, if any.
func (e *Engine) arrive(w *waiter, now life.Time, waits, ownCall bool) *call {
	e.arrivals++
	w.arrival = e.arrivals
	if !waits {
		return e.startClaim(w, now, ownCall)
	}
	l := e.lines[w.lease.name]
	if l == nil {
		l = &line{name: w.lease.name, head: w}
		e.lines[l.name] = l
	} else {
		l.tail.next = w
	}
	w.line, w.prev, l.tail = l, l.tail, w
	if w != l.head && l.head.claim.placed && l.trouble == nil {
		e.admit(l, now)
	}
	if l.unclaimed != nil {
		return nil
	}
	// Calls for permits that overlap on their way to the store have no order to keep.
	l.unclaimed = w
	if l.mayClaim(w) || w.Mode == driver.Permit && w.prev.Mode == driver.Permit {
		return e.claimNext(l, now, ownCall)
	}
	return nil
}

// mayClaim reports whether w needs a claim, and it could not overtake an earlier waiter's.
func (l *line) mayClaim(w *waiter) bool {
	ahead := w.prev
	switch {
	case ahead == nil:
		return true
	case w.Mode == driver.Exclusive && w.Terms == ahead.Terms:
		return false
	}
	return l.unplaced == 0 || w.Mode == driver.Shared && ahead.Mode == driver.Shared
}

// advance starts the claims that may be sent by now.
func (e *Engine) advance(l *line, now life.Time) {
	for l.unclaimed != nil && !e.closed && l.mayClaim(l.unclaimed) {
		e.claimNext(l, now, false)
	}
}

func (e *Engine) claimNext(l *line, now life.Time, ownCall bool) *call {
	w := l.unclaimed
	l.unclaimed = w.next
	l.unplaced++
	return e.startClaim(w, now, ownCall)
}

// hear acts on the news of a claim that has a waiter.
func (e *Engine) hear(cl *claim, now life.Time, news life.News, a answer) {
	w, l := cl.waiter, cl.waiter.line
	if l != nil && a.roundTrip > 0 {
		l.roundTrip = a.roundTrip
	}
	switch news {
	case life.Placed:
		l.notePlace(cl)
		e.confirm(l, now, a.holder)
		e.advance(l, now)
	case life.Deferred:
		e.noteRecovery(w, now, a.err)
		if l != nil {
			l.notePlace(cl)
			e.advance(l, now)
		}
	case life.TurnedAway:
		if w.resumes != "" {
			e.fail(w, now, lostError(w.lease.name, ticketGone))
		} else {
			e.fail(w, now, e.config.Busy(w.lease.name, a.holder))
		}
	case life.Trouble:
		e.noteTrouble(w, now, a.err)
	case life.Rejected:
		e.withdraw(w, now)
		e.fail(w, now, a.err)
	case life.TooSlow:
		e.withdraw(w, now)
		e.fail(w, now, fmt.Errorf("%w: it takes longer to answer than the TTL of %v", driver.ErrUnavailable, w.TTL))
	case life.Won:
		e.deliver(w, now)
	}
}

func (l *line) notePlace(cl *claim) {
	if !cl.placed {
		cl.placed = true
		l.unplaced--
	}
}

// confirm notes the store's word that all who are in line stand behind a holder.
func (e *Engine) confirm(l *line, now life.Time, holder *driver.Entry) {
	l.holder, l.trouble, l.heardUpTo, l.heardAt, l.toldUpTo = holder, nil, e.arrivals, now, 0
	e.admit(l, now)
	closeIfMade(&l.answered)
}

// admit ends the first attempt of all who are in line.
func (e *Engine) admit(l *line, now life.Time) {
	for w := l.tail; w != nil && !w.inLine(); w = w.prev {
		e.planLastCheck(w, now)
	}
	l.inLineUpTo = e.arrivals
}

// noteTrouble fails those who are on their first attempt. The rest wait on.
func (e *Engine) noteTrouble(w *waiter, now life.Time, err error) {
	if l := w.line; l != nil {
		if l.trouble == nil || driver.IsRecovery(l.trouble) {
			for rider := l.head; rider != nil && rider.inLine(); rider = rider.next {
				e.report(rider.lease, Outage, rider.start, err)
			}
		}
		l.trouble = err
		closeIfMade(&l.answered)
		for l.tail.claim == nil && !l.tail.inLine() {
			e.fail(l.tail, now, err)
		}
	}
	if !w.inLine() {
		e.fail(w, now, err)
	}
}

// deliver gives w the lock that its claim has won.
func (e *Engine) deliver(w *waiter, now life.Time) {
	cl, l := w.claim, w.line
	e.detach(w)
	if e.overtakes(w) {
		w.withdrawn = cl.watchRemoval()
		e.step(cl, now, life.Event{Kind: life.Released})
		e.fail(w, now, e.config.Busy(w.lease.name, nil))
		return
	}
	cl.token, cl.since = cl.life.Token()<<driver.TurnBits, now
	cl.attach(w.lease)
	if l != nil && l.head != l.tail {
		l.trouble = nil
		if w.Mode == driver.Exclusive {
			e.confirm(l, now, &driver.Entry{ID: cl.id, Mode: w.Mode, Token: cl.life.Token(), Owner: e.request(cl).Owner})
		}
	}
	e.finish(w, now)
}

// overtakes reports whether granting a single attempt would jump a local waiter
// whose claim has not reached the store yet.
func (e *Engine) overtakes(w *waiter) bool {
	if w.line != nil || w.resumes != "" {
		return false
	}
	l := e.lines[w.lease.name]
	return l != nil && l.head.arrival < w.arrival && (w.Mode == driver.Exclusive || w.Mode != l.head.Mode)
}

// fail ends a wait without the lock.
func (e *Engine) fail(w *waiter, now life.Time, err error) {
	w.err = err
	e.finish(w, now)
}

// finish ends a wait. A claim that w still has goes to its follower, who thereby
// keeps the client's place in the queue, or else is withdrawn.
func (e *Engine) finish(w *waiter, now life.Time) {
	l, cl, heir := w.line, w.claim, w.next
	switch {
	case cl == nil:
	case heir != nil && heir.claim == nil && heir.Terms == w.Terms:
		cl.waiter, heir.claim, l.unclaimed = heir, cl, heir.next
	default:
		e.withdraw(w, now)
	}
	w.done = true
	if w.ready != nil {
		close(w.ready)
	}
	if w.lastCheck != nil {
		w.lastCheck.Stop()
	}
	if l == nil {
		return
	}
	headed := l.head == w
	l.remove(w)
	if l.head == nil {
		delete(e.lines, l.name)
		return
	}
	if next := l.head.claim; headed && next != nil && next != cl {
		// It takes over the polling, and the question that someone awaits an answer to.
		e.step(next, now, life.Event{Kind: life.Look})
		if l.answered != nil {
			e.askNow(l, now)
		}
	}
	e.advance(l, now)
}

// withdraw has w's claim removed from the store.
func (e *Engine) withdraw(w *waiter, now life.Time) {
	cl := w.claim
	e.detach(w)
	e.step(cl, now, life.Event{Kind: life.Abandoned})
	if cl.life.State() != life.Gone {
		w.withdrawn = cl.watchRemoval()
	}
}

// detach parts a waiter from its claim.
func (e *Engine) detach(w *waiter) {
	if w.line != nil && !w.claim.placed {
		w.line.unplaced--
	}
	delete(e.asking, w.claim.id)
	w.claim.waiter, w.claim = nil, nil
}

func (l *line) remove(w *waiter) {
	if l.unclaimed == w {
		l.unclaimed = w.next
	}
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		l.head = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	} else {
		l.tail = w.prev
	}
	w.prev, w.next = nil, nil
}
