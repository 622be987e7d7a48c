package core

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

const (
	// checkInterval bounds how long a failover that a proxy hides goes unnoticed.
	checkInterval = time.Second

	// firstCheck is soon, since a driver may watch its connection only from then on, but
	// spares a process that holds one lock for a moment.
	firstCheck = 50 * time.Millisecond

	maxRestoreCalls = 4
)

// recovery is the holders' side of G13: it has the store's incarnation checked while the
// client holds a lock, and puts holders back when the store may have forgotten them.
//
// While a lock is held, a check is planned. A claim that holds by a request from before
// forgotAt is in toRestore, or on its way to Restore, or was put back since.
type recovery struct {
	alarm          alarm     // for the next check
	checkedAt      life.Time // when the last check that succeeded was sent
	disconnectedAt life.Time
	failures       int // of checks and restores, in a row

	forgotAt  life.Time // when the client last heard of a recovery
	endsAt    life.Time // of the last one that it heard of in time
	toRestore []*claim
	calls     int // goroutines that restore those
}

// restoreAll follows the news of a recovery, of which so much is left.
func (e *Engine) restoreAll(now life.Time, left time.Duration) {
	r := &e.recovery
	r.forgotAt = now
	r.toRestore = slices.DeleteFunc(e.timers.all(), func(cl *claim) bool { return cl.life.State() != life.Held })
	e.startRestores()
	if left <= 0 { // it may have ended long ago
		return
	}
	r.endsAt = max(r.endsAt, now+left)
	for _, cl := range r.toRestore {
		for _, lease := range cl.leases {
			lease.reportHolding(Recovery, &driver.RecoveryError{Left: left})
		}
	}
}

// noteHolding is for a claim that has just won its lock, or was renewed.
func (e *Engine) noteHolding(cl *claim, now life.Time) {
	if e.can.Recovery == 0 {
		return
	}
	r := &e.recovery
	if cl.life.ConfirmedAt() <= r.forgotAt { // the answer may be the last incarnation's
		r.toRestore = append(r.toRestore, cl)
		e.startRestores()
	}
	if r.checkedAt <= r.disconnectedAt {
		e.checkBy(now+firstCheck, now)
	} else {
		e.checkBy(now+checkInterval, now)
	}
}

func (e *Engine) checkBy(at, now life.Time) {
	if e.can.Recovery > 0 && !e.closed {
		e.recovery.alarm.ringBy(at, now)
	}
}

// startCheck does not wait for the last check, which may hang on a server that is gone.
func (e *Engine) startCheck() {
	sent := e.lock()
	defer e.unlock()
	r := &e.recovery
	r.alarm.at = 0
	if e.counts.held == 0 || e.closed {
		r.toRestore = nil
		return
	}
	e.checkBy(sent+checkInterval, sent)
	e.startRestores()
	e.spawn(func() {
		err := e.store.CheckIncarnation(e.open)
		now := e.lock()
		defer e.unlock()
		if err != nil {
			e.retryRecovery(now)
			return
		}
		r.checkedAt = max(r.checkedAt, sent)
		if len(r.toRestore) == 0 && r.calls == 0 {
			r.failures = 0
		}
	})
}

// retryRecovery plans a check, and with it the restores that are due, after a failure.
func (e *Engine) retryRecovery(now life.Time) {
	r := &e.recovery
	r.failures++
	if r.disconnectedAt != 0 && now-r.disconnectedAt < driver.DefaultRecovery {
		r.failures = 1 // a server that comes back empty has to hear from a holder first
	}
	e.checkBy(now+BackOff(r.failures), now)
}

func (e *Engine) startRestores() {
	r := &e.recovery
	for n := len(r.toRestore); n > 0 && r.calls < maxRestoreCalls && e.can.Recovery > 0 && !e.closed; n -= driver.MaxRenewals {
		r.calls++
		e.spawn(func() {
			var again []*claim
			for claims := e.takeToRestore(again); claims != nil; claims = e.takeToRestore(again) {
				_, failed, _ := e.restore(e.open, claims)
				again = append(again, failed...)
			}
		})
	}
}

// takeToRestore returns the claims for a goroutine's next call, or nil if that has to end.
// It then leaves those that the goroutine failed to restore to the next check.
func (e *Engine) takeToRestore(failed []*claim) (claims []*claim) {
	now := e.lock()
	defer e.unlock()
	r := &e.recovery
	if n := min(len(r.toRestore), driver.MaxRenewals); n > 0 && !e.closed {
		claims, r.toRestore = r.toRestore[:n:n], r.toRestore[n:]
		return claims
	}
	r.calls--
	r.toRestore = failed
	if len(failed) > 0 {
		e.retryRecovery(now)
	}
	return nil
}

// restore has the store put back those of the claims that are still valid. One that it
// will not put back is lost.
func (e *Engine) restore(ctx context.Context, claims []*claim) (back, failed []*claim, failure error) {
	if len(claims) == 0 {
		return nil, nil, nil
	}
	var valid []*claim
	var holders []driver.Holder
	now := e.lock()
	for _, cl := range claims {
		if cl.life.ValidAt(now) {
			valid, holders = append(valid, cl), append(holders, e.holder(cl, now))
			cl.restoring++
		}
	}
	e.unlock()

	results := e.sendRestore(ctx, holders)

	now = e.lock()
	defer e.unlock()
	for i, result := range results {
		cl := valid[i]
		cl.restoring--
		if unanswered(result.Err) {
			cl.life.Doubt()
		}
		switch {
		case result.Err != nil:
			failed, failure = append(failed, cl), result.Err
		case result.Held:
			back = append(back, cl)
		default:
			e.stepClaim(cl, now, life.Event{Kind: life.Missing}, line.Details{})
		}
	}
	return back, failed, driver.Classify(failure)
}

func (e *Engine) sendRestore(ctx context.Context, holders []driver.Holder) []driver.Renewal {
	if e.can.Recovery == 0 || len(holders) == 0 {
		return make([]driver.Renewal, len(holders))
	}
	return e.store.Restore(ctx, holders)
}

// holder describes a valid claim as the store last had it.
func (e *Engine) holder(cl *claim, now life.Time) driver.Holder {
	h := driver.Holder{Request: e.request(cl), Token: cl.life.Token()}
	h.TTL = max(cl.life.ConfirmedAt()+cl.life.GrantedTTL()-now, time.Millisecond)
	return h
}

// inDoubt reports whether a request may yet arrive that would store the claim again (G9).
func (cl *claim) inDoubt() bool { return cl.life.InDoubt() || cl.restoring > 0 }
