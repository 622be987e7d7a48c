package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dibs/dibs"
)

// pageSize is how many locks are sorted and aligned together, and so the most that ls keeps in memory.
const pageSize = 1000

type locks = iter.Seq2[dibs.Status, error]

func newLs() *cobra.Command {
	var asJSON, watch, once bool
	cmd := &cobra.Command{
		Use:     "ls [PREFIX]",
		Aliases: []string{"list"},
		Short:   "List the locks that are held or waited for",
		Long:    "List the locks that are held or waited for, a row for each holder. PREFIX is literal text.",
		Example: `  dibs ls
  dibs ls stock: --watch
  dibs ls --once
  dibs ls --json | jq -r '.[].name'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveNoFileComp),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&watch, "watch", false, "list again each second, until interrupted")
	cmd.Flags().BoolVar(&once, "once", false, "list the keys of dibs once that are running or waited for")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefix := strings.Join(args, "")
		if err := checkPrefix(prefix); err != nil {
			return err
		}
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		client, err := openStore(ctx, cmd, readOnly)
		if err != nil {
			return err
		}
		defer client.Close()
		render := layout(printPage).printTable
		switch {
		case asJSON:
			render = printArray
		case watch && supportsEscapes(os.Stdout):
			render = printScreen
		case term.IsTerminal(int(os.Stdout.Fd())):
			render = layout(printFitted).printTable
		}
		list := func() error { return render(out, listLocks(ctx, client, prefix, once)) }
		if !watch {
			return list()
		}
		return watchList(ctx, cmd, list)
	}
	return cmd
}

// listLocks returns the locks, or else the keys of once, that begin with prefix.
func listLocks(ctx context.Context, client *connection, prefix string, keys bool) locks {
	if !keys {
		return client.List(ctx, prefix)
	}
	return func(yield func(dibs.Status, error) bool) {
		for status, err := range client.List(ctx, onceName(prefix)) {
			status.Name = strings.TrimPrefix(status.Name, onceName(""))
			internal := strings.HasPrefix(status.Name, historyPrefix) || strings.HasPrefix(status.Name, helperPrefix)
			if !internal && !yield(status, err) {
				return
			}
		}
	}
}

// watchList calls list repeatedly. It carries on through an outage, which is when someone is likely to be
// watching.
func watchList(ctx context.Context, cmd *cobra.Command, list func() error) error {
	for {
		start := time.Now()
		if err := list(); errors.Is(err, dibs.ErrUnavailable) {
			report(cmd, err)
		} else if err != nil {
			return err
		}
		// A slow listing is followed by an equally long pause, to spare the store.
		if !sleep(ctx, max(refreshInterval, time.Since(start))) {
			return nil
		}
	}
}

// printArray prints a JSON array. It leaves the array unclosed after an error, so that no script takes it for
// complete.
func printArray(out io.Writer, all locks) error {
	buffer := bufio.NewWriter(out)
	separator := "["
	for status, err := range all {
		if err == nil {
			_, err = buffer.WriteString(separator + lockAsJSON(status))
		}
		if err != nil {
			if separator != "[" {
				fmt.Fprintln(buffer)
			}
			return cmp.Or(err, buffer.Flush())
		}
		separator = ","
	}
	fmt.Fprintln(buffer, strings.TrimSuffix(separator, ",")+"]")
	return buffer.Flush()
}

// layout prints some locks as the rows of a table.
type layout func(out io.Writer, page []dibs.Status, header bool) error

func (rows layout) printTable(out io.Writer, all locks) error {
	var page []dibs.Status
	first := true
	for status, err := range all {
		if err != nil {
			return cmp.Or(err, rows(out, page, first && len(page) > 0))
		}
		page = append(page, status)
		if len(page) == pageSize {
			if err := rows(out, page, first); err != nil {
				return err
			}
			page, first = page[:0], false
		}
	}
	return rows(out, page, first)
}

func sortByName(page []dibs.Status) {
	slices.SortFunc(page, func(a, b dibs.Status) int { return strings.Compare(a.Name, b.Name) })
}

// printPage prints the table for a pipe or a file. The name comes last, where its length and wide characters
// disturb no column.
func printPage(out io.Writer, page []dibs.Status, header bool) error {
	sortByName(page)
	buffer := bufio.NewWriter(out)
	table := newTable(buffer)
	if header {
		fmt.Fprintln(table, "MODE\tHOLDER\tAGE\tLEFT\tTOKEN\tWAITERS\tNAME")
	}
	for _, status := range page {
		tail := fmt.Sprintf("%d\t%s", len(status.Waiters), safeText(status.Name))
		for _, c := range status.Holders {
			fmt.Fprintf(table, "%s\t%s\n", claimCells(c), tail)
		}
		if len(status.Holders) == 0 {
			fmt.Fprintf(table, "-\t-\t-\t-\t-\t%s\n", tail)
		}
	}
	return cmp.Or(table.Flush(), buffer.Flush())
}

// printScreen redraws the terminal with as many rows as fit.
func printScreen(out io.Writer, all locks) error {
	var page []dibs.Status
	more := ""
	for status, err := range all {
		if err != nil {
			fmt.Fprint(out, eraseScreen)
			return err
		}
		if len(page) == pageSize {
			more = "over "
			break
		}
		page = append(page, status)
	}
	var table strings.Builder
	_ = printFitted(&table, page, true)
	rows := slices.Collect(strings.Lines(table.String()))
	if _, height, _ := term.GetSize(int(os.Stdout.Fd())); height > 3 && len(rows) > height-2 {
		rows = append(rows[:height-3], "... (give a prefix to see the rest)\n")
	}
	for i, row := range rows {
		rows[i] = runewidth.Truncate(strings.TrimSuffix(row, "\n"), widthOf(os.Stdout), ellipsis) + "\n"
	}
	title := fmt.Sprintf("%s  locks: %s%d\n", time.Now().Format(time.TimeOnly), more, len(page))
	_, err := fmt.Fprint(out, eraseScreen+wrapOff+title+strings.Join(rows, "")+wrapOn)
	return err
}
