package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
)

// contestResult is the outcome of a contest.
type contestResult struct {
	title   string
	results []result
}

// contestResults collects the outcomes for the chart, which are those with the store 1 ms away.
var contestResults []contestResult

func newTable(heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, heading)
	return table
}

// report prints a contest's results, and the first one's rate as a multiple of each other's.
func report(title string, results []result) {
	if near, isFar := strings.CutSuffix(title, "-far"); isFar {
		contestResults = append(contestResults, contestResult{near, results})
	}
	first := results[0]
	table := newTable("\tpairs/s\t" + first.name + " to it\tp99 wait\tworst wait\tserver CPU/pair\tfailed\tlost updates\t")
	for i, r := range results {
		ratio := ""
		if i > 0 {
			ratio = fmt.Sprintf("%.2fx", first.rate/r.rate)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%s\t%s\t%s\t%s\t%d\t%d\t\n", r.name, r.rate, ratio, short(r.p99), short(r.worst), short(r.cpu), r.failures, r.lost)
	}
	_ = table.Flush()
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
