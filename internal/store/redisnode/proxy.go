package redisnode

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"
)

// What looks like one server may be a proxy that sends each script to the server
// of its first key. So a script begins with its lock's key, and serves several
// locks only once a probe has shown that all keys lead to one server (G11).

const (
	// A server with a tenth of the keys escapes this many runs once in 850 probes.
	probeRuns = 64

	reprobeAfter = 10 * time.Second
)

var probeScript = loadScript("probe")

// ErrSpread is the outcome of a probe that met several servers.
var ErrSpread = errors.New("a proxy spreads the keys over several servers")

func (n *Node) mayBeSpread() bool { return !n.sharded && !n.NoScripts && !n.whole.Load() }

// Group sorts the indexes of count names into groups that one script can serve.
func (n *Node) Group(count int, name func(i int) string) [][]int {
	if n.mayBeSpread() {
		return groupBy(count, name)
	}
	return n.groupBySlot(count, name)
}

// RunGroups is Run for the calls that were made from Group. A probe shares their
// round trip, if it may save later ones from being kept apart.
func (n *Node) RunGroups(ctx context.Context, calls []*Call) {
	last := n.probedAt.Load()
	due := len(calls) > 1 && n.mayBeSpread() && (last == nil || time.Since(*last) > reprobeAfter)
	if due && n.probedAt.CompareAndSwap(last, new(time.Now())) {
		_ = n.probe(ctx, calls)
	} else {
		n.Run(ctx, calls...)
	}
}

// CheckWhole returns ErrSpread unless dibs itself decides which server a key is on.
func (n *Node) CheckWhole(ctx context.Context) error {
	if !n.mayBeSpread() {
		return nil
	}
	return n.probe(ctx, nil)
}

func (n *Node) probe(ctx context.Context, beside []*Call) error {
	tally, runs := n.Counter(0, "probe:"+rand.Text()), make([]*Call, probeRuns)
	for i := range runs {
		runs[i] = &Call{Script: probeScript, Keys: []string{n.Counter(0, rand.Text()), tally}, Args: []any{i, probeRuns}}
	}
	n.Run(ctx, slices.Concat(beside, runs)...)
	outcome := ErrSpread
	for _, run := range runs {
		if metAll, err := run.Flag(0); metAll {
			n.whole.Store(true)
			return nil
		} else if err != nil {
			outcome = err
		}
	}
	return outcome
}
