package core

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// waiter ties a line.Waiter to its caller and its claim.
//
// It is in exactly one line from its arrival until it is done, and has a claim exactly
// while that line says so. The claim then points back to it, and is Asking or Queued.
// Once done is closed, it does not change.
type waiter struct {
	line.Waiter[*waiter]
	lease   *Lease
	resumes string // as in Settings
	single  bool   // it makes one attempt, in a line of its own that takes no place in the store's queue
	call    *Call  // as in Settings

	line  *line.Line[*waiter]
	claim *claim
	timer *time.Timer // gives it its ticks

	leaving   line.Event // set by its caller when the context has ended
	done      chan struct{}
	withdrawn *removal      // of the claim that it left behind
	holder    *driver.Entry // the last that was in its way, once it is done
}

func (e *Engine) newWaiter(ctx context.Context, lease *Lease, s Settings, start life.Time) *waiter {
	w := &waiter{lease: lease, resumes: s.resumes, single: !s.waits(), call: s.call, done: make(chan struct{})}
	w.Caller, w.Terms = w, s.Terms
	w.Start, w.WaitUntil, w.Deadline = start, life.Never, e.deadlineOf(ctx)
	if s.Wait > 0 {
		w.WaitUntil = start + min(s.Wait, life.Never-start)
	}
	return w
}

// arrive puts w in its line.
func (e *Engine) arrive(w *waiter, now life.Time) {
	if !w.single {
		w.line = e.lines[w.lease.name]
	}
	if w.line == nil {
		w.line = &line.Line[*waiter]{}
		if !w.single {
			e.lines[w.lease.name] = w.line
		}
	}
	e.arrivals++
	w.Arrival = e.arrivals
	e.stepLine(w, now, line.Event{Kind: line.Arrived})
}

// stepLine gives an event to the line of subject, and carries out the effects. None of
// them leads to a further event before the mutex is let go, so it is never re-entered.
func (e *Engine) stepLine(subject *waiter, now life.Time, event line.Event) {
	l := subject.line
	holder := l.Holder() // a grant makes the winner the holder
	e.effects = l.Step(now, &subject.Waiter, event, e.effects[:0])
	for _, effect := range e.effects {
		switch w := effect.Caller; effect.Action {
		case line.Claim:
			e.startClaim(w, now)
		case line.HandOver:
			next := effect.Successor
			w.claim.waiter, next.claim, w.claim = next, w.claim, nil
		case line.Withdraw:
			w.withdrawn = e.remove(e.takeClaim(w), now, life.Abandoned)
		case line.Promote:
			e.drive(w.claim, now, life.Event{Kind: life.Look})
		case line.Ask:
			if !w.claim.life.Calling() {
				e.drive(w.claim, now, life.Event{Kind: life.Woken})
			}
		case line.Schedule:
			e.scheduleWaiter(w, now)
		case line.Report:
			e.reportTrouble(w, event)
		case line.Finish:
			w.finish(now, holder)
		}
	}
	if len(e.effects) > 0 && l.Head() == nil && !subject.single {
		delete(e.lines, subject.lease.name)
	}
	clear(e.effects)
}

func (e *Engine) reportTrouble(w *waiter, event line.Event) {
	kind := Outage
	if event.News == life.Deferred {
		kind = Recovery
	}
	if w.call != nil {
		w.call.reportTrouble(kind, event.Err)
	}
	e.report(w.lease, kind, w.Start, event.Err)
}

func (w *waiter) finish(now life.Time, holder *driver.Entry) {
	w.stopTimer()
	w.holder = cmp.Or(w.Result.Holder, holder)
	if w.call != nil {
		w.call.noteEnd(w, now)
	}
	close(w.done)
}

// notifyLine passes the news of a claim on to its waiter's line.
func (e *Engine) notifyLine(cl *claim, now life.Time, news life.News, d line.Details) {
	w := cl.waiter
	switch {
	case news == life.TooSlow:
		d.Err = fmt.Errorf("%w: it takes longer to answer than the TTL of %v", driver.ErrUnavailable, w.TTL)
	case news == life.Won && e.overtakes(w):
		news = life.TurnedAway
	case news == life.Won:
		if w.line.Head() != w.line.Tail() { // the others may need to name the holder
			d.Holder = &driver.Entry{ID: cl.id, Mode: w.Mode, Token: cl.life.Token(), Turn: cl.life.Turn(), Owner: e.request(cl).Owner}
		}
		cl.token, cl.since = driver.ClientToken(cl.life.Token(), cl.life.Turn()), now
		e.takeClaim(w).attach(w.lease)
	}
	e.stepLine(w, now, line.Event{Kind: line.Heard, News: news, Details: d})
}

// overtakes reports whether granting a single attempt would jump a local waiter
// whose claim has not reached the store yet (G8).
func (e *Engine) overtakes(w *waiter) bool {
	if !w.single || w.resumes != "" || e.lines[w.lease.name] == nil {
		return false
	}
	head := e.lines[w.lease.name].Head()
	return head.Arrival < w.Arrival && (w.Mode == driver.Exclusive || w.Mode != head.Mode)
}

// Queued reports whether the client has a place in the store's queue for name, with most of its time left.
func (e *Engine) Queued(name string) bool {
	now := e.lock()
	defer e.unlock()
	l := e.lines[name]
	return l != nil && l.Head().Caller.claim.life.FreshAt(now)
}

// takeClaim parts a waiter from its claim, and returns that.
func (e *Engine) takeClaim(w *waiter) *claim {
	cl := w.claim
	delete(e.asking, cl.id)
	cl.waiter, w.claim = nil, nil
	return cl
}

func (e *Engine) scheduleWaiter(w *waiter, now life.Time) {
	w.stopTimer()
	if w.Due() != life.Never {
		w.timer = time.AfterFunc(w.Due()-now, func() {
			now := e.lock()
			defer e.unlock()
			e.stepLine(w, now, line.Event{Kind: line.Tick})
		})
	}
}

func (w *waiter) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
