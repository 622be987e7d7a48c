package core

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/driver"
)

// ReportKind has the values of dibs.EventKind.
type ReportKind string

// The kinds of report.
const (
	Waiting       ReportKind = "waiting"
	Outage        ReportKind = "outage"
	Recovery      ReportKind = "recovery"
	Acquired      ReportKind = "acquired"
	Failed        ReportKind = "failed"
	RenewalFailed ReportKind = "renewal_failed"
	Released      ReportKind = "released"
	Lost          ReportKind = "lost"

	// Only the log hears of these.
	unrecorded  ReportKind = "unrecorded"
	unannotated ReportKind = "unannotated"
	waitingLong ReportKind = "waiting_long"
)

// Report is what observers are told. Package dibs shows it as an Event.
type Report struct {
	Kind    ReportKind
	Name    string
	Mode    driver.Mode
	Token   int64
	Elapsed time.Duration
	Err     error
	Holder  *driver.Entry // who was in the way

	holding []string // the caller's own locks, for waitingLong
}

var warnings = map[ReportKind]string{
	Outage:        "dibs: waiting through an outage",
	Recovery:      "dibs: the store is recovering",
	RenewalFailed: "dibs: renewal failed",
	Released:      "dibs: release failed",
	Lost:          "dibs: lock lost",
	unrecorded:    "dibs: cannot record a result, and keeps trying",
	unannotated:   "dibs: cannot add a run to its key's history",
	waitingLong:   "dibs: still waiting for a lock",
}

// reporter passes reports to users' code. The observers and the log each have an outbox,
// or nil, so that neither can hold up a lock or the other (G10).
type reporter struct {
	observers, log *outbox
}

// stream keeps the reports of one acquisition in order.
type stream struct {
	observers, log sequence
	holder         *driver.Entry // who was in the way, once the wait has ended
}

func newReporter(config Config) (r reporter) {
	logger := config.Logger
	if logger != nil {
		r.log = &outbox{deliver: func(ctx context.Context, report Report) {
			defer func() { _ = recover() }() // there is nobody left to tell
			name, _ := driver.SplitOnce(report.Name)
			if report.Kind == waitingLong {
				logger.WarnContext(ctx, warnings[report.Kind], "name", name, holderAttr(report.Holder), "holding", report.holding)
				return
			}
			logger.WarnContext(ctx, warnings[report.Kind], "name", name, "token", report.Token, "error", report.Err)
		}}
	}
	if config.Observers != nil {
		r.observers = &outbox{deliver: func(ctx context.Context, report Report) {
			for _, observer := range config.Observers {
				observe(ctx, observer, report, logger)
			}
		}}
	}
	return r
}

func observe(ctx context.Context, observer func(context.Context, Report), r Report, logger *slog.Logger) {
	defer func() {
		if cause := recover(); cause != nil && logger != nil {
			defer func() { _ = recover() }()
			logger.ErrorContext(ctx, "dibs: observer panicked", "event", r.Kind, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	observer(ctx, r)
}

func (r reporter) newStream() *stream {
	if r == (reporter{}) {
		return nil
	}
	return &stream{}
}

// report tells observers and the log of an acquisition, timed from since. It
// does not block, and works with or without the mutex.
func (e *Engine) report(l *Lease, kind ReportKind, since life.Time, err error) {
	warns := e.reporter.log != nil && err != nil && kind != Failed
	if l.stream == nil || e.reporter.observers == nil && !warns {
		return
	}
	r := Report{Kind: kind, Name: l.name, Mode: l.asked, Elapsed: e.now() - since, Err: err}
	if l.began != 0 {
		r.Token = l.Token()
	}
	if kind == Acquired || kind == Failed {
		r.Holder = l.stream.holder
	}
	if warns {
		e.reporter.log.post(l.base, &l.stream.log, r, true)
	}
	if e.reporter.observers != nil && kind != unrecorded && kind != unannotated {
		e.reporter.observers.post(l.base, &l.stream.observers, r, kind == Waiting || kind == Outage || kind == Recovery || kind == RenewalFailed)
	}
}

func (e *Engine) reportRelease(l *Lease, err error) {
	kind := Released
	if errors.Is(err, ErrLost) {
		kind = Lost
	}
	e.report(l, kind, l.began, err)
}

// awaitDelivery gives observers and the log a moment to hear all of s, so that they
// normally have when the caller goes on.
func (r reporter) awaitDelivery(ctx context.Context, s *stream, timeout time.Duration) {
	if s != nil {
		r.log.awaitDelivery(ctx, &s.log, timeout)
		r.observers.awaitDelivery(ctx, &s.observers, timeout)
	}
}

func (r reporter) flush() {
	r.observers.flush()
	r.log.flush()
}
