package core

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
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

	// A try that fails quickly is repeated at once: the usual cause is a connection
	// that dropped, and the next try takes another.
	quickTries  = 3
	quickWindow = 500 * time.Millisecond
)

// job is what a call does.
type job interface {
	// send makes the call, and lets go of the mutex meanwhile. It returns when that ended.
	send(e *Engine, c *call, now life.Time) (life.Time, error)

	// drop ends a call that will not be sent.
	drop(e *Engine, now life.Time, err error)
}

// call is one use of the driver. While it is queued it costs no goroutine.
type call struct {
	job    job
	budget time.Duration // the time that its caller has in all; 0 if unbounded
	own    bool          // its caller sends it, and cannot leave
	brief  bool          // but only for driver.BriefTimeout

	queuedIn   *limiter
	queuedAt   life.Time
	prev, next *call

	abandoned bool
	cancel    context.CancelFunc // once it has left
}

func budget(start, deadline life.Time) time.Duration {
	if deadline == life.Never {
		return 0
	}
	return max(deadline-start, 1)
}

// context returns one that ends when the call is abandoned.
func (c *call) context(parent context.Context) (ctx context.Context) {
	if c.own {
		return parent
	}
	ctx, c.cancel = context.WithCancel(parent)
	return ctx
}

// abandon says that nobody wants the call, and reports whether it will not be sent.
func (c *call) abandon(now life.Time) (unsent bool) {
	if c.cancel != nil {
		c.cancel()
		return false
	}
	if g := c.queuedIn; g != nil {
		g.unlink(c)
		if c.budget > 0 {
			g.overloadedUntil = now + overloadMemory
		}
	}
	c.abandoned = true
	return true
}

// limiter bounds the calls in flight, so that a flood of callers waits here, where
// one that leaves costs the store nothing.
type limiter struct {
	limit, inFlight int
	oldest, newest  *call

	picks           uint
	overloadedUntil life.Time
	fastest         time.Duration // of the calls since the limit was last at its lowest
	latest          time.Duration // how long the last call took that was answered
	answeredAt      life.Time
}

// submit has c sent, on another goroutine.
func (e *Engine) submit(g *limiter, c *call, now life.Time) {
	c.queuedIn, c.queuedAt, c.prev = g, now, g.newest
	if g.newest != nil {
		g.newest.next = c
	} else {
		g.oldest = c
	}
	g.newest = c
	e.startWorkers(g, now)
}

// sendOwn sends c on this goroutine if there is room, and submits it if not.
func (e *Engine) sendOwn(g *limiter, c *call) {
	now := e.now()
	if g.inFlight >= g.limit {
		e.submit(g, c, now)
		return
	}
	c.own = true
	g.inFlight++
	e.active++
	now = e.send(g, c, now)
	g.inFlight--
	e.startWorkers(g, now)
	e.retire()
}

// startWorkers starts a goroutine for each queued call that there is room for. Each
// goes on to further calls.
func (e *Engine) startWorkers(g *limiter, now life.Time) {
	for g.oldest != nil && g.inFlight < g.limit {
		c := g.pick(now)
		g.inFlight++
		e.spawn(func() {
			for {
				now := e.now()
				if !c.abandoned {
					now = e.send(g, c, now)
				}
				if g.oldest == nil || g.inFlight > g.limit {
					g.inFlight--
					return
				}
				c = g.pick(now)
				e.startWorkers(g, now)
			}
		})
	}
}

// pick takes the oldest call. Under overload that one has no time left, and to
// serve in order would be to serve nobody: then it takes the newest.
func (g *limiter) pick(now life.Time) *call {
	c := g.oldest
	g.picks++
	if now < g.overloadedUntil && g.picks%oldestEvery != 0 {
		c = g.newest
	}
	g.unlink(c)
	return c
}

func (g *limiter) unlink(c *call) {
	if c.prev != nil {
		c.prev.next = c.next
	} else {
		g.oldest = c.next
	}
	if c.next != nil {
		c.next.prev = c.prev
	} else {
		g.newest = c.prev
	}
	c.queuedIn, c.prev, c.next = nil, nil, nil
}

func (e *Engine) send(g *limiter, c *call, sent life.Time) life.Time {
	now, err := c.job.send(e, c, sent)
	if c.cancel != nil {
		c.cancel()
	}
	switch took := now - sent; {
	case err == nil:
		g.answeredAt, g.latest = now, took
		g.adjust(now, took, c.budget)
	case took > quickWindow && g.answeredAt < sent && !driver.Refused(err):
		// The store is silent. Those in the queue must not each wait for a timeout of their own.
		e.dropQueued(g, now-took/2, err)
	}
	return now
}

// adjust lowers the limit while calls use up their callers' spare time by waiting
// for each other, and raises it otherwise. A store that is merely far away keeps it high.
func (g *limiter) adjust(now life.Time, took, budget time.Duration) {
	if g.fastest == 0 || took < g.fastest || g.limit == minInFlight {
		g.fastest = took
	}
	switch {
	case g.oldest != nil && budget > 0 && took-g.fastest > (budget-g.fastest)/4:
		g.limit = max(g.limit-1, minInFlight)
	case now >= g.overloadedUntil || g.picks%raiseEvery == 0:
		g.limit = min(g.limit+1, maxInFlight)
	}
}

// dropQueued fails the calls that were queued before then.
func (e *Engine) dropQueued(g *limiter, before life.Time, err error) {
	now := e.now()
	for c := g.oldest; c != nil && c.queuedAt < before; c = g.oldest {
		g.unlink(c)
		c.job.drop(e, now, err)
	}
}

// retry tries a call that began at start, up to so many times. It needs no mutex.
func (e *Engine) retry(ctx context.Context, start life.Time, tries int, try func() error) error {
	for ; ; tries-- {
		err := try()
		if err == nil || driver.Refused(err) || ctx.Err() != nil || tries == 1 || e.now()-start > quickWindow {
			return driver.Classify(err)
		}
	}
}
