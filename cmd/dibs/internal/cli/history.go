package cli

import (
	"fmt"
	"io"
	"strconv"
	"time"
)

// runJSON is a run of a scheduled key. What is not known is null.
type runJSON struct {
	Tick       time.Time `json:"tick"`
	Host       string    `json:"host"`
	PID        int       `json:"pid"`
	Start      time.Time `json:"start"`
	DurationMS *int64    `json:"duration_ms"`
	ExitStatus *int      `json:"exit_status"`
	Reason     string    `json:"reason,omitempty"`
}

func newRunJSON(r *pastRun) *runJSON {
	if r == nil || r.Exit == nil {
		return nil
	}
	out := &runJSON{Tick: r.Tick, Host: r.Host, PID: r.PID, Start: r.Start, Reason: r.Exit.Reason}
	if r.Duration > 0 {
		out.DurationMS = new(r.Duration.Milliseconds())
	}
	if r.Exit.Status != unknownStatus {
		out.ExitStatus = &r.Exit.Status
	}
	return out
}

// formatTime formats t in the local zone.
func formatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func printHistory(out io.Writer, h history) {
	if h.Success == nil && h.Failure == nil {
		return
	}
	table := newTable(out)
	fmt.Fprintln(table, "LAST\tWHERE\tSTART\tTOOK\tEXIT STATUS")
	row := func(kind string, r *pastRun) {
		if r == nil || r.Exit == nil {
			return
		}
		status := "-"
		if r.Exit.Status != unknownStatus {
			status = strconv.Itoa(r.Exit.Status)
		}
		if r.Exit.Reason != "" {
			status += " (" + safeText(r.Exit.Reason) + ")"
		}
		fmt.Fprintf(table, "%s\t%s:%d\t%s\t%s\t%s\n", kind, safeText(r.Host), r.PID, formatTime(r.Start), formatDuration(r.Duration), status)
	}
	row("success", h.Success)
	row("failure", h.Failure)
	_ = table.Flush() // out is a strings.Builder, which cannot fail
}
