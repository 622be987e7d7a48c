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
)

// Report is what observers are told. Package dibs shows it as an Event.
type Report struct {
	Kind    ReportKind
	Name    string
	Mode    driver.Mode
	Token   int64
	Elapsed time.Duration
	Err     error
}

var warnings = map[ReportKind]string{
	Outage:        "dibs: waiting through an outage",
	Recovery:      "dibs: the store is recovering",
	RenewalFailed: "dibs: renewal failed",
	Released:      "dibs: release failed",
	Lost:          "dibs: lock lost",
	unrecorded:    "dibs: cannot record a result, and keeps trying",
	unannotated:   "dibs: cannot add a run to its key's history",
}

// reporter is the users' code that hears of locks. Each part has an outbox, or nil,
// so that none can hold up a lock or another part (G10).
type reporter struct {
	observers, log *outbox
}

// stream keeps the reports of one acquisition in order.
type stream struct{ observers, log sequence }

func newReporter(config Config) (a reporter) {
	logger := config.Logger
	if logger != nil {
		a.log = &outbox{deliver: func(ctx context.Context, r Report) {
			defer func() { _ = recover() }() // there is nobody left to tell
			name, _ := driver.SplitOnce(r.Name)
			logger.WarnContext(ctx, warnings[r.Kind], "name", name, "token", r.Token, "error", r.Err)
		}}
	}
	if config.Observers != nil {
		a.observers = &outbox{deliver: func(ctx context.Context, r Report) {
			for _, observer := range config.Observers {
				observe(ctx, observer, r, logger)
			}
		}}
	}
	return a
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

func (a reporter) newStream() *stream {
	if a == (reporter{}) {
		return nil
	}
	return &stream{}
}

// report tells observers and the log of an acquisition, timed from since. It does not block, and needs no mutex.
func (e *Engine) report(l *Lease, kind ReportKind, since life.Time, err error) {
	warns := e.reporter.log != nil && err != nil && kind != Failed
	if l.stream == nil || e.reporter.observers == nil && !warns {
		return
	}
	r := Report{Kind: kind, Name: l.name, Mode: l.asked, Elapsed: e.now() - since, Err: err}
	if l.began != 0 {
		r.Token = l.token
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

// awaitDelivery gives the reporter a moment to hear all of s, so that it normally has
// when the caller goes on. It needs no mutex.
func (a reporter) awaitDelivery(ctx context.Context, s *stream, timeout time.Duration) {
	if s != nil {
		a.log.awaitDelivery(ctx, &s.log, timeout)
		a.observers.awaitDelivery(ctx, &s.observers, timeout)
	}
}

func (a reporter) flush() {
	a.observers.flush()
	a.log.flush()
}
