package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// The errors that package dibs documents.
var (
	ErrBusy     = errors.New("dibs: lock is busy")
	ErrLost     = errors.New("dibs: lock was lost")
	ErrClosed   = errors.New("dibs: client is closed")
	ErrDeadlock = errors.New("dibs: deadlock")
)

// errSilentUntilDeadline is made once, since an overloaded client returns little else.
var errSilentUntilDeadline = fmt.Errorf("%w: %w", line.ErrSilent, context.DeadlineExceeded)

// timeoutError joins what was in a caller's way to why it stopped waiting.
func timeoutError(obstacle, why error) error {
	if obstacle == line.ErrSilent && why == context.DeadlineExceeded { //nolint:errorlint // only these very values
		return errSilentUntilDeadline
	}
	return fmt.Errorf("%w: %w", obstacle, why)
}

// ContextError matches both the error and the cause of a context that ended.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

func timedOut(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

// cancellation returns a reason to hand a grant back. A deadline that passed along
// with the grant is none: neither a holder nor the store could be blamed.
func cancellation(ctx context.Context) error {
	if ctx.Err() == nil || timedOut(ctx) {
		return nil
	}
	return ContextError(ctx)
}

const goneAtStore = "was broken, deleted or expired at the store"

// loss is an ErrLost. Its text is made on demand, so that many leases can end quickly.
type loss struct{ name, why string }

func lostError(name, why string) error { return &loss{name, why} }

func (l *loss) orNil() error {
	if l == nil {
		return nil
	}
	return l
}

func (l *loss) Error() string { return fmt.Sprintf("%v: %s %s", ErrLost, Quoted(l.name), l.why) }

func (l *loss) Unwrap() error { return ErrLost }

// Quoted is how a message shows a lock's name, or the key behind it.
func Quoted(name string) string {
	if key, once := driver.SplitOnce(name); once {
		return fmt.Sprintf("key %q", key)
	}
	return fmt.Sprintf("%q", name)
}
