package core

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// lookUpAfter is when a call that still waits asks who has its lock, since it may be waiting for another name.
const lookUpAfter = 100 * time.Millisecond

// Recipe takes a lock with a priority or a weight, by plain calls. It returns a lease for each
// permit, or an exclusive one for all. It asks for them renewed and without a longest hold, since
// the call's limits on time count only from its end. When it returns, all its waits have ended,
// and it has dropped every other lease.
type Recipe func(context.Context, *Call) ([]*Lease, error)

func (s Settings) needsRecipe() bool { return s.HasPriority || s.Weight > 1 }

// acquireByRecipe is acquire for settings that need a recipe.
func (e *Engine) acquireByRecipe(ctx context.Context, names []string, s Settings, start life.Time, work *work) (*Lease, error) {
	asked := e.newLease(ctx, names[0], s)
	e.report(&asked, Waiting, start, nil)
	for {
		lease, usable := new(asked), false
		reentered, err := e.tryReentry(ctx, lease, s)
		if !reentered && err == nil {
			c := &Call{Engine: e, Names: names, Settings: s, lease: lease, start: start, own: map[string]bool{}}
			var parts []*Lease
			if parts, err = c.run(ctx, work.taken()); err == nil && parts[0].name != asked.name { // as for any pool
				e.report(&asked, Failed, start, context.Canceled)
				asked = e.newLease(ctx, parts[0].name, s)
				e.report(&asked, Waiting, start, nil)
				lease = new(asked)
			}
			if err == nil {
				lease.takeOver(ctx, parts, names, s)
			}
		}
		if err == nil {
			usable, err = lease.begin(ctx, start, work.begin())
		}
		if usable || err != nil {
			return e.announce(ctx, lease, start, err)
		}
	}
}

func (e *Engine) tryReentry(ctx context.Context, lease *Lease, s Settings) (bool, error) {
	if ctx.Err() != nil {
		return false, ContextError(ctx)
	}
	outer := scopeFor(ctx, s)
	now := e.lock()
	defer e.unlock()
	return e.reenter(outer, lease, s, now)
}

func (c *Call) run(ctx context.Context, taken []*Lease) ([]*Lease, error) {
	e := c.Engine
	waiting, stop := context.WithCancelCause(ctx)
	var watchers sync.WaitGroup
	watchers.Go(func() { c.watchHolder(waiting, taken) })
	watchers.Go(func() { c.watchSilence(waiting, stop) })
	parts, err := e.config.Recipe(waiting, c)
	stop(nil)
	watchers.Wait()
	var expired error
	switch {
	case ctx.Err() == nil && errors.Is(err, ErrClosed):
		err = ErrClosed
	case ctx.Err() == nil && errors.Is(err, errSilentUntilDeadline):
		err = errSilentUntilDeadline
	case timedOut(ctx) && errors.Is(err, context.DeadlineExceeded):
		expired = ContextError(ctx)
	}
	if !errors.Is(err, driver.ErrUnavailable) {
		c.Settle(ctx)
	}

	now := e.lock()
	defer e.unlock()
	if c.lease.stream != nil {
		c.lease.stream.holder = c.holder
	}
	betweenWaits := errors.Is(err, line.ErrSilent) || !errors.Is(err, driver.ErrUnavailable) && !errors.Is(err, ErrBusy)
	if expired != nil && betweenWaits && c.blocked && now-c.answeredAt < line.AnswerTimeout {
		err = timeoutError(e.config.Busy(c.Names[0], c.holder), expired)
	}
	return parts, err
}

// watchSilence ends a call whose wait has run out, once the store is silent. Each of the recipe's
// own calls is a first attempt, which would take its full time.
func (c *Call) watchSilence(ctx context.Context, stop context.CancelCauseFunc) {
	e, wait := c.Engine, c.Settings.Wait
	if wait == 0 || wait > Forever/2 {
		return
	}
	for pause := c.start + wait - e.now(); background.Sleep(ctx, pause); {
		now := e.lock()
		pause = max(c.start+wait, c.answeredAt) + line.AnswerTimeout + 2*e.newWork.latest + line.Overtime - now
		silent := pause <= 0 && c.blocked
		e.unlock()
		if pause = max(pause, line.Overtime); silent {
			stop(errSilentUntilDeadline)
		}
	}
}

// watchHolder finds out who is in the way, and logs a long wait.
func (c *Call) watchHolder(ctx context.Context, taken []*Lease) {
	e := c.Engine
	if !background.Sleep(ctx, lookUpAfter) {
		return
	}
	_, _ = c.inspect(ctx, c.Names[0])
	if e.reporter.log == nil || !background.Sleep(ctx, longWait-lookUpAfter) {
		return
	}
	_, _ = c.inspect(ctx, c.Names[0])
	outer := scopeOf(ctx)
	e.lock()
	defer e.unlock()
	e.reportLongWait(c.lease, c.holder, outer, taken)
}
