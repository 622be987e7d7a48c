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

// usagef returns a usage error. It is a plain error, because cobra's are too, and report takes any error that
// it does not know for one.
func usagef(format string, args ...any) error { return fmt.Errorf(format, args...) }

// invalidf returns an error for bad input. Unlike a usage error, it does not point to --help.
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

// shortenMessage keeps a message readable even if it repeats a huge argument.
func shortenMessage(text string) string {
	const valueWidth, messageWidth = 60, 2000
	// overlong matches a word or a quoted value that is longer than any name. It is compiled here because that
	// is too slow for every start.
	overlong := regexp.MustCompile(`"(\\.|[^"\\]){600,}"|\S{600,}`)
	return elideMiddle(overlong.ReplaceAllStringFunc(text, func(value string) string { return elideMiddle(value, valueWidth) }), messageWidth)
}

// urlBody matches from a URL's "://" to the quote that closes an argument, or else to the end.
var urlBody = regexp.MustCompile(`://(\\.|[^"])*`)

// withoutURLs masks URLs in a message that repeats an argument, since a store's URL in the wrong place may
// have a password.
func withoutURLs(text string) string { return urlBody.ReplaceAllString(text, "://...") }

// errorText returns the error's text as one line that is safe on a terminal, without repeated prefixes.
func errorText(err error) string {
	text := strings.TrimSuffix(err.Error(), ": "+context.DeadlineExceeded.Error())
	text = strings.Replace(strings.TrimPrefix(text, "dibs: "), ": dibs: ", ": ", 1)
	text = strings.Replace(text, "; dibs: ", "; ", 1)
	return oneLine(text)
}
