package line

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// AnswerTimeout is how much longer than usual the store may take before it counts as silent.
const AnswerTimeout = 500 * time.Millisecond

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
	checked         // its context is about to end, and the last check was made
	overdue         // its wait has run out, and it stays for the store's answer
)

// Due returns when the waiter wants its next Tick, or life.Never.
func (w *Waiter[C]) Due() life.Time { return w.timeout.due }

func (l *Line[C]) answered(w *Waiter[C]) bool { return l.last.count >= w.timeout.needs }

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
		due = now + l.answerTimeout()
	case stage == unchecked && w.state == Waiting && w.Deadline != life.Never:
		due = min(due, w.Deadline-l.leadTime(w))
	}
	if due != w.timeout.due {
		w.timeout.due = due
		l.emit(Schedule, w)
	}
}

func (l *Line[C]) tick(now life.Time, w *Waiter[C]) {
	t := &w.timeout
	if now < t.due { // the timer was reset just as it fired
		return
	}
	// Whether a failure is w's own answer, and so no further one is needed.
	failed := l.last.failure != nil && (w.state == Waiting || driver.IsRecovery(l.last.failure))
	if t.stage == unchecked && w.state == Waiting && !failed {
		l.check(now, w)
	}
	switch {
	case now < w.WaitUntil:
		t.stage = checked
	case t.stage == overdue || failed || l.answered(w):
		l.timeOut(w, context.DeadlineExceeded)
		return
	default:
		t.stage, l.last.awaited = overdue, true
		l.overdue = append(l.overdue, w)
	}
	l.schedule(now, w)
}

// check is the last check for w. Near a deadline an answer that has just come will do, or
// many waiters would keep the store busy. So will an old one if the tick came too late for
// a new one, since that is not the store's fault.
func (l *Line[C]) check(now life.Time, w *Waiter[C]) {
	margin := l.leadTime(w) / 2
	stale := now >= w.WaitUntil || now-l.last.at > margin
	if stale && w.Deadline-now >= margin {
		w.timeout.needs = l.last.count + 1
	}
	if !l.answered(w) {
		l.last.awaited = true
		l.emit(Ask, l.head)
	}
}
