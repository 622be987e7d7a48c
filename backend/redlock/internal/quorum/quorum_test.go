package quorum

import (
	"math/bits"
	"testing"
)

// eachPair visits every two subsets of every small number of nodes.
func eachPair(visit func(nodes, a, b, common int)) {
	for nodes := 1; nodes <= 7; nodes++ {
		for a := range uint(1) << nodes {
			for b := range uint(1) << nodes {
				visit(nodes, bits.OnesCount(a), bits.OnesCount(b), bits.OnesCount(a&b))
			}
		}
	}
}

func TestG1_AMajorityMeetsEveryMajorityAndEveryCompleteSurvey(t *testing.T) {
	eachPair(func(nodes, a, b, common int) {
		won := Tally{Nodes: nodes, Yes: a}.Won()
		if meets := (Tally{Nodes: nodes, Yes: b}).Won() || (Survey{Nodes: nodes, Intact: b}).Complete(); won && meets && common == 0 {
			t.Fatalf("of %d nodes, %d and %d can be apart", nodes, a, b)
		}
	})
}

func TestATallyIsLostExactlyWhenTheRestCannotWinIt(t *testing.T) {
	for nodes := 1; nodes <= 15; nodes++ {
		for no := range nodes + 1 {
			tally := Tally{Nodes: nodes, No: no}
			best := tally
			for range nodes - no {
				best = best.With(true)
			}
			if tally.Lost() == best.Won() || !best.Decided() {
				t.Errorf("%+v: lost is %v", tally, tally.Lost())
			}
		}
	}
}

func TestReachedIsWhatAMajorityReaches(t *testing.T) {
	for want, values := range map[int][]int{3: {5, 1, 4, 2, 3}, 6: {9, 6, 7}, 8: {9, 8}} {
		if got := Reached(5, values); got != want {
			t.Errorf("%v reach %d, want %d", values, got, want)
		}
	}
}

func TestARefillWaitsForSilentNodesThatMayBeTheOnlyWitnesses(t *testing.T) {
	for survey, want := range map[Survey]bool{
		{5, 3, 1}: true, {5, 2, 3}: true, {5, 0, 5}: true, {5, 0, 3}: true,
		{5, 2, 1}: false, {5, 2, 2}: false, {5, 1, 3}: false, {5, 0, 2}: false,
	} {
		if survey.MayRefill() != want {
			t.Errorf("%+v: want %v", survey, want)
		}
	}
}
