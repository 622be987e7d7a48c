// Package supervise runs a command for as long as a lease lasts, and no longer.
//
// On Unix these processes exist:
//
//   - The supervisor is the dibs process that the user started. It is the command's parent,
//     and represents it to the shell: it passes signals on, lends it the terminal, and stops
//     when the command stops.
//   - The renewer is a second dibs process, which the supervisor starts with the same arguments.
//     It takes, renews and releases the lock, and decides when the command must end. It is
//     outside the shell's job, so that Ctrl-Z does not stop the renewals.
//   - The command runs in a process group apart from both, so that it can be ended together
//     with its descendants.
//   - The monitor is an idle /bin/sh in the command's group, and exists only on a terminal.
//     It shows the supervisor which signals the terminal sends to that group.
//
// The supervisor and the renewer talk over a pair of pipes (link_unix.go). Each kills the
// command and its descendants if the other dies or freezes.
//
// On Windows one process does all of this, and the command runs in a job object that dies with it.
//
// docs/supervision.md says what users can rely on.
package supervise

import (
	"context"
	"errors"
	"time"
)

// StatusLost is the exit status for a lock that was lost.
const StatusLost = 76

// ErrSupervisorFrozen means that the lock was granted while the supervisor was frozen, so nothing ran. The
// caller releases the lock, and tries again after Runner.AwaitSupervisor.
var ErrSupervisorFrozen = errors.New("dibs was frozen when its turn came")

// Lease is the part of a *dibs.Lease that this package needs.
type Lease interface {
	ValidUntil() time.Time
	Context() context.Context
	Extend(context.Context) error
}

// LockFunc takes the lock, calls the runner under it, and returns the program's exit
// status. ctx ends when the user gives up waiting.
type LockFunc func(ctx context.Context, runner *Runner) int

// Secrets is what the supervisor has read for the renewer, which has neither the terminal nor stdin.
type Secrets struct {
	Credentials string // for the store
	Ticket      string
}

// RunOptions says under which lease and limits the command runs.
type RunOptions struct {
	Lease Lease
	Env   map[string]string // set for the command

	Grace      time.Duration // from TERM to KILL, or DefaultGrace
	MaxHoldEnd time.Time     // when the command must be gone however long the lease lasts; zero for never
}

// DefaultGrace means a third of the lease that the store granted, which may be less than the TTL.
const DefaultGrace time.Duration = -1

// Outcome is how a command ended.
type Outcome struct {
	Status int   // as a shell gives it
	Lost   error // why the command was ended, if it was for want of the lock
}
