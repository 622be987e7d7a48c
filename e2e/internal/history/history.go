//go:build unix

// Package history records what the users of a lock saw, across processes, and
// checks that against the guarantees.
//
// A hold lasts from the return of the acquire to the earlier of the release call
// and the last ValidUntil that its holder read. Work that goes on beyond that is
// no overlap: it is for the guard to refuse.
package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// History is all that is known of one run.
type History struct {
	Keep time.Duration // of every Once result

	Holds    []*Hold
	Updates  []Update
	Calls    []*Call
	Outcomes map[string]int

	// These come from whoever runs the workers.
	Faults   []Fault
	Counters map[string]int64 // as read at the end
	Stalls   []Stall
	Residue  []string // what stayed in the store

	objections []Violation
}

// Hold is one acquisition.
type Hold struct {
	Worker, Name string
	Terms
	Token int64

	Start, Until Time
	Released     Time // Never if the worker died first
}

// End is when the holder ceased to rely on the lock.
func (h *Hold) End() Time { return min(h.Until, h.Released) }

// Update is an acknowledged increment of a counter.
type Update struct {
	Worker, Counter string
	Value           int64
	Asked, Answered Time
}

// Call is a call of Once that ran its function, was answered, or both.
type Call struct {
	Worker, Key, Value string
	Replayed           bool
	Asked              Time
	Answered           Time // Never if it failed, when its value may be recorded or not
}

// Fault is something done to the workers, the network or the store.
type Fault struct {
	Kind       string
	Start, End Time

	// Loss is for a fault that makes the store forget what it acknowledged.
	// Start is then the moment of the loss, and End one after which no server can
	// renew a forgotten grant.
	Loss Loss

	// Harmless marks a neighbour, which G10 does not allow to cost a lease.
	Harmless bool
}

// Loss is the way in which a store forgets. Each can cost a Once its record, which has no
// holder to put it back.
type Loss int

const (
	NoLoss Loss = iota

	// RolledBack leaves older data. The store recovers, so leases are safe (G13).
	RolledBack

	// Emptied leaves no data. That is the same, except to a process that
	// had not met the store before, and takes it for new.
	Emptied

	// Unrecoverable is a loss that G13 leaves out, as when clients still reach a deposed primary.
	Unrecoverable
)

// Stall is a worker that waited in vain for a lock while nothing was wrong.
type Stall struct {
	Worker, Name string
	Since, Until Time
}

// Log follows one worker's log as it grows.
type Log struct {
	Worker string

	history *History
	lines   *bufio.Reader
	partial []byte
	open    map[int64]*Hold
	running map[int64]*Call
	latest  map[string]Time
}

// Follow has Log.CatchUp add a worker's events to h.
func (h *History) Follow(worker string, log io.Reader) *Log {
	if h.Outcomes == nil {
		h.Outcomes = map[string]int{}
	}
	return &Log{
		Worker: worker, history: h, lines: bufio.NewReaderSize(log, 64<<10),
		open: map[int64]*Hold{}, running: map[int64]*Call{}, latest: map[string]Time{},
	}
}

// CatchUp reads the whole lines that have been written so far.
func (l *Log) CatchUp() error {
	for {
		line, err := l.lines.ReadSlice('\n')
		l.partial = append(l.partial, line...)
		if errors.Is(err, io.EOF) {
			return nil
		}
		var e event
		if err == nil {
			err = json.Unmarshal(l.partial, &e)
		}
		if err != nil {
			return fmt.Errorf("the log of %s: %w", l.Worker, err)
		}
		l.partial = l.partial[:0]
		l.apply(e)
	}
}

func (l *Log) apply(e event) {
	h := l.history
	switch e.Kind {
	case acquired:
		hold := &Hold{Worker: l.Worker, Name: e.Name, Terms: e.Terms, Token: e.Number, Start: e.At, Until: e.Until, Released: Never}
		h.Holds, l.open[e.ID], l.latest[e.Name] = append(h.Holds, hold), hold, e.At
	case extended:
		l.open[e.ID].Until = e.Until
	case released:
		l.open[e.ID].Until, l.open[e.ID].Released = e.Until, e.At
		delete(l.open, e.ID)
	case updated:
		h.Updates = append(h.Updates, Update{Worker: l.Worker, Counter: e.Name, Value: e.Number, Asked: e.Asked, Answered: e.At})
	case ran:
		l.running[e.ID] = &Call{Worker: l.Worker, Key: e.Name, Value: e.Text, Asked: e.Asked, Answered: Never}
		h.Calls = append(h.Calls, l.running[e.ID])
	case answered:
		if call := l.running[e.ID]; call != nil && !e.Replayed && call.Value == e.Text {
			call.Answered = e.At
		} else {
			h.Calls = append(h.Calls, &Call{Worker: l.Worker, Key: e.Name, Value: e.Text, Replayed: true, Asked: e.Asked, Answered: e.At})
		}
		delete(l.running, e.ID)
	case noted:
		h.Outcomes[e.Text]++
	case objected:
		h.objections = append(h.objections, Violation{Kind: Contract, Name: e.Name, At: e.At, Detail: l.Worker + ": " + e.Text})
	}
}

// Holds reports whether the worker has an unreleased lease on name.
func (l *Log) Holds(name string) bool {
	for _, hold := range l.open {
		if hold.Name == name {
			return true
		}
	}
	return false
}

// LastAcquired is when the worker last got name, or 0.
func (l *Log) LastAcquired(name string) Time { return l.latest[name] }
