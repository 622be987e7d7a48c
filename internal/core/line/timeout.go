package line

import (
	"time"

	"github.com/dibs/dibs/internal/core/life"
)

const (
	// AnswerTimeout is how much longer than usual the store may take before it counts as silent.
	AnswerTimeout = 500 * time.Millisecond

	// Overtime is the most that a caller is kept past its context's deadline.
	Overtime = 25 * time.Millisecond
)

// timeout is a waiter's way to the end of its time. To tell a busy lock from a silent
// store, the line makes a last check for it: when its wait ends, or shortly before its
// context does, after which there would be no time for an answer.
type timeout struct {
	stage stage
	due   life.Time
	needs uint64 // the count of answers from which on the last one is recent enough
}

type stage uint8

const (
	unchecked stage = iota
	checked         // the last check was made
	overdue         // its wait has run out, and it stays for the store's answer
)

// Due returns when the waiter wants its next Tick, or life.Never.
func (w *Waiter[C]) Due() life.Time { return w.timeout.due }

func (l *Line[C]) answerTimeout() time.Duration { return AnswerTimeout + 2*l.last.roundTrip }

// leadTime is how long before its context's deadline w gets its last check.
func (l *Line[C]) leadTime(w *Waiter[C]) time.Duration {
	return min((w.Deadline-w.Start)/2, l.answerTimeout())
}

// schedule sets w's Due time.
func (l *Line[C]) schedule(now life.Time, w *Waiter[C]) {
	due := w.WaitUntil
	switch stage := w.timeout.stage; {
	case stage == overdue && w.state == Trying: // however short the wait, the first attempt completes
		due = life.Never
	case stage == overdue:
		due = now + min(l.answerTimeout()-Overtime, w.Deadline-now) + Overtime
		l.last.awaited = true
	case stage == unchecked && w.state == Waiting && w.Deadline != life.Never:
		due = min(due, w.Deadline-l.leadTime(w))
	}
	if due != w.timeout.due {
		w.timeout.due = due
		l.emit(Schedule, w)
	}
}

func (l *Line[C]) tick(now life.Time, w *Waiter[C]) {
	switch {
	case now < w.timeout.due: // the timer was reset just as it fired
	case w.timeout.stage == overdue:
		l.timeOut(w)
	case now < w.WaitUntil:
		l.check(now, w)
		l.schedule(now, w)
	default:
		l.check(now, w)
		l.runOut(now, w)
	}
}

// expire is for a waiter whose context's deadline has passed. One that still needs an
// answer gets the Overtime for it, which is plenty on a store that is near.
func (l *Line[C]) expire(now life.Time, w *Waiter[C]) {
	if w.state == Trying {
		l.timeOut(w)
		return
	}
	w.Deadline = min(w.Deadline, now)
	l.check(now, w)
	l.runOut(now, w)
}

// check makes the last check for w, unless it was made. Near a deadline an answer that has
// just come will do, or many waiters would keep the store busy. So will any that w has had,
// if there is no time for a new one: that is not the store's fault.
func (l *Line[C]) check(now life.Time, w *Waiter[C]) {
	if w.state == Trying || w.timeout.stage != unchecked {
		return
	}
	w.timeout.stage = checked
	margin := l.leadTime(w) / 2
	stale := now >= w.WaitUntil || now-l.last.at > margin
	if stale && w.Deadline-now > max(margin, 2*l.last.roundTrip) {
		w.timeout.needs = l.last.count + 1
	}
	if !l.decided(w) {
		l.last.awaited = true
		l.emit(Ask, l.head)
	}
}

// runOut times w out, or keeps it for the answer that will decide how.
func (l *Line[C]) runOut(now life.Time, w *Waiter[C]) {
	if l.decided(w) {
		l.timeOut(w)
		return
	}
	if w.timeout.stage != overdue {
		w.timeout.stage, l.overdue = overdue, append(l.overdue, w)
	}
	l.schedule(now, w)
}
