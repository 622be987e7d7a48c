package dibs

import (
	"errors"
	"fmt"

	"github.com/dibs/dibs/internal/driver"
)

// Match these with [errors.Is]. A feature that a backend lacks, and stored data
// from a later release, give [errors.ErrUnsupported].
var (
	// ErrBusy means that someone else has the lock. A wait that timed out also
	// matches [context.DeadlineExceeded]. An outage is never reported as busy.
	ErrBusy = errors.New("dibs: lock is busy")

	// ErrLost means that a lease ended before it was released. Work done under it
	// may have committed, and may have overlapped the next holder's.
	ErrLost = errors.New("dibs: lock was lost")

	// ErrUnavailable means that the store did not answer, or answered with an error.
	ErrUnavailable = driver.ErrUnavailable

	// ErrInvalid means that a name, option or URL is unusable.
	ErrInvalid = driver.ErrInvalid

	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("dibs: client is closed")

	// ErrDeadlock means that the caller would wait for a lease that it holds itself.
	ErrDeadlock = errors.New("dibs: deadlock")
)

func busyError(name string, holder *driver.Owner) error {
	switch {
	case holder == nil:
		return fmt.Errorf("%w: %s", ErrBusy, quoted(name))
	case holder.Label == "":
		return fmt.Errorf("%w: %s is held by pid %d on %q", ErrBusy, quoted(name), holder.PID, holder.Host)
	}
	return fmt.Errorf("%w: %s is held by pid %d on %q (%q)", ErrBusy, quoted(name), holder.PID, holder.Host, holder.Label)
}

const goneAtStore = "was broken, deleted or expired at the store"

func lostError(name, why string) error {
	return fmt.Errorf("%w: %s %s", ErrLost, quoted(name), why)
}

func quoted(name string) string {
	if key, once := splitOnce(name); once {
		return fmt.Sprintf("key %q", key)
	}
	return fmt.Sprintf("%q", name)
}
