package dibs

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// maxCleanups bounds the goroutines that an outage can pile up. Beyond it, claims
// that were never known to hold their lock are left to expire.
const maxCleanups = 1000

// remove takes a claim out of the store. If that fails it goes on trying in the
// background, until the claim must have expired. The client is active.
func (c *Client) remove(req driver.Request, held bool) (missing bool, err error) {
	tries := 0
	release := func() (err error) {
		tries++
		missing, err = c.store.Release(context.Background(), req)
		return err
	}
	if err = persist(time.Now(), release); err == nil {
		return missing && tries == 1, nil // a try that seemed to fail may have done it
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && !driver.Refused(err) && (held || c.cleanups < maxCleanups) {
		c.cleanups++
		c.spawn(func() { c.keepRemoving(req) })
	}
	return false, err
}

func (c *Client) keepRemoving(req driver.Request) {
	expiry := time.Now().Add(req.TTL)
	for failures := quickTries; time.Now().Before(expiry) && !closedWithin(c.open.Done(), backoff(failures)); failures++ {
		if _, err := c.store.Release(c.open, req); err == nil {
			break
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanups--
}

// free removes a grant that was valid when its last lease was released.
func (c *Client) free(g *grant) error {
	defer c.lockAndRetire()
	missing, err := c.remove(g.req, true)
	// Past its validity the claim may simply have expired, after the work was done.
	if missing && time.Now().Before(g.validUntil) {
		return lostError(g.req.Name, goneAtStore)
	}
	if err == nil {
		for _, cl := range g.withdrawn { // or the lock may seem busy to the very next caller
			closedWithin(cl.done, silence)
		}
	}
	return err
}

// removeLost clears away a lost grant whose leases are all released: the store
// may have it still, if only the replies were lost. The caller holds mu.
func (c *Client) removeLost(g *grant) (done chan struct{}) {
	if len(g.leases) > 0 || c.closed {
		return nil
	}
	done = make(chan struct{})
	c.spawn(func() {
		defer close(done)
		_, _ = c.remove(g.req, true)
	})
	return done
}
