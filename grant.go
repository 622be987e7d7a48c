package dibs

import (
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// A run of local passing is bounded, so that other clients get their turn (G8).
const (
	maxTurns = 1 << driver.TurnBits
	maxRun   = 10 * time.Millisecond
)

// grant is a claim that holds its lock. Leases share one by re-entry, and follow
// each other on one by local passing. Everything in this file runs under Client.mu.
type grant struct {
	req   driver.Request
	token int64 // of the current turn
	since time.Time

	leases    []*Lease // those not yet released
	withdrawn []*claim // made needless by a pass, and perhaps not yet removed

	ttl        time.Duration // as the store last granted it
	validUntil time.Time
	lost       error
	failures   int // renewals that failed in a row

	due        time.Time // when the watchdog next looks at it
	index      int       // in the watchdog's heap, or -1 once lost or released
	backlogged bool
}

// validUntil is how long a lease can be trusted if the request that set its TTL
// was sent then (G6). The margin covers a clock that runs slow, the store's
// rounding, and a timer that fires late.
func validUntil(sent time.Time, ttl time.Duration) time.Time {
	return sent.Add(ttl - ttl/50 - 10*time.Millisecond)
}

func (g *grant) live() bool { return g.index >= 0 }

func (g *grant) validAt(now time.Time) bool { return g.live() && now.Before(g.validUntil) }

func (g *grant) attach(lease *Lease) {
	lease.grant, lease.token = g, g.token
	g.leases = append(g.leases, lease)
}

// handedOut returns the leases that a caller has seen.
func (g *grant) handedOut() []*Lease {
	return slices.DeleteFunc(slices.Clone(g.leases), func(l *Lease) bool { return l.began.IsZero() })
}

func (g *grant) drop(lease *Lease) {
	g.leases = slices.DeleteFunc(g.leases, func(l *Lease) bool { return l == lease })
}

// extend notes that the store gave g ttl in answer to a request sent then.
func (c *Client) extend(g *grant, sent time.Time, ttl time.Duration) {
	until := validUntil(sent, ttl)
	if ttl >= g.ttl && until.Before(g.validUntil) {
		return // overtaken by a later renewal
	}
	g.ttl, g.validUntil, g.failures = ttl, until, 0
	c.schedule(g, sent.Add(ttl/3))
}

// pass gives a grant whose leases are all released to the next local waiter,
// without a round trip, if the run is young and that waiter asked for the same.
func (c *Client) pass(g *grant, now time.Time) bool {
	l := c.lines[g.req.Name]
	if l == nil || g.req.Mode != driver.Exclusive || !g.req.Renewed ||
		g.token%maxTurns == maxTurns-1 || now.Sub(g.since) >= maxRun {
		return false
	}
	w := l.head
	if w.terms != (terms{mode: driver.Exclusive, ttl: g.req.TTL, label: g.req.Owner.Label, renewed: true}) {
		return false
	}
	g.token++
	g.attach(w.lease)
	c.finish(w)
	if w.withdrawn != nil {
		g.withdrawn = append(g.withdrawn, w.withdrawn)
	}
	return true
}

// lose ends g's leases. The claim stays in the store until they are released:
// their work may still be running. The caller reports the result once it has
// let go of mu.
func (c *Client) lose(g *grant, why string) losses {
	g.lost = lostError(g.req.Name, why)
	if now := time.Now(); now.Before(g.validUntil) {
		g.validUntil = now
	}
	c.watchdog.remove(g)
	c.retire()
	for _, lease := range g.leases {
		lease.end(g.lost)
	}
	return g.handedOut()
}

// expire loses g if the clock says so, which the watchdog may be late to notice.
func (c *Client) expire(g *grant, now time.Time) losses {
	switch {
	case !g.live() || now.Before(g.validUntil):
		return nil
	case g.req.Renewed && !c.closed:
		return c.lose(g, "could not be renewed in time")
	}
	return c.lose(g, "expired")
}
