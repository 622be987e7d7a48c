package core

import (
	"context"
	"errors"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

const (
	// A try that fails quickly is repeated at once: the usual cause is a connection
	// that dropped, and the next try takes another.
	quickTries  = 3
	quickWindow = 500 * time.Millisecond

	// A brief call that fails may cost a connection and a tombstone. So calls are brief only
	// on a store that is near, and not for a while after a failure.
	briefBelow = time.Millisecond
	briefPause = 10 * time.Second
)

// acquireCall is a claim's call to Acquire, or to Transfer if it resumes a ticket.
type acquireCall struct {
	call
	claim   *claim
	resumes string
	placed  life.Time
	brief   bool
	own     bool // its caller sends it, and cannot leave meanwhile
	ctx     context.Context

	reply      driver.Reply
	unanswered bool // a try that failed may still arrive, whatever a later one reports
}

func (e *Engine) queueAcquire(cl *claim, now life.Time) {
	w := cl.waiter
	c := &acquireCall{claim: cl, resumes: w.resumes}
	c.job, cl.call = c, &c.call
	if w.State() == line.Waiting {
		e.upkeep.enqueue(&c.call, now)
	} else {
		c.budget = budget(w.Start, w.Deadline)
		e.newWork.enqueue(&c.call, now)
	}
}

// takeFirstCall returns the call that a waiter who has just arrived should send itself, or
// nil. That spares the usual, uncontended case two thread wake-ups. But a store's client
// library may sleep through a cancellation, so a caller that can be cancelled needs a brief call.
func (e *Engine) takeFirstCall(w *waiter, now life.Time, cancellable bool) *call {
	if w.claim == nil || w.State() != line.Trying || cancellable && !e.mayBeBrief(w, now) {
		return nil
	}
	c := w.claim.call.job.(*acquireCall)
	if !e.newWork.hasRoom() {
		return nil
	}
	c.own, c.brief = true, cancellable
	e.beginOwn(&e.newWork, &c.call, now)
	return &c.call
}

func (e *Engine) mayBeBrief(w *waiter, now life.Time) bool {
	calls := &e.newWork
	near := calls.answeredAt > 0 && calls.latest < briefBelow
	idle := calls.inFlight == 0 // otherwise threads are awake anyway
	return e.can.Brief && near && idle && now >= e.briefFrom && w.resumes == "" && w.Deadline-now > driver.BriefTimeout
}

func (c *acquireCall) begin(e *Engine, now life.Time) {
	c.ctx = context.Background()
	if !c.own {
		c.ctx, c.cancel = context.WithCancel(c.ctx)
	}
	cl := c.claim
	if cl.id == "" {
		cl.id = driver.NewID(e.id)
		e.asking[cl.id] = cl
	}
	e.drive(cl, now, life.Event{Kind: life.Sending})
	c.placed = cl.life.PlacedAt()
}

func (c *acquireCall) send(e *Engine) error {
	if c.cancel != nil {
		defer c.cancel()
	}
	ctx, req := c.ctx, e.request(c.claim)
	req.Sent, req.Placed, req.Brief = c.sent.Microseconds(), c.placed.Microseconds(), c.brief
	return e.retry(ctx, !c.brief, func() (err error) {
		if c.resumes != "" {
			c.reply, err = e.store.Transfer(ctx, driver.Transfer{Request: req, From: c.resumes, TakeOver: true})
		} else {
			c.reply, err = e.store.Acquire(ctx, req)
		}
		c.unanswered = c.unanswered || unanswered(err)
		return err
	})
}

func (c *acquireCall) end(e *Engine, now life.Time, err error) {
	reply, event := c.reply, life.Event{Unanswered: c.unanswered}
	d := line.Details{Holder: reply.Holder, Err: err, RoundTrip: now - c.sent}
	switch {
	case err != nil && c.brief && !driver.Refused(err):
		event.Kind, e.briefFrom = life.CutShort, now+briefPause
	case err != nil:
		event.Kind, d.RoundTrip = failure(err), 0
		d.Contended = c.claim.life.Waits && errors.Is(err, driver.ErrContended)
	case reply.Granted:
		event.Kind, event.Token, event.Turn, event.TTL = life.Granted, reply.Token, uint8(reply.Turn), reply.TTL
	case reply.Recovery > 0:
		event.Kind, event.RetryIn, d.Err = life.Recovering, reply.Recovery, &driver.RecoveryError{Left: reply.Recovery}
	default:
		event.Kind, event.RetryIn, event.Unmoved = life.Busy, reply.RetryIn, reply.Unmoved
	}
	c.claim.call = nil
	e.stepClaim(c.claim, now, event, d)
}

// releaseCall is a claim's call to Release.
type releaseCall struct {
	call
	claim             *claim
	inDoubt, retrying bool

	missing bool // the claim was surely gone before the call
}

func (e *Engine) queueRelease(cl *claim, now life.Time) {
	c := &releaseCall{claim: cl}
	c.job, cl.call = c, &c.call
	e.upkeep.enqueue(&c.call, now)
}

func (c *releaseCall) begin(*Engine, life.Time) {
	c.inDoubt, c.retrying = c.claim.inDoubt(), c.claim.life.Retrying()
}

func (c *releaseCall) send(e *Engine) error {
	req, first := e.request(c.claim), true
	req.InDoubt = c.inDoubt
	ctx := context.Background()
	return e.retry(ctx, !c.retrying, func() error { // thousands may be retrying
		missing, err := e.store.Release(ctx, req)
		c.missing = missing && first && err == nil // a try that seemed to fail may have removed it
		first = false
		return err
	})
}

func (c *releaseCall) end(e *Engine, now life.Time, err error) {
	kind := life.Removed
	if err != nil {
		kind = failure(err)
	}
	c.claim.call = nil
	e.drive(c.claim, now, life.Event{Kind: kind})
}

// retry calls try and, if it may repeat, calls it again after a quick failure.
func (e *Engine) retry(ctx context.Context, mayRepeat bool, try func() error) error {
	start := e.now()
	for tries := 1; ; tries++ {
		err := try()
		final := err == nil || driver.Refused(err) || ctx.Err() != nil
		if final || !mayRepeat || tries == quickTries || e.now()-start > quickWindow {
			return driver.Classify(err)
		}
	}
}

// unanswered reports whether a call that ended with err may have taken effect, or may yet.
func unanswered(err error) bool {
	return err != nil && !driver.Refused(err) && !errors.Is(err, driver.ErrNotSent) && !driver.IsRecovery(err)
}

func failure(err error) life.Kind {
	if driver.Refused(err) {
		return life.Refused
	}
	return life.Failed
}
