package schedule

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// The names and fields in this file are stored.
const (
	// HistoryPrefix begins the Once key under which a scheduled key's History is kept. The history cannot be
	// in the key's own record, since earlier releases take any such record for a success.
	HistoryPrefix = "dibs:history:"

	// MarkLayout has one width, so that a later mark sorts after an earlier one.
	MarkLayout = "2006-01-02T15:04:05.000000000Z"

	historyFormat = 1
)

// HistoryKey returns the Once key of key's history. It is a hash, since key may already have the greatest
// length.
func HistoryKey(key string) string {
	return fmt.Sprintf("%s%x", HistoryPrefix, sha256.Sum256([]byte(key)))
}

// Exit is how a run ended. If the work returns one as its error, the history stores it as it is. The text of
// any other error stays out of the store, since it may hold a secret.
type Exit struct {
	Status int    `json:"status"` // as a shell gives it, or Unknown
	Reason string `json:"reason,omitempty"`
}

// Unknown is the status of a run whose end was not noted.
const Unknown = -1

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", e.Status) }

// Run is one attempt at a tick.
type Run struct {
	Token int64  `json:"token,string"` // the token of the run's lock, which orders the runs
	Host  string `json:"host"`
	PID   int    `json:"pid"`

	Tick time.Time `json:"tick"`
	Next time.Time `json:"next,omitzero"`
	Mark time.Time `json:"mark"` // the instant that the key's record gets if the run succeeds

	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration_ns,omitzero"`
	Exit     *Exit         `json:"exit,omitempty"` // nil while it runs
}

// History is what operators are told of a key. No decision to run depends on it.
type History struct {
	// Serial rises with each change. It comes first and has one width, since a
	// record never goes back to a value that sorts earlier.
	Serial string `json:"serial"`
	Format int    `json:"format"`

	Running *Run `json:"running,omitempty"`
	Success *Run `json:"success,omitempty"`
	Failure *Run `json:"failure,omitempty"`
}

// ParseHistory decodes a stored history. Empty input is an empty history.
func ParseHistory(stored []byte) (h History, _ error) {
	if len(stored) == 0 {
		return h, nil
	}
	err := json.Unmarshal(stored, &h)
	switch {
	case h.Format > historyFormat:
		return History{}, driver.NewerFormat("the key's history", h.Format, historyFormat)
	case err != nil:
		return History{}, driver.Invalidf("the key's history is damaged, and the key has to be forgotten: %w", err)
	}
	return h, nil
}

// Next returns what to store in place of the history that was parsed.
func (h History) Next() ([]byte, error) {
	serial, _ := strconv.ParseInt(h.Serial, 10, 64) // empty at first
	h.Serial, h.Format = fmt.Sprintf("%018d", serial+1), historyFormat
	return json.Marshal(h)
}

// Note adds the start or the end of a run. recorded is the key's last success as that run found it. Runs are
// ordered by token, since one that has lost its lock may report after the next one.
func (h *History) Note(run Run, recorded time.Time) {
	if h.Running != nil && h.Running.Token < run.Token {
		h.Settle(recorded)
	}
	if h.Running != nil && h.Running.Token == run.Token {
		h.Running = nil
	}
	slot := &h.Running
	if run.Exit != nil && *run.Exit == (Exit{}) {
		slot = &h.Success
	} else if run.Exit != nil {
		slot = &h.Failure
	}
	if *slot == nil || (*slot).Token <= run.Token {
		*slot = &run
	}
}

// Settle ends a run that no longer holds its lock and has not reported its end. The run counts as a success if
// recorded, the key's last success, is its own.
func (h *History) Settle(recorded time.Time) {
	if h.Running == nil {
		return
	}
	run := *h.Running
	run.Exit = &Exit{Status: Unknown, Reason: "it never reported its end: its process stopped, or lost the store"}
	if run.Mark.Equal(recorded) {
		run.Exit = &Exit{}
	}
	h.Note(run, recorded)
}

// HasRun reports whether this tick, or a later one, has had a run.
func (h History) HasRun(tick time.Time) bool {
	return slices.ContainsFunc([]*Run{h.Running, h.Success, h.Failure}, func(run *Run) bool { return run != nil && !run.Tick.Before(tick) })
}

// Done reports whether the success that is recorded, and kept until expires, is for the present
// period. until is the end of its period, or zero if that is not known.
func (h History) Done(recorded, expires, now time.Time) (done bool, until time.Time) {
	if h.HasRun(recorded.Add(time.Nanosecond)) {
		return false, time.Time{}
	}
	if own := h.Success; own != nil && own.Mark.Equal(recorded) {
		return own.Next.IsZero() || now.Before(own.Next), own.Next
	}
	// The success is not in the history, so an earlier release ran it. Period.Keep keeps a record for at least
	// one more period, so the period has ended by halfway to the expiry.
	return now.Sub(recorded) < expires.Sub(now), time.Time{}
}
