package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// Callers with a priority wait in a lobby, and only the first of them joins the lock's queue. So
// a caller without a priority is never overtaken, and nobody gets the lock only to pass it on.

var errOutranked = errors.New("another candidate is to go first")

// contender is a call with a priority.
type contender struct {
	Candidate
	call  *core.Call
	lobby string
}

// take is called again after an outage. The contender then keeps its arrival.
func (me *contender) take(ctx context.Context) ([]*core.Lease, error) {
	if me.entries == 0 {
		leases, err := me.arrive(ctx)
		if !errors.Is(err, core.ErrBusy) || me.call.Settings.Wait == 0 {
			return leases, err
		}
	}
	me.entries++
	return me.await(ctx)
}

// arrive is the first attempt, for which it need not enter the lobby.
func (me *contender) arrive(ctx context.Context) ([]*core.Lease, error) {
	me.Priority, me.arrival, me.id = me.call.Settings.Priority, time.Now().UnixMicro(), driver.NewClientID()
	if err := lookFirst(ctx, me.call, me.lobby, func(lobby driver.Status) bool {
		for _, earlier := range Candidates(lobby) { // so the clocks decide only between calls that overlap
			me.arrival = max(me.arrival, earlier.arrival+1)
		}
		return me.isBehind(lobby)
	}); err != nil {
		return nil, err
	}
	return tryLock(ctx, me.call)
}

// await enters the lobby, and stays there until it has the lock.
func (me *contender) await(ctx context.Context) ([]*core.Lease, error) {
	c := me.call
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	turn, err := c.Wait(ctx, helperTerms(c.Settings.Terms, driver.Exclusive, ""), me.turn())
	if err != nil {
		return nil, err
	}
	defer c.Drop(turn)
	endOnLoss(turn, end)
	entry, err := c.Wait(ctx, helperTerms(c.Settings.Terms, driver.Shared, me.label(c.Settings.Label)), me.lobby)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("cannot wait with a priority: %w", err)
	} else if err != nil {
		return nil, err
	}
	defer c.Drop(entry)
	endOnLoss(entry, end)
	for {
		if err := me.awaitTurn(ctx); err != nil {
			return nil, err
		}
		if leases, err := me.queue(ctx); !errors.Is(err, errOutranked) {
			return leases, err
		}
	}
}

// awaitTurn returns once no candidate is ahead.
func (me *contender) awaitTurn(ctx context.Context) error {
	c := me.call
	for last, repeats := "", 0; ; {
		lobby, err := c.Inspect(ctx, me.lobby)
		if err != nil {
			return err
		}
		ahead, found := me.justAhead(lobby)
		if !found {
			return nil
		}
		if ahead.turn() == last { // it has let go of its turn, and is still in the lobby
			repeats++
			err = c.Pause(ctx, repeats-1, c.Busy())
		} else {
			var passed *core.Lease
			last, repeats = ahead.turn(), 0
			passed, err = c.Wait(ctx, helperTerms(c.Settings.Terms, driver.Exclusive, ""), last)
			c.Drop(passed)
		}
		if err != nil {
			return err
		}
	}
}

// queue waits for the lock itself. It leaves with errOutranked if a candidate gets ahead, even if
// the lock has just been granted.
func (me *contender) queue(ctx context.Context) ([]*core.Lease, error) {
	c := me.call
	first, stop := cancelOn(ctx, errOutranked, func(ctx context.Context) bool {
		return background.Sleep(ctx, checkAfter) && awaitStatus(ctx, c.Engine, me.lobby, me.isBehind)
	})
	leases, err := awaitLock(first, c)
	stop()
	if err != nil {
		return nil, err
	}
	if lobby, err := c.Inspect(ctx, me.lobby); err == nil && me.isBehind(lobby) { // without an answer, it keeps what it has won
		c.Drop(leases...)
		return nil, errOutranked
	}
	return leases, nil
}
