package supervise

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// drainPoll is how often a group that was told to end is looked at.
	drainPoll = 5 * time.Millisecond

	// killPatience bounds the wait for killed processes to disappear: one that
	// nobody reaps never does.
	killPatience = time.Second
)

// ErrOverheld is Outcome.Lost for a command that was ended at its Limit.
var ErrOverheld = errors.New("its --max-hold was running out")

var errNotRenewed = errors.New("it could not be renewed in time")

// group is the command and its descendants.
type group interface {
	terminateCommand()
	terminateRest() // what the command has left
	kill()
	alive() bool
}

// warden decides when a group has to end. Its owner calls patrol whenever
// anything has happened, and again after the pause that patrol returns.
type warden struct {
	Terms
	group group

	span       time.Duration // the most that the lease was seen to have left
	validUntil time.Time     // as last seen while the lease lasted

	stopped bool // by job control: the command cannot use a grace
	exited  bool // the command itself has, whatever is left in its group
	outcome Outcome

	killAt   time.Time // set along with TERM
	killedAt time.Time
}

// grace leaves room for a renewal even if the store granted less than was asked.
func (w *warden) grace() time.Duration {
	if w.Grace == DefaultGrace {
		return w.span / 3
	}
	return min(w.Grace, w.span/2)
}

// observe reads the lease, and returns why it has ended if it has.
func (w *warden) observe(now time.Time) error {
	until := w.Lease.ValidUntil()
	if ended := context.Cause(w.Lease.Context()); ended != nil {
		return ended
	}
	if !w.Limit.IsZero() && w.Limit.Before(until) {
		until = w.Limit
	}
	w.validUntil, w.span = until, max(w.span, until.Sub(now))
	return nil
}

// whyShort says why the lease lasts no longer. The library's own limit counts from
// the grant, so it comes a little before Limit.
func (w *warden) whyShort() error {
	if !w.Limit.IsZero() && w.Limit.Sub(w.validUntil) < w.span/3 {
		return ErrOverheld
	}
	return errNotRenewed
}

// deadline is when the group is killed unless the lease is renewed.
func (w *warden) deadline() time.Time {
	if !w.killAt.IsZero() && w.killAt.Before(w.validUntil) {
		return w.killAt
	}
	return w.validUntil
}

// patrol signals the group if that is due, and reports whether the run is over.
func (w *warden) patrol(now time.Time) (pause time.Duration, over bool) {
	if w.exited && (w.killAt.IsZero() || !w.group.alive()) {
		return 0, true
	}
	if !w.killedAt.IsZero() {
		return drainPoll, now.Sub(w.killedAt) > killPatience
	}
	switch ended := w.observe(now); {
	case ended != nil && w.stopped:
		w.abort(now, ended)
		return drainPoll, false
	case ended != nil:
		w.lose(now, ended)
	case !now.Before(w.validUntil.Add(-w.grace())):
		w.lose(now, w.whyShort())
	}
	if w.killAt.IsZero() {
		// The looks in between let span see the lease soon after a renewal.
		return min(w.validUntil.Sub(now)-w.grace(), w.span/8), false
	}
	if !now.Before(w.deadline()) {
		w.kill(now)
	}
	return drainPoll, false
}

// noteExit takes the command's status. What a command leaves behind that was interrupted, by
// the warden or by another, is unfinished work, and is ended while the lock still covers it.
func (w *warden) noteExit(now time.Time, status int, interrupted bool) {
	w.exited, w.outcome.Status = true, status
	if interrupted && w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
	}
	if !w.killAt.IsZero() {
		w.group.terminateRest()
	}
}

// lose leaves it to the command to end its children in the grace.
func (w *warden) lose(now time.Time, why error) {
	w.outcome.Lost = cmp.Or(w.outcome.Lost, why)
	if w.killAt.IsZero() {
		w.killAt = now.Add(w.grace())
		w.group.terminateCommand()
	}
}

// abort is lose without a grace.
func (w *warden) abort(now time.Time, why error) {
	w.outcome.Lost = cmp.Or(w.outcome.Lost, why)
	w.kill(now)
}

func (w *warden) kill(now time.Time) {
	if w.killedAt.IsZero() {
		w.killAt, w.killedAt = now, now
		w.group.kill()
	}
}

// leaseEnded is a channel to wake the owner by, until the warden has acted on it.
func (w *warden) leaseEnded() <-chan struct{} {
	if !w.killAt.IsZero() {
		return nil
	}
	return w.Lease.Context().Done()
}
