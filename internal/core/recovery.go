package core

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/core/life"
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
// A claim that holds by a request from before forgotAt is in toRestore, or in a call to
// Restore, or was put back since.
type recovery struct {
	store driver.Recoverer // nil if the store never recovers

	timer          *time.Timer
	checkAt        life.Time // zero while the timer is not set
	checkedAt      life.Time // when the last check that succeeded was sent
	disconnectedAt life.Time
	failures       int // of checks and restores, in a row

	forgotAt  life.Time // when the client last heard of a recovery
	endsAt    life.Time // of the last one that it heard of in time
	toRestore []*claim
	calls     int            // goroutines that restore those
	restoring map[*claim]int // the calls to Restore that are under way
}

func (r *recovery) attach(store driver.Driver) {
	if store.Capabilities().Recovery > 0 {
		r.store, r.restoring = store, map[*claim]int{}
	}
}

func (r *recovery) stop() {
	if r.timer != nil {
		r.timer.Stop()
	}
}

func (l listener) Recovering(left time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, now := &l.recovery, l.now()
	r.forgotAt = now
	if left > 0 { // otherwise it may have ended long ago
		r.endsAt = max(r.endsAt, now+left)
	}
	r.toRestore = slices.DeleteFunc(l.timers.all(), func(cl *claim) bool { return cl.life.State() != life.Held })
	for _, cl := range r.toRestore {
		for _, lease := range cl.leases {
			if lease.began != 0 && left > 0 {
				l.report(lease, Recovery, lease.began, &driver.RecoveryError{Left: left})
			}
		}
	}
	l.startRestores()
}

func (l listener) Disconnected() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.recovery.disconnectedAt = now
	l.checkBy(now, now)
}

