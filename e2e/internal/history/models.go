//go:build unix

package history

import (
	"fmt"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	// counterSpan splits a counter's history by value, as porcupine's memory is
	// quadratic. Two increments from one value still meet in one part.
	counterSpan = 500

	// keepMargin covers the stores' rounding of an expiry.
	keepMargin = 100 * time.Millisecond

	// searchLimit is only reached by a history that is far from legal.
	searchLimit = time.Minute
)

// counterModel lets a value be skipped, since an increment may commit without
// its worker living to say so. None may be written twice, or late.
var counterModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		value := input.(Update).Value
		return value > state.(int64), value
	},
}

// onceModel is a register that can be written once. A call that failed never
// returns, so it can also take effect after everything else, which is to say not at all.
var onceModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		switch call := input.(Call); {
		case call.Replayed:
			return state != "" && state == call.Value, state
		case state == "":
			return true, call.Value
		default:
			return call.Answered == Never, state
		}
	},
}

func (h *History) checkCounters() (found []Violation) {
	type part struct {
		counter string
		span    int64
	}
	for p, updates := range groupBy(h.Updates, func(u Update) part { return part{u.Counter, u.Value / counterSpan} }) {
		var ops []porcupine.Operation
		culprit, seen := updates[0], map[int64]bool{}
		overwritten := false
		for _, u := range updates {
			ops = append(ops, porcupine.Operation{Input: u, Call: int64(u.Asked), Return: int64(u.Answered)})
			if seen[u.Value] || u.Value > h.Counters[p.counter] {
				culprit, overwritten = u, true
			}
			seen[u.Value] = true
		}
		if overwritten || !linearizable(counterModel, ops) {
			detail := fmt.Sprintf("the increments around %d cannot all have counted, and it ended at %d", culprit.Value, h.Counters[p.counter])
			found = append(found, Violation{Kind: LostUpdate, Name: p.counter, At: culprit.Answered, Detail: detail})
		}
	}
	return found
}

func (h *History) checkOnce() (found []Violation) {
	for key, calls := range groupBy(h.Calls, func(c *Call) string { return c.Key }) {
		first := Never
		for _, call := range calls {
			first = min(first, call.Asked)
		}
		// From here on the first result may have expired, and a second one is in order.
		horizon, last := first.Add(h.Keep-keepMargin), first
		var ops []porcupine.Operation
		for _, c := range calls {
			call := *c
			if call.Answered <= horizon {
				last = max(last, call.Answered)
			} else if call.Answered = Never; call.Replayed {
				continue
			}
			ops = append(ops, porcupine.Operation{Input: call, Call: int64(call.Asked), Return: int64(call.Answered)})
		}
		if !linearizable(onceModel, ops) {
			found = append(found, Violation{Kind: TwoResults, Name: key, At: last, Detail: fmt.Sprintf("no single result explains %v", calls), VoidedBy: h.lossBetween(first, last).Kind})
		}
	}
	return found
}

func linearizable(model porcupine.Model, ops []porcupine.Operation) bool {
	return porcupine.CheckOperationsTimeout(model, ops, searchLimit) == porcupine.Ok
}
