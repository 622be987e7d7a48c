// Package quorum is the arithmetic of majorities among independent nodes.
package quorum

import (
	"cmp"
	"slices"
)

// Majority is the fewest nodes such that any two sets of them overlap.
func Majority(nodes int) int { return nodes/2 + 1 }

// Blocking is the fewest nodes that overlap every majority.
func Blocking(nodes int) int { return nodes - Majority(nodes) + 1 }

// Tally counts the answers to one question. Nodes that gave neither could have
// given either.
type Tally struct{ Nodes, Yes, No int }

// With counts one more answer.
func (t Tally) With(yes bool) Tally {
	if yes {
		t.Yes++
	} else {
		t.No++
	}
	return t
}

// Won reports whether a majority said yes.
func (t Tally) Won() bool { return t.Yes >= Majority(t.Nodes) }

// Lost reports whether no majority can say yes.
func (t Tally) Lost() bool { return t.No >= Blocking(t.Nodes) }

// Decided reports whether the missing answers no longer matter.
func (t Tally) Decided() bool { return t.Won() || t.Lost() }

// Reached returns the greatest value that a majority of the nodes reach. If
// fewer than a majority gave one, it returns the least. values is not empty.
func Reached[T cmp.Ordered](nodes int, values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(0, len(sorted)-Majority(nodes))]
}

// Survey counts the nodes that answered: those that still know every vote they
// gave, and those that may have forgotten some.
type Survey struct{ Nodes, Intact, Forgetful int }

// Complete reports whether every lease that a majority granted is known to one
// of the intact nodes.
func (c Survey) Complete() bool { return c.Intact >= Blocking(c.Nodes) }

// MayRefill reports whether the forgetful nodes may vote again once they have
// been told what the others know. Short of a complete survey, that is when there
// is nobody else to ask, or when the nodes look like a new set with a minority
// down. Only in these two cases can a lease be missed.
func (c Survey) MayRefill() bool {
	return c.Complete() || c.Intact+c.Forgetful == c.Nodes || c.Intact == 0 && c.Forgetful >= Majority(c.Nodes)
}
