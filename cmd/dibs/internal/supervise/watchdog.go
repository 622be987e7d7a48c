package supervise

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// minPoll is how often a group that was told to end is looked at.
	minPoll = 5 * time.Millisecond

	// killTimeout bounds the wait for killed processes to disappear: one that
	// nobody reaps never does.
	killTimeout = time.Second
)

// ErrMaxHold is Outcome.Lost for a command that was ended at its Limit.
var ErrMaxHold = errors.New("its --max-hold was running out")

var errNotRenewed = errors.New("it could not be renewed in time")

// group is the command and its descendants.
type group interface {
	terminateCommand()
	terminateRest() // what the command has left
	kill()
	alive() bool
}

// watchdog decides when a group has to end. Its owner calls patrol whenever
// anything has happened, and again after the pause that patrol returns.
type watchdog struct {
	RunOptions
	group group

	leaseLength time.Duration // the most that the lease was seen to have left
	validUntil  time.Time     // as last seen while the lease lasted

	stopped bool // by job control: the command cannot use a grace
	exited  bool // the command itself has, whatever is left in its group
	outcome Outcome

	killAt   time.Time // set along with TERM
	killedAt time.Time
}

// grace leaves room for a renewal even if the store granted less than was asked.
func (w *watchdog) grace() time.Duration {
	if w.Grace == DefaultGrace {
		return w.leaseLength / 3
	}
	return min(w.Grace, w.leaseLength/2)
}

// readLease reads the lease, and returns why it has ended if it has.
func (w *watchdog) readLease(now time.Time) error {
	until := w.Lease.ValidUntil()
	if ended := context.Cause(w.Lease.Context()); ended != nil {
		return ended
	}
	if !w.MaxHoldEnd.IsZero() && w.MaxHoldEnd.Before(until) {
		until = w.MaxHoldEnd
	}
	w.validUntil, w.leaseLength = until, max(w.leaseLength, until.Sub(now))
	return nil
}

// expiryCause says why the lease lasts no longer. The library's own limit counts from
// the grant, so it comes a little before Limit.
func (w *watchdog) expiryCause() error {
	if !w.MaxHoldEnd.IsZero() && w.MaxHoldEnd.Sub(w.validUntil) < w.leaseLength/3 {
		return ErrMaxHold
	}
	return errNotRenewed
}

// deadline is when the group is killed unless the lease is renewed.
func (w *watchdog) deadline() time.Time {
	if !w.killAt.IsZero() && w.killAt.Before(w.validUntil) {
		return w.killAt
	}
	return w.validUntil
}

// check signals the group if that is due, and reports whether the run is over.
func (w *watchdog) check(now time.Time) (pause time.Duration, over bool) {
	if w.exited && (w.killAt.IsZero() || !w.group.alive()) {
		return 0, true
	}
	if !w.killedAt.IsZero() {
		return minPoll, now.Sub(w.killedAt) > killTimeout
	}
	switch ended := w.readLease(now); {
	case ended != nil && w.stopped:
		w.abort(now, ended)
		return minPoll, false
	case ended != nil:
		w.terminate(now, ended)
	case !now.Before(w.validUntil.Add(-w.grace())):
		w.terminate(now, w.expiryCause())
	}
	if w.killAt.IsZero() {
		// The looks in between let span see the lease soon after a renewal.
		return min(w.validUntil.Sub(now)-w.grace(), w.leaseLength/8), false
	}
	if !now.Before(w.deadline()) {
		w.kill(now)
	}
	return minPoll, false
}

// onExit takes the command's status. What a command leaves behind that was interrupted, by
// the watchdog or by another, is unfinished work, and is ended while the lock still covers it.
func (w *watchdog) onExit(now time.Time, status int, interrupted bool) {
	w.exited, w.outcome.Status = true, status
	if interrupted && w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
	}
	if !w.killAt.IsZero() {
		w.group.terminateRest()
	}
}

// terminate leaves it to the command to end its children in the grace.
func (w *watchdog) terminate(now time.Time, why error) {
	w.outcome.Lost = cmp.Or(w.outcome.Lost, why)
	if w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
		w.group.terminateCommand()
	}
}

// abort is lose without a grace.
func (w *watchdog) abort(now time.Time, why error) {
	w.outcome.Lost = cmp.Or(w.outcome.Lost, why)
	w.kill(now)
}

func (w *watchdog) kill(now time.Time) {
	if w.killedAt.IsZero() {
		w.killAt, w.killedAt = now, now
		w.group.kill()
	}
}

// leaseEnded is a channel to wake the owner by, until the watchdog has acted on it.
func (w *watchdog) leaseEnded() <-chan struct{} {
	if !w.killAt.IsZero() {
		return nil
	}
	return w.Lease.Context().Done()
}
