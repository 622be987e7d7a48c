package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dibs/dibs"
)

// lockJSON and claimJSON are what --json prints. Scripts rely on the names.
type lockJSON struct {
	Name    string      `json:"name"`
	Holders []claimJSON `json:"holders"`
	Waiters []claimJSON `json:"waiters"`

	Priorities []candidateJSON `json:"priorities,omitempty"`
}

type candidateJSON struct {
	Priority int    `json:"priority"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Label    string `json:"label"`
	AgeMS    int64  `json:"age_ms"`
}

// candidate is a caller that waits with a priority.
type candidate struct {
	dibs.Claim
	priority int
}

type claimJSON struct {
	ID          string    `json:"id"`
	Mode        dibs.Mode `json:"mode"`
	Limit       int       `json:"limit"`
	Token       int64     `json:"token,string"`
	Host        string    `json:"host"`
	PID         int       `json:"pid"`
	Label       string    `json:"label"`
	AgeMS       int64     `json:"age_ms"`
	RemainingMS int64     `json:"remaining_ms"`
	Foreign     bool      `json:"foreign"`
}

func lockAsJSON(status dibs.Status) string { return jsonLine(newLockJSON(status)) }

func newLockJSON(status dibs.Status) lockJSON {
	return lockJSON{Name: status.Name, Holders: claimsAsJSON(status.Holders), Waiters: claimsAsJSON(status.Waiters)}
}

func claimsAsJSON(claims []dibs.Claim) []claimJSON {
	out := make([]claimJSON, len(claims))
	for i, c := range claims {
		out[i] = claimJSON{
			ID: c.ID, Mode: c.Mode, Limit: c.Limit, Token: c.Token, Host: c.Host, PID: c.PID, Label: c.Label,
			AgeMS: c.Age.Milliseconds(), RemainingMS: c.Remaining.Milliseconds(), Foreign: c.Foreign,
		}
	}
	return out
}

// formatOwner returns the host, pid and label of a holder or a waiter.
func formatOwner(c dibs.Claim) string {
	switch {
	case c.Foreign && c.Label == "":
		return "(foreign)"
	case c.Foreign:
		return safeText(c.Label) + " (foreign)"
	case c.Label == "":
		return fmt.Sprintf("%s:%d", safeText(c.Host), c.PID)
	}
	return fmt.Sprintf("%s:%d (%s)", safeText(c.Host), c.PID, safeText(c.Label))
}

// claimCells are the columns MODE, HOLDER, AGE, LEFT and TOKEN.
func claimCells(c dibs.Claim) string {
	token := "-"
	if c.Token != 0 {
		token = strconv.FormatInt(c.Token, 10)
	}
	return strings.Join([]string{modeCell(c), formatOwner(c), formatDuration(c.Age), formatDuration(c.Remaining), token}, "\t")
}

func modeCell(c dibs.Claim) string {
	mode := cmp.Or(safeText(string(c.Mode)), "-")
	if c.Limit > 0 {
		mode += "/" + strconv.Itoa(c.Limit)
	}
	return mode
}

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// printClaims prints the holders, and the waiters in order.
func printClaims(out io.Writer, holders, waiters []dibs.Claim) error {
	table := newTable(out)
	fmt.Fprintln(table, "STATE\tMODE\tWHO\tAGE\tLEFT\tTOKEN\tID")
	row := func(state string, c dibs.Claim) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", state, claimCells(c), cmp.Or(safeText(c.ID), "-"))
	}
	for _, c := range holders {
		row("holding", c)
	}
	for i, c := range waiters {
		row(fmt.Sprintf("waiting #%d", i+1), c)
	}
	return table.Flush()
}

// printCandidates prints those who wait with a priority, if there are any.
func printCandidates(out io.Writer, all []candidate) error {
	if len(all) == 0 {
		return nil
	}
	table := newTable(out)
	fmt.Fprintln(table, "\nPRIORITY\tWAITING\tAGE")
	for _, c := range all {
		fmt.Fprintf(table, "%d\t%s\t%s\n", c.priority, formatOwner(c.Claim), formatDuration(c.Age))
	}
	return table.Flush()
}
