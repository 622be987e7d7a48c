package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

const (
	firstReportDelay  = 300 * time.Millisecond // a shorter wait is not worth a line
	refreshInterval   = time.Second
	minReportInterval = 5 * time.Second
	maxReportInterval = time.Minute
)

// showWaiting reports on a wait until stop is called. On a terminal it keeps one line up to date, and erases
// it at the end. Elsewhere it prints only under --verbose, at growing intervals. key is that of once, or empty.
func (f *acquireFlags) showWaiting(ctx context.Context, client *connection, runner *supervise.Runner, key string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	start := time.Now()
	statusLine := func() (line string, stillWaiting bool) {
		name, status, err := f.awaited(ctx, client, runner.PID)
		detail := describeQueue(status, runner.PID)
		if err != nil {
			detail = errorText(err)
		}
		return fmt.Sprintf("dibs: waiting %v for %s: %s", time.Since(start).Round(time.Second), safeText(cmp.Or(key, name)), detail), ctx.Err() == nil
	}
	var printer sync.WaitGroup
	switch {
	case supportsEscapes(os.Stderr):
		printer.Go(func() { redraw(ctx, runner, statusLine) })
	case f.verbose:
		printer.Go(func() {
			for pause := firstReportDelay; sleep(ctx, pause); pause = min(max(2*pause, minReportInterval), maxReportInterval) {
				if line, ok := statusLine(); ok {
					f.cmd.PrintErrln(line)
				}
			}
		})
	}
	return func() {
		cancel()
		printer.Wait()
	}
}

// awaited returns the lock to report on: the first name, or under --and the one that is in the way.
func (f *nameFlags) awaited(ctx context.Context, client *connection, pid int) (name string, status dibs.Status, err error) {
	for _, name = range slices.Sorted(slices.Values(f.names[:1+len(f.and)])) {
		status, err = client.Inspect(ctx, name)
		if !slices.ContainsFunc(status.Holders, func(c dibs.Claim) bool { return isOwn(c, pid) }) {
			break
		}
	}
	return name, status, err
}

// isOwn reports whether a claim is that of the process pid on this host.
func isOwn(c dibs.Claim, pid int) bool {
	return c.PID == pid && c.Host == hostname()
}

var hostname = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return host
})

func redraw(ctx context.Context, runner *supervise.Runner, statusLine func() (string, bool)) {
	drawn := false
	for pause := firstReportDelay; sleep(ctx, pause); pause = refreshInterval {
		if !runner.Foreground() {
			continue
		}
		if line, ok := statusLine(); ok {
			fmt.Fprint(os.Stderr, eraseLine+wrapOff+elideMiddle(line, widthOf(os.Stderr))+wrapOn)
			drawn = true
		}
	}
	if drawn && runner.Foreground() {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}

// recoveryNotice returns an observer that says when the store is in a recovery, since even -n waits for that.
// It prints once, and never after the lock is taken, when the command's own output begins.
func recoveryNotice(stderr io.Writer) dibs.Observer {
	var done atomic.Bool
	return func(_ context.Context, event dibs.Event) {
		switch {
		case event.Kind == dibs.EventAcquired:
			done.Store(true)
		case event.Kind == dibs.EventRecovery && done.CompareAndSwap(false, true):
			fmt.Fprintln(stderr, "dibs: waiting:", errorText(event.Err))
		}
	}
}

// These are terminal escape codes. Wrapping is turned off even though lines are shortened to fit, because a
// terminal may draw a character wider than runewidth counts it.
const (
	eraseLine   = "\r\x1b[K"
	eraseScreen = "\x1b[H\x1b[J"
	wrapOff     = "\x1b[?7l"
	wrapOn      = "\x1b[?7h"
)

// supportsEscapes reports whether file is a terminal that acts on escape codes.
func supportsEscapes(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(file)
}

func describeQueue(status dibs.Status, pid int) string {
	var parts []string
	if i := slices.IndexFunc(status.Waiters, func(c dibs.Claim) bool { return isOwn(c, pid) }); i >= 0 {
		parts = append(parts, fmt.Sprintf("%d of %d in line", i+1, len(status.Waiters)))
	}
	switch holders := status.Holders; len(holders) {
	case 0:
		parts = append(parts, "between holders")
	case 1:
		parts = append(parts, "held by "+formatOwner(holders[0]))
	default:
		parts = append(parts, fmt.Sprintf("held by %s and %d more", formatOwner(holders[0]), len(holders)-1))
	}
	return strings.Join(parts, ", ")
}

// sleep waits for pause, and returns false if ctx ends first.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
