package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// standIns wait for a pool's names on behalf of all its callers, and give what they win to the one
// that has waited longest. The callers themselves wait for the first name, as for any lock, and that
// wait decides when and how they give up.
type standIns struct {
	stop    context.CancelFunc
	running int
	ended   chan struct{}
}

// poolCaller is a caller that waits for a pool.
type poolCaller struct {
	interrupt context.CancelCauseFunc // ends its wait for the first name

	// A stand-in may set one of these as it takes the caller off the pool's list.
	won     *Lease
	refusal error

	stopped *standIns // if it was the last to wait
}

func (e *Engine) awaitAny(ctx context.Context, p *pool, s Settings, start life.Time) (*Lease, error) {
	for {
		c, lease, err := e.awaitFirst(ctx, p, s, start)
		switch {
		case lease != nil:
			return lease, nil
		case c.refusal != nil:
			return nil, c.refusal
		case c.won == nil:
			return nil, err
		}
		e.report(c.won, Waiting, start, nil)
		if usable, err := c.won.begin(ctx, start, nil); usable || err != nil {
			return e.announce(ctx, c.won, start, err)
		}
		e.report(c.won, Failed, start, context.Canceled)
	}
}

// awaitFirst waits for the pool's first name, or until a stand-in has news for the caller.
func (e *Engine) awaitFirst(ctx context.Context, p *pool, s Settings, start life.Time) (c *poolCaller, lease *Lease, err error) {
	own := &work{parent: ctx}
	defer own.finish()
	c = &poolCaller{interrupt: own.begin()}
	e.lock()
	if p.waiting = append(p.waiting, c); p.standIns == nil {
		e.startStandIns(p)
	}
	e.unlock()

	stop := context.AfterFunc(own.ctx, func() { // so that the stand-ins clean up meanwhile
		e.lock()
		defer e.unlock()
		p.remove(c)
	})
	lease, err = e.acquire(own.ctx, p.names[0], s, start, nil)
	stop()

	now := e.lock()
	p.remove(c)
	var surplus *removal
	if lease != nil {
		p.members[0].claim = lease.claim
	}
	if lease != nil && c.won != nil {
		surplus = p.offer(c.won, now)
	} else if c.won != nil && !s.hidden {
		c.won.base, c.won.stream = ctx, e.reporter.newStream()
	}
	e.unlock()
	surplus.await(ctx, cleanupTimeout)
	if c.stopped != nil { // or a name may seem busy to the very next caller
		awaitBriefly(ctx, cleanupTimeout, c.stopped.ended)
	}
	return c, lease, err
}

func (e *Engine) startStandIns(p *pool) {
	ctx, stop := context.WithCancel(context.Background())
	all := &standIns{stop: stop, ended: make(chan struct{})}
	p.standIns = all
	for i := 1; i < len(p.names) && !e.closed; i++ {
		all.running++
		e.spawn(func() {
			e.standIn(ctx, p, i)
			e.lock()
			defer e.unlock()
			if all.running--; all.running == 0 {
				close(all.ended)
			}
		})
	}
	if all.running == 0 {
		close(all.ended)
	}
}

func (e *Engine) standIn(ctx context.Context, p *pool, i int) {
	s := Hidden(p.terms)
	for failures := 0; ctx.Err() == nil; {
		lease := new(e.newLease(ctx, p.names[i], s))
		err := e.obtain(ctx, lease, s, e.now(), nil)
		if errors.Is(err, driver.ErrUnavailable) { // those who wait ride out an outage
			failures++
			background.Sleep(ctx, life.BackOff(failures, rand.Float64()))
			continue
		}
		failures = 0
		var surplus *removal
		now := e.lock()
		if err == nil {
			p.members[i].claim = lease.claim
			surplus = p.offer(lease, now)
		} else if ctx.Err() == nil {
			p.waiting[0].refusal = err
			p.remove(p.waiting[0])
		}
		e.unlock()
		surplus.await(context.Background(), cleanupTimeout)
	}
}

// offer gives a lease to the caller that has waited longest. Without one it hands the lease back.
func (p *pool) offer(lease *Lease, now life.Time) *removal {
	if len(p.waiting) == 0 {
		return lease.handBack(now)
	}
	p.waiting[0].won = lease
	p.remove(p.waiting[0])
	return nil
}

// remove ends a caller's wait, unless that has ended.
func (p *pool) remove(c *poolCaller) {
	i := slices.Index(p.waiting, c)
	if i < 0 {
		return
	}
	c.interrupt(nil)
	if p.waiting = slices.Delete(p.waiting, i, i+1); len(p.waiting) == 0 {
		p.standIns.stop()
		c.stopped, p.standIns = p.standIns, nil
	}
}
