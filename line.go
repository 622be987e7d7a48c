package dibs

import (
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// waiter is one call that wants a lock. Everything in this file runs under Client.mu.
type waiter struct {
	terms
	lease   *Lease
	arrival uint64
	claim   *claim // speaks for it at the store
	driving bool   // while it arrives, if it will make the first call itself

	line       *line // nil for a single attempt, which stands in none
	prev, next *waiter

	done      bool
	ready     chan struct{} // made if it has to wait; closed when done
	err       error         // nil if lease now has a grant
	withdrawn *claim        // the claim that is being removed because it left
}

// line is this client's waiters for one name, in arrival order (G8).
//
// The waiters with a claim are a prefix of the line. A run of exclusive waiters
// with equal terms has one claim, at its head, so a thousand goroutines are one
// entry in the store's queue.
type line struct {
	name       string
	head, tail *waiter
	unclaimed  *waiter // the first without a claim
	unplaced   int     // claims that the store has not yet confirmed as queued

	// Waiters up to this arrival are known to stand behind a holder: they ride
	// an outage out. Later ones are still on their first attempt.
	inLineUpTo uint64
	heardUpTo  uint64        // the waiters for whom the store has answered since they came
	answered   chan struct{} // if not nil, closed at the store's next answer or failure
	roundTrip  time.Duration // of its last answer

	holder  *driver.Owner // as of the store's last answer
	trouble error         // of the last call, if it failed
}

func (c *Client) arrive(lease *Lease, s settings, driving bool) *waiter {
	c.arrivals++
	w := &waiter{terms: s.terms, lease: lease, arrival: c.arrivals, driving: driving}
	if s.wait == 0 {
		c.startClaim(w)
		return w
	}
	l := c.lines[lease.name]
	if l == nil {
		l = &line{name: lease.name, head: w}
		c.lines[l.name] = l
	} else {
		l.tail.next = w
		if l.head.claim.placed && l.trouble == nil {
			l.inLineUpTo = w.arrival
		}
	}
	w.line, w.prev, l.tail = l, l.tail, w
	if l.unclaimed == nil {
		l.unclaimed = w
		if w.mode == driver.Permit && w.prev != nil && w.prev.mode == driver.Permit {
			c.claimNext(l) // calls that overlap on their way to the store have no order to keep
		}
	}
	c.advance(l)
	return w
}

// advance sends the claims that cannot overtake an earlier waiter's.
func (c *Client) advance(l *line) {
	for w := l.unclaimed; w != nil && !c.closed; w = l.unclaimed {
		if ahead := w.prev; ahead != nil {
			follows := w.mode == driver.Exclusive && w.terms == ahead.terms
			together := w.mode == driver.Shared && ahead.mode == driver.Shared
			if follows || l.unplaced > 0 && !together {
				return
			}
		}
		c.claimNext(l)
	}
}

func (c *Client) claimNext(l *line) {
	c.startClaim(l.unclaimed)
	l.unclaimed = l.unclaimed.next
	l.unplaced++
}

// confirm notes the store's word that the waiters up to arrival stand behind a holder.
func (l *line) confirm(arrival uint64) {
	l.inLineUpTo, l.heardUpTo = arrival, arrival
	l.announce()
}

func (l *line) nextAnswer() <-chan struct{} {
	if l.answered == nil {
		l.answered = make(chan struct{})
	}
	return l.answered
}

func (l *line) announce() {
	if l.answered != nil {
		close(l.answered)
		l.answered = nil
	}
}

// fail ends a wait without the lock.
func (c *Client) fail(w *waiter, err error) {
	w.err = err
	c.finish(w)
}

// finish ends a wait. A claim that w still has goes to its follower, who thereby
// keeps the client's place in the queue, or else is withdrawn.
func (c *Client) finish(w *waiter) {
	l := w.line
	if cl := w.claim; cl != nil {
		if heir := w.next; heir != nil && heir.claim == nil && heir.terms == w.terms && !cl.refused {
			cl.waiter, heir.claim, l.unclaimed = heir, cl, heir.next
		} else {
			c.detach(cl)
			cl.abandon()
			w.withdrawn = cl
		}
	}
	if w.done = true; w.ready != nil {
		close(w.ready)
	}
	if l == nil {
		return
	}
	headed := l.head == w
	l.remove(w)
	if l.head == nil {
		delete(c.lines, l.name)
	} else if cl := l.head.claim; headed && cl != nil && cl.pollAt.Before(cl.beatAt) && w.claim != cl {
		cl.nudge() // it takes over the polling
	}
	c.advance(l)
}

// detach parts a claim from its waiter.
func (c *Client) detach(cl *claim) {
	if l := cl.waiter.line; l != nil && !cl.placed {
		l.unplaced--
	}
	cl.waiter.claim, cl.waiter = nil, nil
	delete(c.claims, cl.req.ID)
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

func (w *waiter) inLine() bool { return w.line != nil && w.arrival <= w.line.inLineUpTo }

// overtakes reports whether granting a single attempt would jump a local waiter
// whose claim has not reached the store yet.
func (c *Client) overtakes(w *waiter) bool {
	l := c.lines[w.lease.name]
	return w.line == nil && l != nil && l.head.arrival < w.arrival &&
		(w.mode == driver.Exclusive || w.mode != l.head.mode)
}
