// Package recovery applies lockstate's recovery rule to a real store, for the backends
// whose stores can forget: see driver.Recoverer.
package recovery

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// Server is a backend's part: it says which incarnation it is, and keeps the mark.
type Server interface {
	// Observe reads from the primary, in one round trip.
	Observe(ctx context.Context) (lockstate.Observation, error)

	// SwapMark stores next, unless the mark is no longer seen.Mark.
	SwapMark(ctx context.Context, seen lockstate.Observation, next lockstate.Mark) (swapped bool, err error)
}

// Tracker is one client's memory of one store, or of one shard. It is safe for concurrent use.
type Tracker struct {
	recovery time.Duration
	client   driver.Listener

	mu         sync.Mutex
	remembered lockstate.Mark
}

// NewTracker returns a Tracker that remembers nothing. The recovery time is not 0.
func NewTracker(recovery time.Duration, client driver.Listener) *Tracker {
	return &Tracker{recovery: recovery, client: client}
}

// Remembered returns the mark as of the last Check, or the zero one.
func (t *Tracker) Remembered() lockstate.Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.remembered
}

// Check brings the store's mark up to date, and returns it in the observation. After
// that, calls to this incarnation may grant locks whenever the mark allows.
func (t *Tracker) Check(ctx context.Context, server Server) (lockstate.Observation, error) {
	for ctx.Err() == nil {
		remembered := t.Remembered() // before Observe, or an old observation could seem newer than it
		seen, err := server.Observe(ctx)
		if err != nil {
			return seen, err
		}
		next := remembered.Update(seen, t.recovery)
		if Encode(next) != Encode(seen.Mark) {
			swapped, err := server.SwapMark(ctx, seen, next)
			if err != nil {
				return seen, fmt.Errorf("storing the recovery mark: %w", err)
			} else if !swapped {
				continue
			}
		}
		if t.remember(remembered, next, seen.Now) {
			seen.Mark = next
			return seen, nil
		}
	}
	return lockstate.Observation{}, ctx.Err()
}

// remember takes in a mark, unless another Check may have learnt of a newer one meanwhile.
func (t *Tracker) remember(before, mark lockstate.Mark, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := t.remembered
	otherIncarnation := last.Incarnation != before.Incarnation && last.Incarnation != mark.Incarnation
	laterRecovery := !last.Until.Equal(before.Until) && last.Until.After(mark.Until)
	if otherIncarnation || laterRecovery {
		return false
	}
	t.remembered = mark

	// Under the mutex, so that no other Check returns before the client has heard.
	changed := last.Incarnation != "" && last.Incarnation != mark.Incarnation
	begun := mark.Recovery(now) > 0 && !mark.Until.Equal(last.Until)
	if changed || begun {
		t.client.Recovering(mark.Recovery(now))
	}
	return true
}

// Diagnose says what a client that took a lock now would meet. It writes nothing.
func Diagnose(ctx context.Context, server Server, recovery time.Duration) driver.Finding {
	const check = "recovery"
	if recovery == 0 {
		return driver.Warn("recovery is off: if a restart or a failover loses a lock, two clients can hold it", "leave recovery= out of the URL").Named(check)
	}
	seen, err := server.Observe(ctx)
	if err != nil {
		return driver.Finding{Check: check, Verdict: driver.Unknown, Detail: "cannot tell whether the store is recovering: " + err.Error()}
	}
	if left := (lockstate.Mark{}).Update(seen, recovery).Recovery(seen.Now); left > 0 {
		detail := fmt.Sprintf("the store may have forgotten locks in a restart or a failover, and new ones wait %v for their holders to put them back", left.Round(driver.MinRecovery))
		return driver.Warn(detail, "wait: it ends by itself").Named(check)
	}
	return driver.Passf("if a restart or a failover may have lost locks, new ones wait %v for their holders to put them back", recovery).Named(check)
}
