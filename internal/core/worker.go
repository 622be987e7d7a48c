package core

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// job is what a call does, in three phases. A call that is dropped from its queue has only
// the last, and one that is abandoned before it begins has none.
type job interface {
	begin(e *Engine, now life.Time)
	send(e *Engine) error
	end(e *Engine, now life.Time, err error)
}

// call is one use of the driver.
type call struct {
	job    job
	budget time.Duration // the time that its caller has in all; 0 if unbounded

	queuedIn   *limiter
	queuedAt   life.Time
	prev, next *call // container/list would cost each call an allocation

	abandoned bool
	sent      life.Time
	cancel    context.CancelFunc // set by a job that can stop once it has begun
}

func budget(start, deadline life.Time) time.Duration {
	if deadline == life.Never {
		return 0
	}
	return max(deadline-start, 1)
}

// abandon says that nobody wants the call. One that has begun still ends as usual.
func (c *call) abandon(now life.Time) {
	c.abandoned = true
	if c.cancel != nil {
		c.cancel()
	}
	if l := c.queuedIn; l != nil {
		l.dequeue(c)
		if c.budget > 0 && !l.hasRoom() {
			l.overloadedUntil = now + overloadMemory
		}
	}
}

// work sends c, and then further calls for as long as l has any that can go.
func (e *Engine) work(l *limiter, c *call) {
	growStack(0)
	now := e.lock()
	for ; c != nil; c = l.pick(now) {
		if c.abandoned {
			l.inFlight--
			continue
		}
		if e.closed && l == &e.newWork { // it had left the queue when closing dropped the others
			l.inFlight--
			c.job.end(e, now, ErrClosed)
			continue
		}
		c.sent = now
		c.job.begin(e, now)
		e.unlock()

		err := c.job.send(e)

		now = e.lock()
		e.complete(l, c, now, err)
	}
	e.unlock()
}

// beginOwn begins a queued call for which l has room. The caller has to give it to sendOwn.
func (e *Engine) beginOwn(l *limiter, c *call, now life.Time) {
	l.dequeue(c)
	l.inFlight++
	c.sent = now
	c.job.begin(e, now)
}

func (e *Engine) sendOwn(l *limiter, c *call) {
	err := c.job.send(e)
	now := e.lock()
	defer e.unlock()
	e.complete(l, c, now, err)
}

// complete ends a call that was in flight.
func (e *Engine) complete(l *limiter, c *call, now life.Time, err error) {
	l.inFlight--
	took := now - c.sent
	if err == nil {
		l.adjust(now, took, c.budget)
	}
	c.job.end(e, now, err)
	calledOff := errors.Is(err, context.Canceled) || c.abandoned && errors.Is(err, driver.ErrNotSent)
	silent := err != nil && !driver.Refused(err) && !calledOff && took > quickWindow && l.answeredAt < c.sent
	if silent { // those in the queue must not each wait for a timeout of their own
		e.dropQueued(l, now, now-took/2, err)
	}
}

// dropQueued fails the calls that were queued before then.
func (e *Engine) dropQueued(l *limiter, now, before life.Time, err error) {
	for c := l.oldest; c != nil && c.queuedAt < before; c = l.oldest {
		l.dequeue(c)
		c.job.end(e, now, err)
	}
}

// growStack makes room for a store's client library in one step, while there are no
// frames to copy. Growing on the way down takes a fifth of a single caller's time.
//
//go:noinline
func growStack(i int) byte {
	var room [10 << 10]byte
	return room[i]
}
