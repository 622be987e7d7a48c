package core

import (
	"time"

	"github.com/dibs/dibs/internal/core/life"
)

const (
	// The most calls that a limiter has in flight fill a few batches. It lets in fewer
	// while they take too long for their callers.
	maxInFlight = 512
	minInFlight = 16

	// overloadMemory is how long a limiter counts as overloaded after a caller's time
	// ran out in its queue.
	overloadMemory = time.Second

	// An overloaded limiter takes one call in oldestEvery from the front of its queue,
	// so that nobody starves.
	oldestEvery = 16

	// It raises its limit for one call in raiseEvery, since it learns only a round
	// trip later that it went too far.
	raiseEvery = 8
)

// limiter bounds the calls in flight, so that a flood of callers waits in its queue, where
// a call has no goroutine, and one that is abandoned costs the store nothing.
//
// Whenever the mutex is free, its queue is empty or it has no room for a further call.
// Its limit is from minInFlight to maxInFlight.
type limiter struct {
	limit, inFlight int
	oldest, newest  *call

	picks           uint
	overloadedUntil life.Time
	fastest         time.Duration // of the calls since the limit was last at its lowest
	latest          time.Duration // how long the last call took that was answered
	answeredAt      life.Time
}

func (l *limiter) enqueue(c *call, now life.Time) {
	c.queuedIn, c.queuedAt, c.prev = l, now, l.newest
	if l.newest != nil {
		l.newest.next = c
	} else {
		l.oldest = c
	}
	l.newest = c
}

func (l *limiter) dequeue(c *call) {
	if c.prev != nil {
		c.prev.next = c.next
	} else {
		l.oldest = c.next
	}
	if c.next != nil {
		c.next.prev = c.prev
	} else {
		l.newest = c.prev
	}
	c.queuedIn, c.prev, c.next = nil, nil, nil
}

func (l *limiter) hasRoom() bool { return l.inFlight < l.limit }

// ready reports whether a queued call can go.
func (l *limiter) ready() bool { return l.oldest != nil && l.hasRoom() }

// pick puts the oldest call in flight, or returns nil if none can go. Under overload the oldest
// has no time left, and to serve in order would be to serve nobody: then it takes the newest.
func (l *limiter) pick(now life.Time) *call {
	if !l.ready() {
		return nil
	}
	c := l.oldest
	l.picks++
	if now < l.overloadedUntil && l.picks%oldestEvery != 0 {
		c = l.newest
	}
	l.dequeue(c)
	l.inFlight++
	return c
}

// adjust lowers the limit while calls use up their callers' spare time by waiting
// for each other, and raises it otherwise. A store that is merely far away keeps it high.
func (l *limiter) adjust(now life.Time, took, budget time.Duration) {
	l.answeredAt, l.latest = now, took
	if l.fastest == 0 || took < l.fastest || l.limit == minInFlight {
		l.fastest = took
	}
	switch {
	case l.oldest != nil && budget > 0 && took-l.fastest > (budget-l.fastest)/4:
		l.limit = max(l.limit-1, minInFlight)
	case now >= l.overloadedUntil || l.picks%raiseEvery == 0:
		l.limit = min(l.limit+1, maxInFlight)
	}
}
