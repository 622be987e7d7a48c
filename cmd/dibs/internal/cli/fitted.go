package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/dibs/dibs"
)

const (
	usualWidth = 80
	columnGap  = 2
	minHolder  = 20 // the holder's column is not narrowed below this width
	ellipsis   = ".."
)

// These columns are narrowed when the table is too wide for the terminal.
const (
	nameColumn   = 0
	holderColumn = 2
)

type fittedRow [6]string

// printFitted prints the table for a terminal: the name comes first, and long text is shortened to fit.
func printFitted(out io.Writer, page []dibs.Status, header bool) error {
	_, err := io.WriteString(out, fit(fittedRows(page, header), max(widthOf(os.Stdout), usualWidth)))
	return err
}

func widthOf(terminal *os.File) int {
	width, _, _ := term.GetSize(int(terminal.Fd()))
	return cmp.Or(width, usualWidth)
}

func fittedRows(page []dibs.Status, header bool) (rows []fittedRow) {
	if header {
		rows = append(rows, fittedRow{"NAME", "MODE", "HOLDER", "AGE", "LEFT", "WAITERS"})
	}
	sortByName(page)
	for _, status := range page {
		name, waiters := safeText(status.Name), strconv.Itoa(len(status.Waiters))
		for _, c := range status.Holders {
			rows = append(rows, fittedRow{name, modeCell(c), formatOwner(c), formatCoarse(c.Age), formatCoarse(c.Remaining), waiters})
		}
		if len(status.Holders) == 0 {
			rows = append(rows, fittedRow{name, "-", "-", "-", "-", waiters})
		}
	}
	return rows
}

func fit(rows []fittedRow, width int) string {
	var widths [len(fittedRow{})]int
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(cell))
		}
	}
	over := columnGap*(len(widths)-1) - width
	for _, w := range widths {
		over += w
	}
	fromHolder := max(min(over, widths[holderColumn]-minHolder), 0)
	widths[holderColumn] -= fromHolder
	widths[nameColumn] = max(widths[nameColumn]-max(over-fromHolder, 0), len("NAME"))

	var table strings.Builder
	for _, row := range rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			table.WriteString(runewidth.FillRight(elideMiddle(cell, widths[i]), widths[i]+columnGap))
		}
		table.WriteString(row[last] + "\n")
	}
	return table.String()
}

// elideMiddle fits text to width by cutting out its middle, since names tend to differ at their ends.
func elideMiddle(text string, width int) string {
	if runewidth.StringWidth(text) <= width {
		return text
	}
	tail := runewidth.TruncatePrefix(text, (width-len(ellipsis))/2, "")
	return runewidth.Truncate(text, width-runewidth.StringWidth(tail), ellipsis) + tail
}

// formatCoarse is formatDuration with at most two units.
func formatCoarse(d time.Duration) string {
	const day = 24 * time.Hour
	switch d := d.Round(time.Second); {
	case d >= day:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return formatDuration(d)
}
