package dibs

import (
	"context"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// pollInterval bounds what a lost signal costs the first waiter of a line.
	pollInterval = time.Second

	// maxStaleGrants is how often a grant that arrives half spent is asked for
	// again before the store counts as too slow for the TTL.
	maxStaleGrants = 2
)

// claim pursues one request at the store until it is granted or nobody wants it.
// Its calls are made one after another, so a removal never overtakes the request
// that it undoes, and the waiter is free to leave at any moment (G9).
type claim struct {
	req driver.Request

	// Under Client.mu:
	waiter   *waiter       // nil once granted or given up
	poke     chan struct{} // made before it first sleeps
	done     chan struct{} // made when it is given up; closed once its removal was tried
	handOff  *driver.HandOff
	woken    bool
	placed   bool
	refused  bool
	asked    time.Time // when the call under way was sent
	beatAt   time.Time // when its place needs the next call
	pollAt   time.Time // when to call if it heads its line
	queuedAt int64     // stamp of the last call that found it still waiting
	failures int
	stale    int

	// Its goroutine's:
	stored     bool // the store may have it, and no grant has taken it over
	removalErr error
}

// startClaim gives w a claim. A waiter that is driving makes the first call itself.
func (c *Client) startClaim(w *waiter) {
	cl := &claim{
		req: driver.Request{
			Name: w.lease.name, ID: driver.NewID(c.id), Mode: w.mode, Limit: w.limit, TTL: w.ttl,
			Owner: driver.Owner{Host: c.host, PID: c.pid, Label: w.label},
			Wait:  w.line != nil, Renewed: w.renewed,
		},
		waiter: w,
	}
	w.claim, c.claims[cl.req.ID] = cl, cl
	if !w.driving {
		c.spawn(func() { c.pursue(cl) })
	}
}

// drive makes the first call for a new waiter's claim on the waiter's own
// goroutine, which spares the usual, uncontended case two thread wake-ups. That
// suits only a caller that cannot be cancelled: a store's client library may
// sleep through a cancellation. The caller holds mu.
func (c *Client) drive(w *waiter) {
	cl := w.claim
	if w.driving = false; cl == nil {
		return
	}
	c.active++
	c.ask(cl)
	if cl.waiter != nil || cl.stored {
		c.spawn(func() { c.pursue(cl) })
	} else {
		cl.conclude()
	}
	c.retire()
}

// wake has the claim call the store now, or look at its hand-off.
func (cl *claim) wake() {
	cl.woken = true
	cl.nudge()
}

// nudge has the claim look at its state again.
func (cl *claim) nudge() {
	select {
	case cl.poke <- struct{}{}:
	default:
	}
}

func (cl *claim) conclude() {
	if cl.done != nil {
		close(cl.done)
	}
}

// abandon has a claim that lost its waiter removed from the store.
func (cl *claim) abandon() {
	cl.done = make(chan struct{})
	cl.nudge()
}

func (c *Client) pursue(cl *claim) {
	c.mu.Lock()
	for cl.waiter != nil && !c.takeHandOff(cl) {
		pause := cl.pause()
		if pause <= 0 {
			c.ask(cl)
			continue
		}
		if cl.poke == nil {
			cl.poke = make(chan struct{}, 1)
		}
		c.mu.Unlock()
		closedWithin(cl.poke, pause)
		c.mu.Lock()
	}
	c.mu.Unlock()
	if cl.stored {
		_, cl.removalErr = c.remove(cl.req, false)
	}
	cl.conclude()
}

// pause is the time until the next call. The head of a line calls sooner than
// its place needs, since each call moves the whole queue along.
func (cl *claim) pause() time.Duration {
	switch w := cl.waiter; {
	case cl.woken || w.line == nil:
		return 0
	case w == w.line.head:
		return time.Until(cl.pollAt)
	}
	return time.Until(cl.beatAt)
}

