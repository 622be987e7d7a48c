package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// The exit statuses, after sysexits.h.
const (
	statusFailed      = 1
	statusUsage       = 64
	statusUnavailable = 69
	statusBusy        = 75
)

// exitStatus ends the program without a message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// failure is an error with an exit status of its own.
type failure struct {
	error
	status int
}

func failf(format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), statusFailed}
}

// usagef is an error like those of cobra, which are the ones that match nothing else.
func usagef(format string, args ...any) error { return fmt.Errorf(format, args...) }

// invalidf is bad input that the help would not cure.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", dibs.ErrInvalid, fmt.Errorf(format, args...))
}

// report prints err as one line, and returns the exit status for it.
func report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	status, text := statusUsage, errorText(err)
	var silent exitStatus
	var failed failure
	var startErr *supervise.StartError
	var output *fs.PathError
	switch {
	case errors.As(err, &failed):
		status = failed.status
	case errors.As(err, &silent):
		return int(silent)
	case errors.As(err, &startErr):
		status, text = startErr.Status(), withoutURLs(text)
	case errors.Is(err, dibs.ErrInvalid), errors.Is(err, errors.ErrUnsupported), errors.Is(err, dibs.ErrDeadlock):
	case errors.Is(err, dibs.ErrLost):
		status = supervise.StatusLost
	case errors.Is(err, dibs.ErrUnavailable):
		status = statusUnavailable
	case errors.As(err, &output):
		status = statusFailed
	default:
		text = usageText(cmd, text)
	}
	cmd.PrintErrln("dibs: " + shortenMessage(text))
	return status
}

func usageText(cmd *cobra.Command, text string) string {
	return fmt.Sprintf("%s (see %s --help)", withoutURLs(text), cmd.CommandPath())
}

// shortenMessage keeps a message readable that repeats a huge argument.
func shortenMessage(text string) string {
	const valueWidth, messageWidth = 60, 2000
	// A word or a quoted value that is longer than any name. It is too slow to compile at every start.
	overlong := regexp.MustCompile(`"(\\.|[^"\\]){600,}"|\S{600,}`)
	return elideMiddle(overlong.ReplaceAllStringFunc(text, func(value string) string { return elideMiddle(value, valueWidth) }), messageWidth)
}

// urlBody runs from a scheme to the quote that closes an argument, or else to the end.
var urlBody = regexp.MustCompile(`://(\\.|[^"])*`)

// withoutURLs is for a message that repeats an argument, which may be a store's
// URL in the wrong place, password and all.
func withoutURLs(text string) string { return urlBody.ReplaceAllString(text, "://...") }

// errorText words an error for a terminal.
func errorText(err error) string {
	text := strings.TrimSuffix(err.Error(), ": "+context.DeadlineExceeded.Error())
	text = strings.Replace(strings.TrimPrefix(text, "dibs: "), ": dibs: ", ": ", 1)
	return oneLine(text)
}
