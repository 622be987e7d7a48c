package dibs

import (
	"fmt"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet"
)

// Match these with [errors.Is]. A feature that a backend lacks, and stored data
// from a later release, give [errors.ErrUnsupported].
var (
	// ErrBusy means that someone else has the lock. A wait that timed out also
	// matches [context.DeadlineExceeded]. An outage is never reported as busy.
	// It always comes as a [*BusyError].
	ErrBusy = core.ErrBusy

	// ErrLost means that a lease ended before it was released. Work done under it
	// may have committed, and may have overlapped the next holder's.
	ErrLost = core.ErrLost

	// ErrUnavailable means that the store did not answer, or answered with an error.
	ErrUnavailable = driver.ErrUnavailable

	// ErrInvalid means that a name, option or URL is unusable.
	ErrInvalid = driver.ErrInvalid

	// ErrClosed means that the client was closed.
	ErrClosed = core.ErrClosed

	// ErrDeadlock means that the caller would wait for a lease that it holds itself.
	ErrDeadlock = core.ErrDeadlock

	// ErrPreempted is the [context.Cause] with which [Client.Lead] ends its work for a candidate
	// of higher priority, and [Client.Spread] for another member. The lock is still held.
	ErrPreempted = fleet.ErrPreempted
)

// BusyError is what [errors.As] finds in every [ErrBusy].
type BusyError struct {
	Name string // of the lock, or the key of [Client.Once]

	// Holder is one of those in the way, or nil where that was not free to learn.
	// Its ID is what [Client.Break] needs; [Client.Inspect] may know more of it.
	Holder *Claim

	once bool
}

func busyError(name string, holder *driver.Entry) error {
	err := &BusyError{Holder: exportHolder(holder)}
	err.Name, err.once = driver.SplitOnce(name)
	return err
}

// Error names the lock and its holder.
func (e *BusyError) Error() string {
	text := fmt.Sprintf("%v: %q", ErrBusy, e.Name)
	if e.once {
		text = fmt.Sprintf("%v: key %q", ErrBusy, e.Name)
	}
	switch h := e.Holder; {
	case h == nil:
		return text
	case h.Foreign && h.Label == "":
		return text + " is held by another program"
	case h.Foreign:
		return fmt.Sprintf("%s is held by another program (%q)", text, h.Label)
	case h.Host == "" && h.PID == 0: // the store did not tell
		return text
	case h.Label == "":
		return fmt.Sprintf("%s is held by pid %d on %q", text, h.PID, h.Host)
	default:
		return fmt.Sprintf("%s is held by pid %d on %q (%q)", text, h.PID, h.Host, h.Label)
	}
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }
