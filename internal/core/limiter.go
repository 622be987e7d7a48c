package core

import (
	"container/list"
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
	queue           list.List // of *call, oldest first

	picks           uint
	overloadedUntil life.Time
	fastest         time.Duration // of the calls since the limit was last at its lowest
	latest          time.Duration // how long the last call took that was answered
	answeredAt      life.Time
}

func (l *limiter) enqueue(c *call, now life.Time) {
	c.queuedIn, c.queuedAt, c.element = l, now, l.queue.PushBack(c)
}

func (l *limiter) dequeue(c *call) {
	l.queue.Remove(c.element)
	c.queuedIn, c.element = nil, nil
}

// oldest is for a queue that is not empty.
func (l *limiter) oldest() *call { return l.queue.Front().Value.(*call) }

func (l *limiter) hasRoom() bool { return l.inFlight < l.limit }

// ready reports whether a queued call can go.
func (l *limiter) ready() bool { return l.queue.Len() > 0 && l.hasRoom() }

// pick puts the oldest call in flight, or returns nil if none can go. Under overload the oldest
// has no time left, and to serve in order would be to serve nobody: then it takes the newest.
func (l *limiter) pick(now life.Time) *call {
	if !l.ready() {
		return nil
	}
	c := l.oldest()
	l.picks++
	if now < l.overloadedUntil && l.picks%oldestEvery != 0 {
		c = l.queue.Back().Value.(*call)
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
	case l.queue.Len() > 0 && budget > 0 && took-l.fastest > (budget-l.fastest)/4:
		l.limit = max(l.limit-1, minInFlight)
	case now >= l.overloadedUntil || l.picks%raiseEvery == 0:
		l.limit = min(l.limit+1, maxInFlight)
	}
}
