//go:build unix

package supervise

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Main runs command under the lock that withLock takes, and returns the exit status. It starts the renewer,
// which must call Main too: withLock runs only there. The secrets reach it through a pipe, which other
// processes cannot read. Main returns only errors that withLock has not reported.
func Main(command Command, secrets Secrets, withLock LockFunc) (int, error) {
	supervisor, err := strconv.Atoi(os.Getenv(renewerVariable))
	if err != nil {
		return runSupervisor(command, secrets)
	}
	// The supervisor decides what a signal means, even one sent to every process of a service.
	signal.Ignore(relayedSignals...)
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	runner := &Runner{PID: supervisor, program: command.Args[0], link: newLink(os.Stdin, os.Stdout, cancel)}
	hello := <-runner.link.received
	runner.Secrets = Secrets{hello.Secret, hello.Ticket}
	return withLock(ctx, runner), nil
}

// IsSupervisor reports whether this process is the supervisor, and so leaves the lock to the renewer.
func IsSupervisor() bool { return !IsRenewer() }

// IsRenewer reports whether this process is the renewer.
func IsRenewer() bool {
	_, err := strconv.Atoi(os.Getenv(renewerVariable))
	return err == nil
}

// MainWithoutCommand is Main for a call that runs no command, and so needs no second process.
func MainWithoutCommand(withLock LockFunc) int {
	signals := make(chan os.Signal, 1)
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		if !ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan int)
	go func() { done <- withLock(ctx, &Runner{PID: os.Getpid()}) }()
	select {
	case status := <-done:
		return status
	case sig := <-signals:
		cancel()
		if status := <-done; status == 0 { // the signal came after the work had succeeded
			return 0
		}
		if sig == syscall.SIGINT {
			dieOfInterrupt()
		}
		return 128 + int(sig.(syscall.Signal))
	}
}

// Shell returns the arguments that run text in the user's shell, as flock -c does.
func Shell(text string) []string { return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", text} }

// Runner runs the command once the lock is held.
type Runner struct {
	PID     int     // the supervisor's, which is the process that the user knows as dibs
	Secrets Secrets // what the supervisor gave to Main

	program string
	link    link
}

// Foreground reports whether stderr is a terminal and the user's job is in its foreground.
func (r *Runner) Foreground() bool {
	job, err := unix.Getpgid(r.PID)
	return err == nil && foregroundOf(unix.Stderr) == job
}

// shield keeps signals that are meant for the caller from ending or stopping this process. KILL and STOP cannot be ignored, so it
// also leaves the caller's process group, unless it has to read from the terminal.
func (r *Runner) shield() {
	signal.Ignore(relayedSignals...)
	if !term.IsTerminal(syscall.Stdin) {
		_ = syscall.Setpgid(0, 0)
	}
}

// AwaitSupervisor returns once a frozen supervisor runs again or has died.
func (r *Runner) AwaitSupervisor() { <-r.link.received }

// Run runs the command to its end. An error means that it did not start.
func (r *Runner) Run(opts RunOptions) (Outcome, error) {
	r.link.send(message{Kind: msgGranted, Env: opts.Env})
	select {
	case request, ok := <-r.link.received:
		if !ok || request.Kind != msgMayStart {
			return Outcome{}, context.Canceled
		}
		defer r.link.send(message{Kind: msgFinished})
		joined, err := leaveGroup()
		if err != nil {
			return Outcome{}, startError(r.program, err)
		}
		rn := &renewer{link: r.link, tree: newTree(r.PID, os.Getpid()), joined: sync.OnceFunc(joined), confirmed: make(chan message, 1)}
		defer rn.joined()
		rn.watchdog = watchdog{RunOptions: opts, group: &rn.tree}
		return rn.watch(request), nil
	case <-opts.Lease.Context().Done():
	case <-time.After(time.Until(opts.Lease.ValidUntil())):
	}
	return Outcome{}, ErrSupervisorFrozen
}
