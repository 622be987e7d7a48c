package simulation

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/dibs/dibs/internal/core/life"
)

const (
	fixedSeeds   = 160
	seedsAtATime = 500 // in one process
)

var (
	from    = flag.Uint64("from", 0, "the first seed of a process that build made")
	count   = flag.Uint64("count", 0, "how many seeds it runs")
	verbose = flag.Bool("events", false, "have it print every event")
)

// outcome is one line of such a process's output.
type outcome struct {
	Seed, Fingerprint uint64
	Counts            map[string]int
}

func TestSimulation(t *testing.T) {
	if seedRuntime != nil {
		simulate(t)
		return
	}
	program, total := build(t), map[string]int{}
	if seed := setting(t, "DIBS_SIMULATE_SEED", 0); seed > 0 {
		if _, events := run(t, program, seed, 1, "-events"); !t.Failed() {
			t.Log(events)
		}
		return
	}
	wanted := int(setting(t, "DIBS_SIMULATE_ACQUISITIONS", 0))
	if wanted == 0 {
		outcomes, _ := run(t, program, 1, fixedSeeds)
		for _, first := range outcomes {
			add(total, first.Counts)
			if first.Seed%8 == 0 && !t.Failed() {
				wantReplay(t, program, first)
			}
		}
	}

	var next atomic.Uint64
	var mu sync.Mutex
	var cores sync.WaitGroup
	next.Store(setting(t, "DIBS_SIMULATE_FROM", 1))
	for range runtime.NumCPU() {
		cores.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for total["acquisitions"] < wanted && !t.Failed() {
				mu.Unlock()
				outcomes, _ := run(t, program, next.Add(seedsAtATime)-seedsAtATime, seedsAtATime)
				mu.Lock()
				for _, o := range outcomes {
					add(total, o.Counts)
				}
				t.Logf("%d seeds, %d acquisitions", total["seeds"], total["acquisitions"])
			}
		})
	}
	cores.Wait()
	report(t, total)
}

// wantReplay prints the events, as a person's replay does. Those system calls must not change the seed's course.
func wantReplay(t *testing.T, program string, first outcome) {
	again, printed := run(t, program, first.Seed, 1, "-events")
	if len(again) != 1 || again[0].Fingerprint != first.Fingerprint {
		t.Errorf("seed %d does not replay", first.Seed)
	}
	if _, reprinted := run(t, program, first.Seed, 1, "-events"); reprinted != printed {
		t.Errorf("seed %d does not print the same twice", first.Seed)
	}
}

func setting(t *testing.T, variable string, fallback uint64) uint64 {
	if os.Getenv(variable) == "" {
		return fallback
	}
	value, err := strconv.ParseUint(os.Getenv(variable), 10, 64)
	must(t, err)
	return value
}

func add(total, counts map[string]int) {
	for what, n := range counts {
		total[what] += n
	}
}

// run returns the outcomes of the seeds up to the first that fails, and what else they printed.
func run(t *testing.T, program string, from, count uint64, flags ...string) (outcomes []outcome, printed string) {
	cmd := exec.Command(program, append(flags, fmt.Sprint("-from=", from), fmt.Sprint("-count=", count))...)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	output, err := cmd.CombinedOutput()
	var said []string
	for lines := bufio.NewScanner(strings.NewReader(string(output))); lines.Scan(); {
		var o outcome
		if json.Unmarshal(lines.Bytes(), &o) == nil {
			outcomes = append(outcomes, o)
		} else {
			said = append(said, lines.Text())
		}
	}
	printed = strings.Join(said, "\n")
	if err != nil {
		t.Errorf("%s\nto replay it: make simulate DIBS_SIMULATE_SEED=%d", printed, from+uint64(len(outcomes)))
	}
	return outcomes, printed
}

func report(t *testing.T, total map[string]int) {
	var table strings.Builder
	for _, what := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(&table, "%12d  %s\n", total[what], what)
	}
	t.Log("\n" + table.String())
	for _, what := range slices.Concat(stateNames, faultNames, waysToForget) {
		if total["state "+what]+total["fault "+what] == 0 && !t.Failed() {
			t.Errorf("no seed has reached %s", what)
		}
	}
}

var (
	stateNames = []string{"Asking", "Queued", "Held", "Lost", "Leaving", "Gone"}
	kindNames  = [life.Missing + 1]string{
		"Look", "Tick", "Sending", "Abandoned", "Passed", "Detached", "Released", "Woken", "HandedOff",
		"Granted", "Busy", "Recovering", "Removed", "Failed", "Refused", "CutShort", "Renewed", "RenewalFailed", "Missing",
	}
)

// steps counts those of all claims, by the state before, the event and the state after.
type steps [life.Gone + 1][life.Missing + 1][life.Gone + 1]int

func (s *steps) addTo(counts map[string]int) {
	for before := range s {
		for kind := range s[before] {
			for after, n := range s[before][kind] {
				if n > 0 {
					counts[fmt.Sprintf("step %s, %s: %s", stateNames[before], kindNames[kind], stateNames[after])] += n
					counts["state "+stateNames[after]] += n
				}
			}
		}
	}
}

func simulate(t *testing.T) {
	debug.SetGCPercent(-1)
	for seed := *from; seed < *from+*count; seed++ {
		var taken steps
		o := outcome{Seed: seed, Counts: map[string]int{"seeds": 1}}
		life.Trace = func(before life.State, kind life.Kind, after life.State) {
			taken[before][kind][after]++
			o.Fingerprint = (o.Fingerprint^uint64(before)<<8^uint64(kind))*1099511628211 + 1
		}
		if !t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed)
			synctest.Test(t, func(t *testing.T) {
				seedRuntime(seed)
				newWorld(t, o.Counts).run((*host).startCallers)
				if oneIn(2) && !t.Failed() {
					runGroup(newWorld(t, o.Counts))
				}
			})
		}) {
			return
		}
		taken.addTo(o.Counts)
		must(t, json.NewEncoder(os.Stdout).Encode(o))
		runtime.GC()
	}
}
