// Package supervise runs a command for as long as a lease lasts, and no longer.
//
// On Unix that takes two processes. The supervisor is the one that the user started.
// It is the command's parent, gives it a process group, and stands in for it
// towards the shell: it passes signals to it alone, lends it the terminal, and stops
// when it stops. The renewer is a second copy of the program, outside the shell's job,
// that holds the lock, so Ctrl-Z does not stop the renewals. Each kills the
// command and its descendants if the other dies or freezes.
//
// On Windows one process does both, and a job object dies with it.
package supervise

import (
	"context"
	"errors"
	"time"
)

// StatusLost is the exit status for a lock that was lost.
const StatusLost = 76

// ErrSupervisorFrozen means that the lock came while the supervisor was frozen, so nothing
// ran. The caller releases it, and tries again after Runner.AwaitSupervisor.
var ErrSupervisorFrozen = errors.New("dibs was frozen when its turn came")

// Lease is what the supervisor needs of a *dibs.Lease.
type Lease interface {
	ValidUntil() time.Time
	Context() context.Context
	Extend(context.Context) error
}

// LockFunc takes the lock, calls the runner under it, and returns the program's exit
// status. ctx ends when the user gives up waiting.
type LockFunc func(ctx context.Context, runner *Runner) int

// RunOptions is what the command runs under.
type RunOptions struct {
	Lease Lease
	Env   map[string]string // set for the command

	Grace      time.Duration // from TERM to KILL, or DefaultGrace
	MaxHoldEnd time.Time     // when the command must be gone however long the lease lasts; zero for never
}

// DefaultGrace stands for a third of the lease, however long the store made it.
const DefaultGrace time.Duration = -1

// Outcome is how a command ended.
type Outcome struct {
	Status int   // as a shell gives it
	Lost   error // why the command was ended, if it was for want of the lock
}
