package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// eventJSON is a line of hold's output.
type eventJSON struct {
	Event   string            `json:"event"`
	Name    string            `json:"name"`
	Token   string            `json:"token"`
	ValidMS int64             `json:"valid_ms"`
	GraceMS int64             `json:"grace_ms"`
	TimeMS  int64             `json:"time_ms"` // the Unix time from which ValidMS counts, for a reader that was frozen
	Tokens  map[string]string `json:"tokens,omitempty"`
	Reason  string            `json:"reason,omitempty"`
}

// eventWriter prints on a goroutine of its own, so that a caller that does not read cannot keep the lock past its end.
type eventWriter struct {
	pending chan func() eventJSON
	printed chan struct{}
	held    bool
}

const (
	maxPendingEvents = 4
	flushTimeout     = time.Second
)

func newEventWriter(out io.Writer) *eventWriter {
	w := &eventWriter{pending: make(chan func() eventJSON, maxPendingEvents), printed: make(chan struct{})}
	go func() {
		defer close(w.printed)
		for event := range w.pending {
			fmt.Fprintln(out, jsonLine(event()))
		}
	}()
	return w
}

func (w *eventWriter) send(locks []heldLock, v supervise.Validity) {
	event := eventJSON{Event: "renewed", Name: locks[0].name, Token: locks[0].token, GraceMS: v.Grace.Milliseconds()}
	switch {
	case v.Lost != nil:
		event.Event, event.Reason = "lost", errorText(v.Lost)
	case !w.held:
		event.Event, w.held = "held", true
	case len(w.pending) >= maxPendingEvents-1: // the last place is for a loss
		return
	}
	if event.Event == "held" && len(locks) > 1 {
		event.Tokens = map[string]string{}
		for _, lock := range locks {
			event.Tokens[lock.name] = lock.token
		}
	}
	w.pending <- func() eventJSON {
		now := time.Now()
		event.ValidMS, event.TimeMS = max(v.Until.Sub(now).Milliseconds(), 0), now.UnixMilli()
		return event
	}
}

func (w *eventWriter) flush() {
	close(w.pending)
	select {
	case <-w.printed:
	case <-time.After(flushTimeout):
	}
}
