package line

import (
	"cmp"
	"context"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// lastAnswer is what the store has last said to any claim of a line.
type lastAnswer struct {
	failure error // if the last call failed, or met a recovery

	// Of the answers that the lock is busy.
	count  uint64
	at     life.Time
	holder *driver.Entry

	roundTrip time.Duration
	awaited   bool // a waiter needs the next one
}

// hear takes the news of w's claim.
func (l *Line[C]) hear(now life.Time, w *Waiter[C], news life.News, d Details) {
	l.last.roundTrip = cmp.Or(d.RoundTrip, l.last.roundTrip)
	switch news {
	case life.Placed:
		l.setClaim(w, placed)
		l.noteBusy(now, d.Holder)
	case life.TurnedAway:
		l.finish(w, Result{Outcome: Busy, Holder: d.Holder})
	case life.Deferred:
		l.setClaim(w, placed)
		l.noteRecovery(d.Err)
	case life.Trouble:
		l.noteTrouble(w, d.Err)
	case life.Rejected, life.TooSlow:
		l.withdraw(w)
		l.finish(w, Result{Outcome: Failed, Err: d.Err})
	case life.Won:
		l.setClaim(w, noClaim)
		l.finish(w, Result{Outcome: Granted})
		l.last.failure = nil
		if w.Mode == driver.Exclusive { // all the others now stand behind w
			l.noteBusy(now, d.Holder)
		}
	}
}

// timeOut ends a wait that has run out. It is busy only if the store has said so
// recently, since an outage must never pass for a busy lock.
func (l *Line[C]) timeOut(w *Waiter[C], why error) {
	switch {
	case l.last.failure != nil:
		l.finish(w, Result{Outcome: Failed, Err: l.last.failure, Timeout: why})
	case !l.answered(w):
		l.finish(w, Result{Outcome: Silent, Timeout: why})
	default:
		l.finish(w, Result{Outcome: Busy, Holder: l.last.holder, Timeout: why})
	}
}

// noteBusy takes the store's word that every waiter stands behind a holder.
func (l *Line[C]) noteBusy(now life.Time, holder *driver.Entry) {
	l.last.count++
	l.last.at, l.last.holder, l.reported = now, holder, 0
	l.noteAnswer(nil)
	l.admit(now)
}

// noteRecovery takes the store's word that it grants nothing for now. That does not end
// a first attempt, so all wait on, but only for as long as they would for a holder.
func (l *Line[C]) noteRecovery(err error) {
	for w := l.tail; w != nil && w.Arrival > l.reported; w = w.prev {
		l.emit(ReportRecovery, w)
	}
	l.reported = l.tail.Arrival
	l.noteAnswer(err)
}

// noteTrouble fails those whose first attempt depended on w's call. The rest wait on.
func (l *Line[C]) noteTrouble(w *Waiter[C], err error) {
	outageBegins := l.last.failure == nil || driver.IsRecovery(l.last.failure)
	for other := l.head; outageBegins && other != nil && other.state == Waiting; other = other.next {
		l.emit(ReportOutage, other)
	}
	for l.tail.state == Trying && l.tail.claim == noClaim {
		l.finish(l.tail, Result{Outcome: Failed, Err: err})
	}
	if w.state == Trying {
		l.finish(w, Result{Outcome: Failed, Err: err})
	}
	l.noteAnswer(err)
}

// noteAnswer ends the waits that were kept only to hear it.
func (l *Line[C]) noteAnswer(failure error) {
	l.last.failure, l.last.awaited = failure, false
	for _, w := range l.overdue {
		if w.state != Done {
			l.timeOut(w, context.DeadlineExceeded)
		}
	}
	l.overdue = nil
}
