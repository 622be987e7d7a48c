package supervise

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// minPoll is the shortest interval of any polling. A group that was told to end is checked this often.
	minPoll = 5 * time.Millisecond

	// killTimeout bounds the wait for killed processes to disappear: an unreaped zombie never does.
	killTimeout = time.Second
)

// ErrMaxHold is Outcome.Lost for a command that was ended at RunOptions.MaxHoldEnd.
var ErrMaxHold = errors.New("its --max-hold was running out")

var errNotRenewed = errors.New("it could not be renewed in time")

// group is the command and its descendants.
type group interface {
	terminateCommand()
	terminateRest() // sends TERM to the descendants that outlive the command
	kill()
	alive() bool
}

// watchdog decides when the group gets TERM and KILL. Its owner calls check after every event, and again after
// the pause that check returns.
type watchdog struct {
	RunOptions
	group group

	leaseLength time.Duration // the most that the lease was seen to have left
	validUntil  time.Time     // as last seen while the lease lasted

	stopped bool // job control has stopped the command, so it could not use a grace
	exited  bool // the command has exited, though descendants may be left
	outcome Outcome

	killAt   time.Time // when KILL is due; zero until the watchdog begins to end the group
	killedAt time.Time
}

// grace returns the time from TERM to KILL. It leaves room for a renewal even if the store granted a shorter
// lease than was asked for.
func (w *watchdog) grace() time.Duration {
	if w.Grace == DefaultGrace {
		return w.leaseLength / 3
	}
	return min(w.Grace, w.leaseLength/2)
}

// readLease updates validUntil and leaseLength, or returns why the lease has ended.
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

// expiryCause says why the lease is running out. The library counts its own maximum hold from the grant, so
// that ends the lease a little before MaxHoldEnd.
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
		// Checking several times in a lease lets leaseLength see it soon after a renewal.
		return min(w.validUntil.Sub(now)-w.grace(), w.leaseLength/8), false
	}
	if !now.Before(w.deadline()) {
		w.kill(now)
	}
	return minPoll, false
}

// onExit records the command's exit status. If the command was interrupted, by the watchdog or by anyone else,
// its descendants are unfinished work, and are ended while the lock still covers them.
func (w *watchdog) onExit(now time.Time, status int, interrupted bool) {
	w.exited, w.outcome.Status = true, status
	if interrupted && w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
	}
	if !w.killAt.IsZero() {
		w.group.terminateRest()
	}
}

// terminate sends TERM to the command alone, which has the grace to end its own children.
func (w *watchdog) terminate(now time.Time, why error) {
	w.outcome.Lost = cmp.Or(w.outcome.Lost, why)
	if w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
		w.group.terminateCommand()
	}
}

// abort kills the group without a grace.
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

// leaseEnded returns a channel that is closed when the lease ends, or nil once the group is being ended.
func (w *watchdog) leaseEnded() <-chan struct{} {
	if !w.killAt.IsZero() {
		return nil
	}
	return w.Lease.Context().Done()
}