// ask calls Acquire, without mu, and acts on the reply.
func (c *Client) ask(cl *claim) {
	sent := time.Now()
	cl.asked, cl.req.Stamp = sent, sent.Sub(c.epoch).Microseconds()
	cl.woken, cl.beatAt, cl.pollAt = false, sent, sent
	c.mu.Unlock()
	var reply driver.Reply
	err := persist(sent, func() (err error) {
		reply, err = c.store.Acquire(context.Background(), cl.req)
		// A call that failed may still arrive, whatever a later one reports.
		cl.stored = cl.stored || err == nil && (reply.Granted || cl.req.Wait) || err != nil && !driver.Refused(err)
		return err
	})
	c.mu.Lock()
	cl.asked = time.Time{}

	w := cl.waiter
	switch {
	case w == nil:
	case err != nil:
		c.noteFailure(cl, err)
	case reply.Granted:
		c.takeGrant(cl, reply, sent)
	case w.line == nil:
		c.fail(w, busyError(cl.req.Name, reply.Holder))
	default:
		c.notePlace(cl, reply, sent)
	}
}

// noteFailure fails those who are on their first attempt. The rest wait on.
func (c *Client) noteFailure(cl *claim, err error) {
	cl.failures++
	cl.beatAt = time.Now().Add(min(backoff(cl.failures), cl.req.PlaceTTL()/6))
	cl.pollAt = cl.beatAt
	cl.refused = driver.Refused(err)
	w := cl.waiter
	if l := w.line; l != nil && !cl.refused {
		l.trouble = err
		l.announce()
		for l.tail.claim == nil && !l.tail.inLine() {
			c.fail(l.tail, err)
		}
	}
	if cl.refused || !w.inLine() {
		c.fail(w, err)
	}
}

func (c *Client) notePlace(cl *claim, reply driver.Reply, sent time.Time) {
	l := cl.waiter.line
	if !cl.placed {
		cl.placed = true
		l.unplaced--
	}
	cl.failures, cl.queuedAt = 0, cl.req.Stamp
	l.holder, l.trouble, l.roundTrip = reply.Holder, nil, time.Since(sent)
	l.confirm(c.arrivals)
	c.advance(l)

	beat := cl.req.PlaceTTL() / 3
	cl.beatAt, cl.pollAt = sent.Add(beat), sent.Add(min(beat, pollInterval))
	if hinted := time.Now().Add(reply.RetryIn + time.Millisecond); reply.RetryIn > 0 && hinted.Before(cl.pollAt) {
		cl.pollAt = hinted
	}
}

// takeGrant accepts a grant that the store gave in reply to a call.
func (c *Client) takeGrant(cl *claim, reply driver.Reply, sent time.Time) {
	ttl := cl.req.TTL
	if reply.TTL > 0 {
		ttl = reply.TTL
	}
	w, now := cl.waiter, time.Now()
	left := validUntil(sent, ttl).Sub(now)
	switch {
	case c.overtakes(w):
		c.fail(w, busyError(cl.req.Name, nil))
	case left < ttl/2 && cl.stale < maxStaleGrants:
		cl.stale++
	case left <= 0:
		c.fail(w, fmt.Errorf("%w: it takes longer to answer than the TTL of %v", ErrUnavailable, ttl))
	default:
		c.deliver(cl, reply.Token, sent, now, ttl)
	}
}

// takeHandOff accepts a signalled grant, if that is as good as one whose renewal
// is not yet late. Any other is confirmed by the next call, with a full TTL.
func (c *Client) takeHandOff(cl *claim) bool {
	h := cl.handOff
	cl.handOff = nil
	if h == nil || !cl.req.Renewed || h.Stamp < cl.queuedAt || h.Stamp > cl.req.Stamp {
		return false
	}
	sent := c.epoch.Add(time.Duration(h.Stamp) * time.Microsecond)
	now := time.Now()
	if validUntil(sent, cl.req.PlaceTTL()).Sub(now) < cl.req.TTL*3/5 {
		return false
	}
	c.deliver(cl, h.Token, sent, now, cl.req.PlaceTTL())
	return true
}

// deliver turns a claim into a grant that lasts ttl from sent.
func (c *Client) deliver(cl *claim, token int64, sent, now time.Time, ttl time.Duration) {
	w := cl.waiter
	g := &grant{req: cl.req, token: token << driver.TurnBits, since: now, index: -1}
	c.active++
	c.extend(g, sent, ttl)
	g.attach(w.lease)
	cl.stored = false
	c.detach(cl)
	if l := w.line; l != nil {
		l.trouble = nil
		if w.mode == driver.Exclusive {
			l.holder = &g.req.Owner
			l.confirm(c.arrivals)
		}
	}
	c.finish(w)
}
