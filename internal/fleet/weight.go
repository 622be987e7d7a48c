package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/background"
)

// A weight of n is n claims for a permit. Two callers that each have some of theirs would wait
// for each other, so only the holder of a helper lock, the gate, waits for permits.

const (
	// maxRaces is how often a single attempt is repeated after others took the room that it saw.
	maxRaces = 8

	// maxDeadlocks is how often writers may get between a caller's claims, before it becomes a writer too.
	maxDeadlocks = 3

	// checkAfter spares a caller that soon has its permits the search for a deadlock.
	checkAfter = 100 * time.Millisecond
)

var errBlocking = errors.New("its permits keep out a waiter that is ahead of its other claims")

// tryPermits needs no gate, since it never waits. It looks before it asks, or permits that it
// has only for a moment would turn others away.
func tryPermits(ctx context.Context, c *core.Call) ([]*core.Lease, error) {
	for races := range maxRaces {
		if err := lookFirst(ctx, c, c.Names[0], func(status driver.Status) bool { return !hasRoom(status, c.Settings) }); err != nil {
			return nil, err
		}
		if leases, err := newPermits(c).take(ctx, c.Try); !errors.Is(err, core.ErrBusy) {
			return leases, err
		}
		c.Settle(ctx)
		background.Sleep(ctx, core.BackOff(races/2))
	}
	return nil, c.Busy()
}

func hasRoom(status driver.Status, s core.Settings) bool {
	limit := s.Limit
	for _, holder := range status.Holders {
		limit = min(limit, holder.Limit) // which is 0 in another mode
	}
	return len(status.Waiters) == 0 && len(status.Holders)+s.Weight <= limit
}

func awaitPermits(ctx context.Context, c *core.Call) ([]*core.Lease, error) {
	gate, err := c.Wait(ctx, helperTerms(c.Settings.Terms, driver.Exclusive, ""), driver.HelperName("gate", c.Names...))
	if errors.Is(err, core.ErrBusy) && ctx.Err() == nil { // however short its wait, a call gets an attempt
		leases, err := tryPermits(ctx, c)
		if errors.Is(err, core.ErrBusy) {
			err = fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
		}
		return leases, err
	} else if err != nil {
		return nil, err
	}
	defer c.Drop(gate)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	endOnLoss(gate, end)
	for range maxDeadlocks {
		p := newPermits(c)
		gathering, stop := cancelOn(ctx, errBlocking, p.awaitDeadlock)
		leases, err := p.take(gathering, c.Wait)
		if deadlocked := stop(); err == nil || !deadlocked {
			return leases, err
		}
	}
	whole := lockTerms(c) // one claim, which no writer can split, and which covers any weight
	whole.Mode, whole.Limit = driver.Exclusive, 0
	lease, err := c.Wait(ctx, whole, c.Names...)
	return []*core.Lease{lease}, err
}

// permits is one try for all of a call's permits.
type permits struct {
	call  *core.Call
	begun chan struct{} // is notified of each permit

	mu   sync.Mutex
	held []*core.Lease
}

func newPermits(c *core.Call) *permits { return &permits{call: c, begun: make(chan struct{}, 1)} }

// take asks for all permits at once, so that they have places next to each other in the queue.
// It gives them all back unless it gets them all.
func (p *permits) take(ctx context.Context, ask func(context.Context, core.Terms, ...string) (*core.Lease, error)) ([]*core.Lease, error) {
	c := p.call
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var failure error
	var claims sync.WaitGroup
	for range c.Settings.Weight {
		claims.Go(func() {
			lease, err := ask(ctx, lockTerms(c), c.Names...)
			p.mu.Lock()
			defer p.mu.Unlock()
			switch {
			case err == nil:
				p.held = append(p.held, lease)
				endOnLoss(lease, end)
				background.Notify(p.begun)
			case failure == nil:
				failure = err
				end(nil)
			}
		})
	}
	claims.Wait()
	if failure != nil {
		c.Drop(p.held...)
		return nil, failure
	}
	return p.held, nil
}

// awaitDeadlock returns true once the first waiter cannot get in beside the permits that are
// held so far. That is a writer, say, whose claim reached the store between two of these.
func (p *permits) awaitDeadlock(ctx context.Context) bool {
	c := p.call
	select {
	case <-p.begun:
	case <-ctx.Done():
	}
	return background.Sleep(ctx, checkAfter) && awaitStatus(ctx, c.Engine, c.Names[0], p.block)
}

func (p *permits) block(status driver.Status) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.call.Settings
	if len(status.Waiters) == 0 || len(p.held) == s.Weight {
		return false
	}
	own := slices.Repeat([]lockstate.Claim{{Mode: driver.Permit, Limit: s.Limit}}, len(p.held))
	return !lockstate.Admits(own, status.Waiters[0].Mode, status.Waiters[0].Limit)
}
