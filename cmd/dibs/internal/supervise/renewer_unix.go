//go:build unix

package supervise

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errFrozen = errors.New("dibs was frozen for longer than the lease")

// Main runs command under the lock that withLock takes, and returns the exit status. It starts the renewer,
// which must call Main too: withLock runs only there. The credentials reach it through a pipe, which other
// processes cannot read. Main returns only errors that withLock has not reported.
func Main(command Command, credentials string, withLock LockFunc) (int, error) {
	supervisor, err := strconv.Atoi(os.Getenv(renewerVariable))
	if err != nil {
		return runSupervisor(command, credentials)
	}
	// The supervisor decides what a signal means, even one sent to every process of a service.
	signal.Ignore(relayedSignals...)
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	runner := &Runner{PID: supervisor, program: command.Args[0], link: newLink(os.Stdin, os.Stdout, cancel)}
	runner.Credentials = (<-runner.link.received).Secret
	return withLock(ctx, runner), nil
}

// IsSupervisor reports whether this process is the supervisor, and so leaves the lock to the renewer.
func IsSupervisor() bool {
	_, err := strconv.Atoi(os.Getenv(renewerVariable))
	return err != nil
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
	PID         int    // the supervisor's, which is the process that the user knows as dibs
	Credentials string // what the supervisor gave to Main

	program string
	link    link
}

// Foreground reports whether stderr is a terminal and the user's job is in its foreground.
func (r *Runner) Foreground() bool {
	job, err := unix.Getpgid(r.PID)
	return err == nil && foregroundOf(unix.Stderr) == job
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

// renewer is the renewer's state while the command runs. It drives the watchdog, and answers the supervisor.
type renewer struct {
	watchdog
	link   link
	tree   tree
	joined func() // reaps the placeholder that keeps the command's group in existence: see leaveGroup

	reportedDeadline time.Time     // the deadline that the supervisor last heard
	resuming         time.Duration // Asked of the msgMayResume that is being confirmed
	confirmed        chan message

	// forkStalled ticks while the supervisor forks the monitor. A stop signal to the group can stop the
	// monitor before its exec, which blocks the supervisor until the group is continued.
	forkStalled <-chan time.Time
}

func (rn *renewer) watch(start message) Outcome {
	rn.answer(start)
	wake := newWakeTimer()
	defer wake.stop()
	for {
		now := time.Now()
		pause, over := rn.check(now)
		if over {
			return rn.outcome
		}
		// A frozen supervisor would never report the command's exit, so the lock would be renewed for ever.
		if !rn.stopped && rn.killAt.IsZero() {
			pause = min(pause, rn.reportedDeadline.Sub(now))
			if pause <= 0 {
				rn.abort(now, errFrozen)
			}
		}
		wake.set(rn.deadline().Sub(now))
		select {
		case m, ok := <-rn.link.received:
			if !ok {
				rn.exitOrphaned()
			}
			rn.handle(m)
		case m := <-rn.confirmed:
			if m.Asked == rn.resuming {
				rn.answer(m)
			}
		case <-rn.forkStalled:
			rn.tree.signalGroups(syscall.SIGCONT)
		case <-rn.leaseEnded():
		case <-time.After(pause):
		}
	}
}

func (rn *renewer) handle(m message) {
	rn.forkStalled = nil
	switch m.Kind {
	case msgForking:
		if !rn.stopped {
			rn.forkStalled = time.Tick(stopTimeout)
		}
	case msgStarted:
		rn.joined()
		rn.tree.own = processGroup(m.PID)
		if !rn.killAt.IsZero() {
			rn.tree.kill()
		}
	case msgMayContinue:
		rn.answer(m)
	case msgSuspended:
		rn.stopped, rn.resuming = true, 0
	case msgMayResume:
		rn.resuming = m.Asked
		go func() { // the lock may have been broken since the last renewal
			_ = rn.Lease.Extend(context.Background())
			rn.confirmed <- m
		}()
	case msgExpired:
		rn.onExpired(time.Now())
	case msgExited:
		rn.joined()
		rn.onExit(time.Now(), m.Status, m.Interrupted)
	}
}

// onExpired records why the supervisor had to kill the command.
func (rn *renewer) onExpired(now time.Time) {
	switch {
	case !rn.killAt.IsZero():
		rn.kill(now)
	case rn.reportedDeadline.Equal(rn.validUntil):
		rn.abort(now, rn.expiryCause())
	default:
		rn.abort(now, errFrozen)
	}
}

// answer returns the supervisor's question with the time that the command has left.
func (rn *renewer) answer(m message) {
	rn.check(time.Now())
	if m.Kind == msgMayResume {
		rn.stopped = false
	}
	rn.reportedDeadline = rn.deadline()
	m.Left = max(time.Until(rn.reportedDeadline), 0)
	if m.Kind == msgMayStart && !rn.killAt.IsZero() { // a command must not start during the grace
		m.Left = 0
	}
	rn.link.send(m)
}

// exitOrphaned kills the command and exits, after the supervisor was killed. The lock is left to expire, as
// after any crash, which gives the killed processes time to disappear.
func (rn *renewer) exitOrphaned() {
	rn.tree.kill()
	os.Exit(StatusLost)
}
