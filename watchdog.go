package dibs

import (
	"container/heap"
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// maxRenewCalls bounds the renewals' share of the store's connections, except
// while calls hang: those must not keep a retry from taking another route.
const maxRenewCalls = 4

// watchdog renews (G5) and expires (G6) all of a client's grants from one timer.
// It is guarded by Client.mu, which is never held across I/O.
type watchdog struct {
	grants grantHeap
	timer  *time.Timer
	wakeAt time.Time // zero while the timer is not set

	backlog  []*grant // due, and waiting for a call
	calls    int
	lastCall time.Time // when the newest began
}

// schedule has the watchdog renew g at renewAt, or expire it if that comes first.
func (c *Client) schedule(g *grant, renewAt time.Time) {
	g.due = g.validUntil
	if g.req.Renewed && !c.closed && renewAt.Before(g.due) {
		g.due = renewAt
	}
	if g.live() {
		heap.Fix(&c.watchdog.grants, g.index)
	} else {
		heap.Push(&c.watchdog.grants, g)
	}
	c.wakeBy(g.due)
}

// wakeBy only ever brings the timer forward. A stray wake-up costs less than
// resetting it for every lock and unlock.
func (c *Client) wakeBy(at time.Time) {
	w := &c.watchdog
	if !w.wakeAt.IsZero() && !at.Before(w.wakeAt) {
		return
	}
	w.wakeAt = at
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(at), c.patrol)
	} else {
		w.timer.Reset(time.Until(at))
	}
}

func (w *watchdog) remove(g *grant) { heap.Remove(&w.grants, g.index) }

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (c *Client) patrol() {
	c.mu.Lock()
	w := &c.watchdog
	if len(w.grants) > 0 { // Close also waits for the reports
		c.active++
		defer c.lockAndRetire()
	}
	now := time.Now()
	var lost losses
	stalled := false
	for len(w.grants) > 0 {
		g := w.grants[0]
		if lost = append(lost, c.expire(g, now)...); !g.live() {
			continue
		}
		// Renewals that are nearly due come along, to fill the round trip.
		if g.due.Equal(g.validUntil) || g.due.Sub(now) > g.ttl/20 {
			break
		}
		if !c.closed && !g.backlogged {
			g.backlogged = true
			w.backlog = append(w.backlog, g)
		}
		stalled = stalled || now.Sub(w.lastCall) >= g.ttl/12
		c.schedule(g, now.Add(g.ttl/6)) // a call that hangs is repeated without waiting for it
	}
	w.wakeAt = time.Time{}
	if len(w.grants) > 0 {
		c.wakeBy(w.grants[0].due)
	}
	for n := len(w.backlog); n > 0 && (w.calls < maxRenewCalls || stalled) && !c.closed; n -= driver.MaxRenewals {
		w.calls++
		w.lastCall, stalled = now, false
		c.spawn(c.renewBacklog)
	}
	c.mu.Unlock()
	c.reportLosses(lost)
}

func (c *Client) renewBacklog() {
	for {
		grants := c.takeBacklog()
		if grants == nil {
			return
		}
		_ = c.renew(c.open, grants)
	}
}

// takeBacklog returns the grants for one call, or nil after giving up the call's slot.
func (c *Client) takeBacklog() (grants []*grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &c.watchdog
	for len(w.backlog) > 0 && len(grants) < driver.MaxRenewals && !c.closed {
		g := w.backlog[0]
		w.backlog[0], w.backlog = nil, w.backlog[1:]
		if g.backlogged = false; g.live() {
			grants = append(grants, g)
		}
	}
	if grants == nil {
		w.calls--
	} else {
		w.lastCall = time.Now()
	}
	return grants
}

// renew makes one call for these grants, and returns a failure if there was one.
func (c *Client) renew(ctx context.Context, grants []*grant) (failure error) {
	reqs := make([]driver.Request, len(grants))
	patience := time.Duration(0)
	for i, g := range grants {
		reqs[i], patience = g.req, max(patience, g.req.TTL)
	}
	if patience < driver.CallTimeout { // a later answer would be of no use
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(patience, time.Second))
		defer cancel()
	}
	sent := time.Now()
	renewals := c.store.Renew(ctx, reqs)

	var lost losses
	var failed []failedRenewal
	c.mu.Lock()
	now := time.Now()
	for i, g := range grants {
		lost = append(lost, c.expire(g, now)...) // a late answer revives nothing
		switch r := renewals[i]; {
		case !g.live():
		case r.Err != nil:
			failure = driver.Classify(r.Err)
			if g.failures++; !c.closed {
				failed = append(failed, failedRenewal{g.handedOut(), failure})
			}
			if retry := now.Add(min(backoff(g.failures), g.ttl/6)); retry.Before(g.due) {
				c.schedule(g, retry)
			}
		case !r.Held:
			lost = append(lost, c.lose(g, goneAtStore)...)
		case r.TTL > 0:
			c.extend(g, sent, r.TTL)
		default:
			c.extend(g, sent, g.req.TTL)
		}
	}
	c.mu.Unlock()
	c.reportFailedRenewals(failed)
	c.reportLosses(lost)
	return failure
}

// grantHeap is a heap.Interface with the earliest due first.
type grantHeap []*grant

func (h grantHeap) Len() int           { return len(h) }
func (h grantHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h grantHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *grantHeap) Push(x any) {
	g := x.(*grant)
	g.index = len(*h)
	*h = append(*h, g)
}

func (h *grantHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	g.index = -1
	return g
}
