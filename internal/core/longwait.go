package core

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// longWait is when a wait is logged. That is while it lasts, since a deadlock never ends.
	longWait = 5 * time.Second

	maxHoldingShown = 20
)

// logLongWait returns a timer that logs w's wait, or nil if there is no need.
func (e *Engine) logLongWait(ctx context.Context, w *waiter, taken []*Lease) *time.Timer {
	if e.reporter.log == nil || w.lease.stream == nil || background.Closed(w.done) {
		return nil
	}
	return time.AfterFunc(longWait, func() {
		outer := scopeOf(ctx)
		e.lock()
		defer e.unlock()
		if !background.Closed(w.done) {
			e.reportLongWait(w.lease, w.line.Holder(), outer, taken)
		}
	})
}

// reportLongWait logs who is in the way of l's caller, and which locks that has itself: those
// in its context, and those that its call has taken so far.
func (e *Engine) reportLongWait(l *Lease, holder *driver.Entry, outer *scope, taken []*Lease) {
	r := Report{Kind: waitingLong, Name: l.name, Holder: holder}
	for s := (&scope{leases: taken, outer: outer}); s != nil; s = s.outer {
		for _, held := range s.leases {
			name, _ := driver.SplitOnce(held.name)
			// Another client's lease is under another mutex.
			if len(r.holding) < maxHoldingShown && (held.engine != e || held.released == 0) && !slices.Contains(r.holding, name) {
				r.holding = append(r.holding, name)
			}
		}
	}
	e.reporter.log.post(l.base, &l.stream.log, r, true)
}

func holderAttr(holder *driver.Entry) slog.Attr {
	if holder == nil {
		return slog.Attr{}
	}
	return slog.Group("holder", "host", holder.Owner.Host, "pid", holder.Owner.PID, "label", holder.Owner.Label, "id", holder.ID)
}
