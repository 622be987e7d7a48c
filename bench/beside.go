package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// trialVariable has the program run one trial, and print its figure.
const trialVariable = "DIBS_BENCH_TRIAL"

// trialSpec is the value of trialVariable.
type trialSpec struct {
	Case, URL string
	Addrs     []string
}

func runTrial(t rig.T, text string) {
	var o trialSpec
	check(t, json.Unmarshal([]byte(text), &o))
	fmt.Println(trials[o.Case].run(t, store{url: o.URL, addrs: o.Addrs}))
}

// comparison is this program twice: with this checkout's dibs, and with a release's.
type comparison struct {
	checkout, release string
	slower, failed    []string // titles of cases
}

// compareWith prints, for each case that has a trial, the checkout's figure as a multiple of a commit's.
func compareWith(t rig.T, commit string) {
	same := map[string]string{}
	for _, folder := range []string{"bench", "internal/testkit/rig", "internal/testkit/released"} {
		same[folder] = folder
	}
	self, err := os.Executable()
	check(t, err)
	c := comparison{checkout: self, release: released.Build(t, commit, "bench", same)}

	const columns = "%-26s %10s %10s %7s %13s  %s\n"
	ran := false
	for _, kind := range slices.Sorted(maps.Keys(starters)) {
		chosen := slices.DeleteFunc(slices.Clone(cases), func(b benchCase) bool { return !b.chosenOn(kind) || trials[b.name].run == nil })
		if len(chosen) == 0 {
			continue
		}
		ran = true
		fmt.Printf("\n"+columns, "", "checkout", commit, "ratio", "its range", "")
		check(t, within(func(t rig.T) {
			s := starters[kind](t)
			contest{workload: spread, store: s}.run(t, viaDibs("dibs", s.url), max(2*s.warmUp, *duration))
			for _, b := range chosen {
				title := kind + ", " + b.name
				if err := within(func(t rig.T) {
					ours, theirs, ratios := c.alternate(t, s, b.name)
					ratio := geometricMedian(ratios)
					fmt.Printf(columns, title, fmt.Sprintf("%.0f", geometricMedian(ours)), fmt.Sprintf("%.0f", geometricMedian(theirs)), fmt.Sprintf("%.2fx", ratio),
						fmt.Sprintf("%.2f to %.2f", slices.Min(ratios), slices.Max(ratios)), trials[b.name].unit)
					if ratio < 0.9 {
						c.slower = append(c.slower, title)
					}
				}); err != nil {
					fmt.Printf("%-26s %v\n", title, err)
					c.failed = append(c.failed, title)
				}
			}
		}))
	}
	if !ran {
		t.Fatalf("no case with a rate matches: write -store redis -case solo, say, or see -help")
	}
	fmt.Printf("\nCases below 0.90x: %d %q\n", len(c.slower), c.slower)
	if len(c.failed) > 0 {
		t.Fatalf("these cases failed: %q", c.failed)
	}
}

// alternate runs a trial in pairs. Each side goes first in every other pair, so
// a drift of the machine or the server favours neither.
func (c comparison) alternate(t rig.T, s store, name string) (ours, theirs, ratios []float64) {
	trial, n := trials[name], *rounds
	if trial.lengthy {
		n = (n + 1) / 2
	}
	if trial.prepare != nil {
		trial.prepare(t, s)
	}
	o := trialSpec{Case: name, URL: s.url, Addrs: s.addrs}
	ours, theirs, ratios = make([]float64, n), make([]float64, n), make([]float64, n)
	for i := range n {
		if i%2 == 0 {
			ours[i] = o.runIn(t, c.checkout)
			theirs[i] = o.runIn(t, c.release)
		} else {
			theirs[i] = o.runIn(t, c.release)
			ours[i] = o.runIn(t, c.checkout)
		}
		ratios[i] = ours[i] / theirs[i]
	}
	return ours, theirs, ratios
}

// runIn runs the trial in a new process, so that neither side has a warmer heap or pool.
func (o trialSpec) runIn(t rig.T, program string) float64 {
	text, err := json.Marshal(o)
	check(t, err)
	cmd := exec.Command(program, "-time", duration.String(), "-count", strconv.Itoa(*count))
	cmd.Env, cmd.Stderr = append(os.Environ(), trialVariable+"="+string(text)), os.Stderr
	output, err := cmd.Output()
	check(t, err)
	figure, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	check(t, err)
	if figure <= 0 {
		t.Fatalf("a run did nothing: give it a longer -time")
	}
	return figure
}

// geometricMedian is the median. Of an even number of figures it is the geometric mean of the middle two,
// which treats a ratio and its inverse alike.
func geometricMedian(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return math.Sqrt(sorted[(len(sorted)-1)/2] * sorted[len(sorted)/2])
}
