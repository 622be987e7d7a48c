package cli

import (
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
	quietWait = 300 * time.Millisecond // a shorter wait is not worth a line
	refresh   = time.Second
)

// showWaiting keeps one line on the terminal up to date, and erases it on stop.
func showWaiting(ctx context.Context, client *dibs.Client, self *supervise.Runner, name, lockName string) (stop func()) {
	if !controllable(os.Stderr) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	start := time.Now()
	host, _ := os.Hostname()
	var drawing sync.WaitGroup
	drawing.Go(func() {
		drawn := false
		for pause := quietWait; sleep(ctx, pause); pause = refresh {
			if !self.Foreground() {
				continue
			}
			status, err := client.Inspect(ctx, lockName)
			detail := describeQueue(status, host, self.PID())
			if err != nil {
				detail = describe(err)
			}
			if ctx.Err() == nil {
				line := fmt.Sprintf("dibs: waiting %v for %s: %s", time.Since(start).Round(time.Second), shown(name), detail)
				fmt.Fprint(os.Stderr, eraseLine+wrapOff+line+wrapOn)
				drawn = true
			}
		}
		if drawn && self.Foreground() {
			fmt.Fprint(os.Stderr, eraseLine)
		}
	})
	return func() {
		cancel()
		drawing.Wait()
	}
}

// tellOfRecovery explains a wait that even -n makes. It says so once, and never in
// between the command's own output.
func tellOfRecovery(stderr io.Writer) dibs.Observer {
	var done atomic.Bool
	return func(_ context.Context, event dibs.Event) {
		switch {
		case event.Kind == dibs.EventAcquired:
			done.Store(true)
		case event.Kind == dibs.EventRecovery && done.CompareAndSwap(false, true):
			fmt.Fprintln(stderr, "dibs: waiting:", describe(event.Err))
		}
	}
}

// Without wrapping, the terminal itself cuts a line to its width.
const (
	eraseLine   = "\r\x1b[K"
	eraseScreen = "\x1b[H\x1b[J"
	wrapOff     = "\x1b[?7l"
	wrapOn      = "\x1b[?7h"
)

// controllable reports whether file is a terminal that takes those codes.
func controllable(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(file)
}

func describeQueue(status dibs.Status, host string, pid int) string {
	var parts []string
	if i := slices.IndexFunc(status.Waiters, func(c dibs.Claim) bool { return c.Host == host && c.PID == pid }); i >= 0 {
		parts = append(parts, fmt.Sprintf("%d of %d in line", i+1, len(status.Waiters)))
	}
	switch holders := status.Holders; len(holders) {
	case 0:
		parts = append(parts, "between holders")
	case 1:
		parts = append(parts, "held by "+who(holders[0]))
	default:
		parts = append(parts, fmt.Sprintf("held by %s and %d more", who(holders[0]), len(holders)-1))
	}
	return strings.Join(parts, ", ")
}

// sleep reports whether ctx lasted through the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
