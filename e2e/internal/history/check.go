//go:build unix

package history

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/dibs/dibs"
)

// Kind is the promise that a violation breaks.
type Kind string

// The kinds of violation.
const (
	Overlap    Kind = "overlap"     // G1, G3: valid leases conflict
	TokenOrder Kind = "token"       // G7
	LostUpdate Kind = "lost-update" // an acknowledged increment was overwritten
	TwoResults Kind = "two-results" // of one Once key
	Stalled    Kind = "stall"       // G2, G8
	Leftover   Kind = "leftover"    // G9
	Starved    Kind = "starved"     // G10
	Contract   Kind = "contract"    // G4, G6, or an error that is not documented
	Idle       Kind = "idle"        // the run did too little to prove anything
)

// Violation is a place where a history breaks a promise.
type Violation struct {
	Kind   Kind
	Name   string
	At     Time
	Detail string

	// VoidedBy is the kind of fault under which the store makes no such promise.
	// If it is empty, the violation is a bug.
	VoidedBy string
}

// Work is an amount of work that a run has done, or has to.
type Work struct{ Holds, Updates, Replays int }

// Work counts what the run has done so far.
func (h *History) Work() Work {
	done := Work{Holds: len(h.Holds), Updates: len(h.Updates)}
	for _, call := range h.Calls {
		if call.Replayed {
			done.Replays++
		}
	}
	return done
}

// Covers reports whether w is at least as much in every respect.
func (w Work) Covers(least Work) bool {
	return w.Holds >= least.Holds && w.Updates >= least.Updates && w.Replays >= least.Replays
}

// Check returns the violations in order of time.
func (h *History) Check(least Work) []Violation {
	found := slices.Concat(h.objections, h.checkCounters(), h.checkOnce(), h.checkLosses())
	for _, holds := range groupBy(h.Holds, func(hold *Hold) string { return hold.Name }) {
		// A worker that was paused may first look at its lease after the end.
		holds = slices.DeleteFunc(holds, func(hold *Hold) bool { return hold.Until <= hold.Start })
		slices.SortFunc(holds, func(a, b *Hold) int { return cmp.Compare(a.Start, b.Start) })
		found = append(found, h.checkExclusion(holds)...)
		found = append(found, h.checkTokens(holds)...)
	}
	for _, s := range h.Stalls {
		found = append(found, Violation{Kind: Stalled, Name: s.Name, At: s.Since, Detail: fmt.Sprintf("%s did not get it in %v", s.Worker, s.Until.Sub(s.Since))})
	}
	if n := len(h.Residue); n > 0 {
		found = append(found, Violation{Kind: Leftover, At: Now(), Detail: fmt.Sprintf("%d entries, such as %q", n, h.Residue[:min(n, 10)])})
	}
	if done := h.Work(); !done.Covers(least) {
		found = append(found, Violation{Kind: Idle, At: Now(), Detail: fmt.Sprintf("it did %+v of %+v", done, least)})
	}
	slices.SortStableFunc(found, func(a, b Violation) int { return cmp.Compare(a.At, b.At) })
	return found
}

func (h *History) checkExclusion(holds []*Hold) (found []Violation) {
	var valid []*Hold
	for _, hold := range holds {
		valid = append(slices.DeleteFunc(valid, func(earlier *Hold) bool { return earlier.End() <= hold.Start }), hold)
		if !compatible(valid) {
			longest := slices.MaxFunc(valid, func(a, b *Hold) int { return cmp.Compare(a.TTL, b.TTL) })
			loss := h.unsafeLoss(hold.Start.Add(-longest.TTL), hold.Start, valid...)
			found = append(found, Violation{Kind: Overlap, Name: hold.Name, At: hold.Start, Detail: fmt.Sprintf("valid together: %v", valid), VoidedBy: loss.Kind})
		}
	}
	return found
}

// compatible is G1, written apart from the product's own rule.
func compatible(holds []*Hold) bool {
	return len(holds) == 1 || !slices.ContainsFunc(holds, func(hold *Hold) bool {
		return hold.Mode == dibs.Exclusive || hold.Mode != holds[0].Mode || hold.Mode == dibs.Permit && hold.Limit < len(holds)
	})
}

// checkTokens wants tokens to rise even through a loss of writes. With no recovery, a grant
// that the store forgot may reach its holder after its successor, but it is still above
// all that were held before the loss.
func (h *History) checkTokens(holds []*Hold) (found []Violation) {
	highest := make([]int64, len(holds)+1) // highest[i] is of holds[:i]
	var top *Hold                          // which has that token
	for i, hold := range holds {
		if top == nil || hold.Token > top.Token {
			top = hold
		}
		highest[i+1] = top.Token
		v := Violation{Kind: TokenOrder, Name: hold.Name, At: hold.Start}
		switch exclusive := hold.Mode == dibs.Exclusive; {
		case !exclusive && hold.Token != 0:
			v.Detail = fmt.Sprintf("%v should have none", hold)
		case exclusive && hold.Token <= highest[i]:
			v.Detail = fmt.Sprintf("%v came after token %d", hold, highest[i])
			loss := h.unsafeLoss(hold.Start.Add(-hold.TTL), hold.Start, hold, top)
			if before := sort.Search(i, func(j int) bool { return holds[j].Start >= loss.Start }); hold.Token > highest[before] && hold.Token != highest[i] {
				v.VoidedBy = loss.Kind
			}
		default:
			continue
		}
		found = append(found, v)
	}
	return found
}

// checkLosses wants a fault in the last TTL of each renewed lease that ended before its
// release, or so shortly before that the client was still recovering.
func (h *History) checkLosses() (found []Violation) {
	for _, hold := range h.Holds {
		if !hold.Renewed || hold.Released == Never || hold.Until > hold.Released {
			continue
		}
		if !slices.ContainsFunc(h.Faults, func(f Fault) bool {
			return !f.Harmless && f.Start <= hold.Until && hold.Until <= f.End.Add(hold.TTL*3/2)
		}) {
			found = append(found, Violation{Kind: Starved, Name: hold.Name, At: hold.Until, Detail: fmt.Sprintf("no fault explains the loss of %v", hold)})
		}
	}
	return found
}

// lossBetween returns the first fault that lost writes in this span, or the zero Fault.
func (h *History) lossBetween(from, to Time) Fault {
	for _, f := range h.Faults {
		if f.losesBetween(from, to) {
			return f
		}
	}
	return Fault{}
}

// unsafeLoss is lossBetween for a loss from which G13 does not protect these holds.
func (h *History) unsafeLoss(from, to Time, holds ...*Hold) Fault {
	for _, f := range h.Faults {
		isNew := func(hold *Hold) bool { return h.firstHold(hold.Worker) >= f.Start }
		if f.losesBetween(from, to) && (f.Loss == Unrecoverable || f.Loss == Emptied && slices.ContainsFunc(holds, isNew)) {
			return f
		}
	}
	return Fault{}
}

func (f Fault) losesBetween(from, to Time) bool {
	return f.Loss != NoLoss && f.Start <= to && from <= f.End
}

// firstHold is a time by which a worker had met the store.
func (h *History) firstHold(worker string) Time {
	return h.Holds[slices.IndexFunc(h.Holds, func(hold *Hold) bool { return hold.Worker == worker })].Start
}

func groupBy[T any, K comparable](items []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, item := range items {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}
