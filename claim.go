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
// One goroutine makes all its calls, so a removal never overtakes the request
// that it undoes, and the waiter is free to leave at any moment (G9).
type claim struct {
	req  driver.Request
	poke chan struct{}
	done chan struct{} // closed when nothing more will be tried at once

	// Under Client.mu:
	waiter   *waiter // nil once granted or given up
	placed   bool
	refused  bool
	asked    time.Time // when the call under way was sent
	queuedAt int64     // stamp of the last call that found it still waiting
	handOff  *driver.HandOff
	failures int
	stale    int

	// Its goroutine's:
	stored     bool // the store may have it, and no grant has taken it over
	removalErr error
}

func (c *Client) startClaim(w *waiter) {
	cl := &claim{
		req: driver.Request{
			Name: w.lease.name, ID: driver.NewID(c.id), Mode: w.mode, Limit: w.limit, TTL: w.ttl,
			Owner: driver.Owner{Host: c.host, PID: c.pid, Label: w.label},
			Wait:  w.line != nil, Renewed: w.renewed,
		},
		poke:   make(chan struct{}, 1),
		done:   make(chan struct{}),
		waiter: w,
	}
	w.claim, c.claims[cl.req.ID] = cl, cl
	c.spawn(func() { c.pursue(cl) })
}

func (cl *claim) wake() {
	select {
	case cl.poke <- struct{}{}:
	default:
	}
}

func (c *Client) pursue(cl *claim) {
	defer close(cl.done)
	c.mu.Lock()
	for cl.waiter != nil && !c.takeHandOff(cl) {
		pause := c.ask(cl)
		if cl.waiter == nil || pause <= 0 {
			continue
		}
		c.mu.Unlock()
		closedWithin(cl.poke, pause)
		c.mu.Lock()
	}
	c.mu.Unlock()
	if cl.stored {
		_, cl.removalErr = c.remove(cl.req)
	}
}

// ask calls Acquire, without mu, and acts on the reply. It returns the pause
// before the next heartbeat.
func (c *Client) ask(cl *claim) time.Duration {
	sent := time.Now()
	cl.asked, cl.req.Stamp = sent, sent.Sub(c.epoch).Microseconds()
	c.mu.Unlock()
	var reply driver.Reply
	err := persist(func() (err error) {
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
		return min(backoff(cl.failures), cl.req.PlaceTTL()/6)
	case reply.Granted:
		c.takeGrant(cl, reply, sent)
	case w.line == nil:
		c.fail(w, busyError(cl.req.Name, reply.Holder))
	default:
		return c.notePlace(cl, reply)
	}
	return 0
}

// noteFailure fails those who are on their first attempt. The rest wait on.
func (c *Client) noteFailure(cl *claim, err error) {
	cl.failures++
	cl.refused = driver.Refused(err)
	w := cl.waiter
	if l := w.line; l != nil && !cl.refused {
		l.trouble = err
		for l.tail.claim == nil && !l.tail.inLine() {
			c.fail(l.tail, err)
		}
	}
	if cl.refused || !w.inLine() {
		c.fail(w, err)
	}
}

func (c *Client) notePlace(cl *claim, reply driver.Reply) (pause time.Duration) {
	l := cl.waiter.line
	if !cl.placed {
		cl.placed = true
		l.unplaced--
	}
	cl.failures, cl.queuedAt = 0, cl.req.Stamp
	l.holder, l.trouble = reply.Holder, nil
	l.confirm(c.arrivals)
	c.advance(l)

	pause = cl.req.PlaceTTL() / 3
	if cl.waiter == l.head { // its heartbeats move the whole queue along
		pause = min(pause, pollInterval)
		if reply.RetryIn > 0 {
			pause = min(pause, reply.RetryIn+time.Millisecond)
		}
	}
	return pause
}

// takeGrant accepts a grant that the store gave in reply to a call.
func (c *Client) takeGrant(cl *claim, reply driver.Reply, sent time.Time) {
	ttl := cl.req.TTL
	if reply.TTL > 0 {
		ttl = reply.TTL
	}
	w := cl.waiter
	left := time.Until(validUntil(sent, ttl))
	switch {
	case c.overtakes(w):
		c.fail(w, busyError(cl.req.Name, nil))
	case left < ttl/2 && cl.stale < maxStaleGrants:
		cl.stale++
	case left <= 0:
		c.fail(w, fmt.Errorf("%w: it takes longer to answer than the TTL of %v", ErrUnavailable, ttl))
	default:
		c.deliver(cl, reply.Token, sent, ttl)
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
	if time.Until(validUntil(sent, cl.req.PlaceTTL())) < cl.req.TTL*3/5 {
		return false
	}
	c.deliver(cl, h.Token, sent, cl.req.PlaceTTL())
	return true
}

// deliver turns a claim into a grant that lasts ttl from sent.
func (c *Client) deliver(cl *claim, token int64, sent time.Time, ttl time.Duration) {
	w := cl.waiter
	g := &grant{req: cl.req, token: token << driver.TurnBits, since: time.Now(), index: -1}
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
