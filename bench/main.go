// Command bench measures dibs beside other locks, on servers that it starts
// itself. docs/benchmarks.md describes the method.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/dibs/dibs/internal/testkit/rig"
)

var (
	suiteFilter, caseFilter, storeFilter, contenderFilter filter

	duration   = flag.Duration("time", 500*time.Millisecond, "length of one run")
	rounds     = flag.Int("rounds", 3, "runs of each contender, in alternation; the median counts")
	count      = flag.Int("count", 0, "number of names or leases, in place of a case's own")
	outage     = flag.Duration("outage", 10*time.Second, "length of the silence in the outage case")
	beside     = flag.String("beside", "", "measure dibs beside this `commit` of it, and not beside other locks")
	chartFile  = flag.String("chart", "", "draw the rates of the far suite into this SVG file")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

func countOr(usual int) int { return cmp.Or(*count, usual) }

// filter is a regexp for a whole name. Unless it is set, it matches all.
type filter struct{ whole *regexp.Regexp }

func (f *filter) set(pattern string) (err error) {
	f.whole, err = regexp.Compile("^(?:" + pattern + ")$")
	return err
}

func (f *filter) matches(name string) bool { return f.whole == nil || f.whole.MatchString(name) }

func main() {
	flag.Func("suite", "the suites to run, as a `regexp` for the whole name", suiteFilter.set)
	flag.Func("case", "the cases to run, as a `regexp` such as solo|fleet", caseFilter.set)
	flag.Func("store", "the stores to run on, as a `regexp`: "+strings.Join(slices.Sorted(maps.Keys(starters)), ", "), storeFilter.set)
	flag.Func("only", "the contenders to run, as a `regexp` such as dibs|redsync", contenderFilter.set)
	flag.Usage = usage
	flag.Parse()
	redis.SetLogger(&logging.VoidLogger{})
	if err := within(run); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func usage() {
	flag.PrintDefaults()
	fmt.Fprintf(os.Stderr, "\n  %-10s%s\n", "SUITE", "CASE")
	for _, c := range cases {
		fmt.Fprintf(os.Stderr, "  %-10s%-15s%s\n", c.suite, c.name, c.about)
	}
}

func run(t rig.T) {
	if *duration <= 0 || *rounds < 1 || *count < 0 || flag.NArg() > 0 {
		t.Fatalf("it takes only flags, and -time, -rounds and -count must be positive")
	}
	if order := os.Getenv(trialVariable); order != "" {
		runTrial(t, order)
		return
	}
	if *beside != "" {
		compareWith(t, *beside)
		return
	}
	if *cpuProfile != "" {
		file, err := os.Create(*cpuProfile)
		check(t, err)
		check(t, pprof.StartCPUProfile(file))
		t.Cleanup(pprof.StopCPUProfile)
	}
	ran := false
	for _, c := range cases {
		for _, kind := range c.stores {
			if c.chosenOn(kind) {
				ran = true
				check(t, within(func(t rig.T) { c.runOn(t, kind) }))
			}
		}
	}
	if !ran {
		t.Fatalf("no case matches: write -store redis -case solo, say, or see -help")
	}
	if *chartFile != "" {
		check(t, os.WriteFile(*chartFile, chart(contestResults), 0o644))
	}
}

func (c benchCase) chosenOn(kind string) bool {
	return slices.Contains(c.stores, kind) && suiteFilter.matches(c.suite) && caseFilter.matches(c.name) && storeFilter.matches(kind)
}

func (c benchCase) runOn(t rig.T, kind string) {
	s := starters[kind](t)
	s.title = kind + ", " + c.name
	fmt.Printf("\n%s\n", s.title)
	c.measure(t, s)
}

func check(t rig.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// scope is the rig's T outside a test.
type scope struct{ cleanups []func() }

type fatal struct{ error }

func (s *scope) Helper()                           {}
func (s *scope) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }
func (s *scope) Fatalf(format string, args ...any) { panic(fatal{fmt.Errorf(format, args...)}) }
func (s *scope) Skipf(format string, args ...any)  { s.Fatalf(format, args...) }

// within runs body and then its clean-ups.
func within(body func(rig.T)) (err error) {
	s := &scope{}
	defer func() {
		recovered := recover()
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
		if failure, ok := recovered.(fatal); ok {
			err = failure.error
		} else if recovered != nil {
			panic(recovered)
		}
	}()
	body(s)
	return nil
}

var background = context.Background()