// noteHolding is for a claim that has just won its lock, or was renewed.
func (e *Engine) noteHolding(cl *claim, now life.Time) {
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

// checkBy only ever brings the next check forward.
func (e *Engine) checkBy(at, now life.Time) {
	r := &e.recovery
	if r.store == nil || e.closed || r.checkAt != 0 && r.checkAt <= at {
		return
	}
	r.checkAt = at
	if r.timer == nil {
		r.timer = time.AfterFunc(at-now, e.startCheck)
	} else {
		r.timer.Reset(at - now)
	}
}

// startCheck does not wait for the last check, which may hang on a server that is gone.
// It takes the mutex itself.
func (e *Engine) startCheck() {
	e.mu.Lock()
	defer e.mu.Unlock()
	r, sent := &e.recovery, e.now()
	r.checkAt = 0
	if e.held == 0 || e.closed {
		r.toRestore = nil
		return
	}
	e.checkBy(sent+checkInterval, sent)
	e.startRestores()
	e.spawn(func() {
		if e.checkIncarnation() != nil {
			e.retryRecovery()
			return
		}
		r.checkedAt = max(r.checkedAt, sent)
		if len(r.toRestore) == 0 && r.calls == 0 {
			r.failures = 0
		}
	})
}

// checkIncarnation lets go of the mutex meanwhile.
func (e *Engine) checkIncarnation() error {
	e.mu.Unlock()
	defer e.mu.Lock()
	return e.recovery.store.CheckIncarnation(e.open)
}

// retryRecovery plans a check, and with it the restores that are due, after a failure.
func (e *Engine) retryRecovery() {
	r, now := &e.recovery, e.now()
	r.failures++
	if r.disconnectedAt != 0 && now-r.disconnectedAt < driver.DefaultRecovery {
		r.failures = 1 // a server that comes back empty has to hear from a holder first
	}
	e.checkBy(now+BackOff(r.failures), now)
}

func (e *Engine) startRestores() {
	r := &e.recovery
	for n := len(r.toRestore); n > 0 && r.calls < maxRestoreCalls && r.store != nil && !e.closed; n -= driver.MaxRenewals {
		r.calls++
		e.spawn(func() {
			e.restorePending()
			r.calls--
		})
	}
}

// restorePending lets go of the mutex meanwhile.
func (e *Engine) restorePending() {
	r := &e.recovery
	var again []*claim
	for len(r.toRestore) > 0 && !e.closed {
		n := min(len(r.toRestore), driver.MaxRenewals)
		claims := r.toRestore[:n:n]
		r.toRestore = r.toRestore[n:]
		_, failed, _ := e.restore(e.open, claims)
		again = append(again, failed...)
	}
	r.toRestore = again // no others are left, unless the client is closing
	if len(again) > 0 {
		e.retryRecovery()
	}
}

// restore has the store put back those of the claims that are still valid. One that it
// will not put back is lost. It lets go of the mutex meanwhile.
func (e *Engine) restore(ctx context.Context, claims []*claim) (back, failed []*claim, failure error) {
	var valid []*claim
	var holders []driver.Holder
	now := e.now()
	for _, cl := range claims {
		if cl.life.ValidAt(now) {
			valid, holders = append(valid, cl), append(holders, e.holder(cl, now))
		}
	}
	for i, result := range e.sendRestore(ctx, valid, holders) {
		switch cl := valid[i]; {
		case result.Err != nil:
			failed, failure = append(failed, cl), result.Err
		case result.Held:
			back = append(back, cl)
		default:
			e.step(cl, e.now(), life.Event{Kind: life.Missing})
		}
	}
	return back, failed, driver.Classify(failure)
}

// holder describes a valid claim as the store last had it.
func (e *Engine) holder(cl *claim, now life.Time) driver.Holder {
	h := driver.Holder{Request: e.request(cl), Token: cl.life.Token()}
	h.TTL = max(cl.life.ConfirmedAt()+cl.life.GrantedTTL()-now, time.Millisecond)
	return h
}

// sendRestore makes one call to Restore, if the store has it. It lets go of the mutex meanwhile.
func (e *Engine) sendRestore(ctx context.Context, claims []*claim, holders []driver.Holder) []driver.Renewal {
	r := &e.recovery
	if r.store == nil || len(claims) == 0 {
		return make([]driver.Renewal, len(claims))
	}
	for _, cl := range claims {
		r.restoring[cl]++
	}
	e.mu.Unlock()
	results := r.store.Restore(ctx, holders)
	e.mu.Lock()
	for i, cl := range claims {
		if unanswered(results[i].Err) {
			cl.life.Doubt()
		}
		r.restoring[cl]--
		if r.restoring[cl] == 0 {
			delete(r.restoring, cl)
		}
	}
	return results
}

// inDoubt reports whether a request may yet arrive that would store the claim again (G9).
func (e *Engine) inDoubt(cl *claim) bool { return cl.life.InDoubt() || e.recovery.restoring[cl] > 0 }

// mayHaveForgotten reports whether a holder that was missing then was so for no fault
// of its own, while nobody else could have its lock. It lets go of the mutex meanwhile.
func (e *Engine) mayHaveForgotten(then life.Time) bool {
	if e.recovery.store != nil && !e.closed {
		_ = e.checkIncarnation() // without an answer, it is safer to report a loss
	}
	return then < e.recovery.endsAt
}

// noteRecovery tells those who wait for w's claim that the store grants nothing for now.
// That is no answer to their first attempt, so they wait on, but only as long as they
// would for a holder.
func (e *Engine) noteRecovery(w *waiter, now life.Time, err error) {
	l := w.line
	if l == nil {
		if w.recovery == nil {
			e.report(w.lease, Recovery, w.start, err)
		}
		w.recovery = err
		if w.waitOver {
			e.fail(w, now, timeoutError(err, context.DeadlineExceeded))
		}
		return
	}
	for w := l.tail; w != nil && w.arrival > l.toldUpTo; w = w.prev {
		e.report(w.lease, Recovery, w.start, err)
	}
	l.trouble, l.toldUpTo = err, e.arrivals
	closeIfMade(&l.answered)
}
