package core

import (
	"context"
	"errors"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// Call is a user's call that a Recipe carries out. The user's code hears of one wait and gets
// one lease, whatever the recipe takes on the way. It is safe for concurrent use.
type Call struct {
	Engine   *Engine
	Names    []string // the lock's, or those of a pool
	Settings Settings

	lease *Lease // stands for the wait in reports
	start life.Time

	// Under the engine's mutex.
	holder     *driver.Entry   // the last that was seen in the way
	blocked    bool            // the store has said that it must wait
	own        map[string]bool // the IDs of the claims that it has won
	answeredAt life.Time       // zero until the store has answered
	reported   ReportKind      // the trouble that observers have heard of since then
	removals   []<-chan struct{}
}

// Inspect returns the claims on a name.
func (c *Call) Inspect(ctx context.Context, name string) (driver.Status, error) {
	status, err := c.inspect(ctx, name)
	if err == nil {
		now := c.Engine.lock()
		defer c.Engine.unlock()
		c.answeredAt, c.reported = now, ""
	}
	return status, err
}

func (c *Call) inspect(ctx context.Context, name string) (driver.Status, error) {
	status, err := c.Engine.Inspect(ctx, name)
	c.Engine.lock()
	defer c.Engine.unlock()
	for i := range status.Holders {
		if name == c.Names[0] && c.noteHolder(&status.Holders[i]) {
			break
		}
	}
	return status, err
}

// noteHolder reports whether holder, which may be nil, is somebody else's claim.
func (c *Call) noteHolder(holder *driver.Entry) bool {
	if holder == nil || c.own[holder.ID] {
		return false
	}
	if cl := c.Engine.asking[holder.ID]; cl != nil && cl.waiter.call == c {
		return false
	}
	c.holder = holder
	return true
}

// noteEnd is for one of its waiters that is done.
func (c *Call) noteEnd(w *waiter, now life.Time) {
	if w.Result.Outcome != line.Failed {
		c.answeredAt, c.reported = now, ""
	}
	c.blocked = c.blocked || w.Result.Outcome == line.Busy || w.holder != nil
	if w.Result.Outcome == line.Granted {
		c.own[w.lease.claim.id] = true
	}
	if w.lease.name == c.Names[0] {
		c.noteHolder(w.holder)
	}
	w.holder = c.holder // an error names who has the user's lock, not who has one of the recipe's
	c.noteRemoval(w.withdrawn)
	w.withdrawn = nil
}

func (c *Call) noteRemoval(r *removal) {
	if r != nil {
		c.removals = append(c.removals, r.done)
	}
}

// reportTrouble tells observers once, however many of the call's waits meet it.
func (c *Call) reportTrouble(kind ReportKind, err error) {
	if c.reported != kind {
		c.reported = kind
		c.Engine.report(c.lease, kind, c.start, err)
	}
}

// Wait takes one of names, within the call's wait.
func (c *Call) Wait(ctx context.Context, terms Terms, names ...string) (*Lease, error) {
	return c.take(ctx, Settings{Terms: terms}, names)
}

// Try takes one of names if that is free.
func (c *Call) Try(ctx context.Context, terms Terms, names ...string) (*Lease, error) {
	return c.take(ctx, Settings{Terms: terms, single: true}, names)
}

func (c *Call) take(ctx context.Context, s Settings, names []string) (*Lease, error) {
	s.Wait, s.hidden, s.call = c.Settings.Wait, true, c
	if len(names) == 1 {
		return c.Engine.acquire(ctx, names[0], s, c.start, nil)
	}
	return c.Engine.acquireAny(ctx, names, s, c.start)
}

// Drop releases leases in the background. Some may be nil.
func (c *Call) Drop(leases ...*Lease) {
	now := c.Engine.lock()
	defer c.Engine.unlock()
	for _, l := range leases {
		if l != nil {
			c.noteRemoval(l.handBack(now))
		}
	}
}

// Settle waits briefly until the store has removed what the call has given up.
func (c *Call) Settle(ctx context.Context) {
	c.Engine.lock()
	removals := c.removals
	c.removals = nil
	c.Engine.unlock()
	awaitBriefly(ctx, line.AnswerTimeout, removals...)
}

// Busy returns the error for a lock that the call may not have now.
func (c *Call) Busy() error {
	c.Engine.lock()
	defer c.Engine.unlock()
	c.blocked = true
	return c.Engine.config.Busy(c.Names[0], c.holder)
}

// Pause waits before another try, after so many that have come to nothing. If the call's
// time runs out first, it returns the error for obstacle, which was in the way.
func (c *Call) Pause(ctx context.Context, tries int, obstacle error) error {
	left := Forever
	if c.Settings.Wait != Forever {
		left = c.Settings.Wait - (c.Engine.now() - c.start)
	}
	pause := BackOff(tries)
	switch outlasted := background.Sleep(ctx, min(pause, left)); {
	case !outlasted && timedOut(ctx):
		return timeoutError(obstacle, ContextError(ctx))
	case !outlasted:
		return ContextError(ctx)
	case left <= pause:
		return timeoutError(obstacle, context.DeadlineExceeded)
	}
	return nil
}

// Persist calls attempt again after an outage, or after it has lost a lease on its way. As with
// any waiter, only a first attempt fails because the store is down.
func (c *Call) Persist(ctx context.Context, attempt func() ([]*Lease, error)) ([]*Lease, error) {
	e := c.Engine
	for failures := 0; ; failures++ {
		parts, err := attempt()
		if errors.Is(err, ErrLost) && ctx.Err() == nil {
			err = line.ErrSilent
		}
		if !errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil || c.Settings.Wait == 0 {
			return parts, err
		}
		now := e.lock()
		first, over := !c.blocked && len(c.own) == 0, now-c.start >= c.Settings.Wait
		if !first && !over {
			c.reportTrouble(Outage, err)
		}
		c.removals = nil // an outage would pile them up
		e.unlock()
		if first || over && errors.Is(err, context.DeadlineExceeded) {
			return nil, err
		}
		if err := c.Pause(ctx, failures, err); err != nil {
			return nil, err
		}
	}
}
