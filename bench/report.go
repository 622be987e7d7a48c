package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// standing is the outcome of a contest.
type standing struct {
	contest
	suite   string
	results []result
}

func (s standing) print() {
	fmt.Printf("\n%s, %s\n", s.suite, s.name)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tpairs/s\tp99 wait\tworst wait\tserver CPU/pair\tfailed\tlost updates\t")
	for _, r := range s.results {
		fmt.Fprintf(table, "%s\t%.0f\t%s\t%s\t%s\t%d\t%d\t\n", r.name, r.rate, short(r.p99), short(r.worst), short(r.cpu), r.failures, r.lost)
	}
	_ = table.Flush()
	for _, target := range s.targets {
		s.printRatio(target)
	}
}

func (s standing) printRatio(t target) {
	ours := s.results[0]
	var rival *result
	for _, r := range s.results[1:] {
		if slices.Contains(t.rivals, r.name) && (rival == nil || r.rate > rival.rate) {
			rival = &r
		}
	}
	if rival == nil {
		return
	}
	ratio := ours.rate / rival.rate
	line := fmt.Sprintf("rate is %.2fx that of %s", ratio, rival.name)
	if t.worstWait {
		ratio = float64(rival.worst) / float64(ours.worst)
		line = fmt.Sprintf("worst wait is %.0fx shorter than that of %s", ratio, rival.name)
	}
	if t.floor > 0 {
		line += fmt.Sprintf(" (target %gx: %s)", t.floor, verdict(ratio >= t.floor))
	}
	fmt.Println("  " + line)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func short(d time.Duration) string {
	switch {
	case d == 0:
		return "-"
	case d < time.Millisecond:
		return fmt.Sprintf("%.0f µs", float64(d)/float64(time.Microsecond))
	}
	return fmt.Sprintf("%.1f ms", float64(d)/float64(time.Millisecond))
}
