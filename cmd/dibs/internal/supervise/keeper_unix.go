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

// Main runs command under the lock that hold takes, and returns the exit status.
// It starts this program again with the same arguments, and expects that copy to
// call Main too: hold runs only there. An error is one that hold did not report.
// The secret reaches hold as Runner.Secret, by a way that other processes cannot read.
func Main(command Command, secret string, hold Hold) (int, error) {
	front, err := strconv.Atoi(os.Getenv(keeperVariable))
	if err != nil {
		return runFront(command, secret)
	}
	// The front decides what a signal means, even one sent to every process of a service.
	signal.Ignore(relayed...)
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	runner := &Runner{front: front, program: command.Args[0], link: newLink(os.Stdin, os.Stdout, cancel)}
	runner.secret = (<-runner.link.received).Secret
	return hold(ctx, runner), nil
}

// IsFront reports whether Main will leave the lock to another process.
func IsFront() bool {
	_, err := strconv.Atoi(os.Getenv(keeperVariable))
	return err != nil
}

// Alone is Main for a call that runs no command, and so needs no second process.
func Alone(hold Hold) int {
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
	go func() { done <- hold(ctx, &Runner{front: os.Getpid()}) }()
	select {
	case status := <-done:
		return status
	case sig := <-signals:
		cancel()
		if status := <-done; status == 0 { // it came too late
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
	front   int
	program string
	secret  string
	link    link
}

// Secret is what the front gave to Main.
func (r *Runner) Secret() string { return r.secret }

// PID is the process that the user knows as dibs.
func (r *Runner) PID() int { return r.front }

// Foreground reports whether stderr is a terminal that the user's job has to itself.
func (r *Runner) Foreground() bool {
	job, err := unix.Getpgid(r.front)
	return err == nil && foregroundOf(unix.Stderr) == job
}

// AwaitFront returns once the front has thawed or died.
func (r *Runner) AwaitFront() { <-r.link.received }

// Run runs the command to its end. An error means that it did not start.
func (r *Runner) Run(terms Terms) (Outcome, error) {
	r.link.send(message{Kind: granted, Env: terms.Env})
	select {
	case request, ok := <-r.link.received:
		if !ok || request.Kind != mayStart {
			return Outcome{}, context.Canceled
		}
		defer r.link.send(message{Kind: finished})
		joined, err := vacateGroup()
		if err != nil {
			return Outcome{}, startError(r.program, err)
		}
		k := &keeper{link: r.link, tree: newTree(r.front, os.Getpid()), joined: sync.OnceFunc(joined), confirmed: make(chan message, 1)}
		defer k.joined()
		k.warden = warden{Terms: terms, group: &k.tree}
		return k.watch(request), nil
	case <-terms.Lease.Context().Done():
	case <-time.After(time.Until(terms.Lease.ValidUntil())):
	}
	return Outcome{}, ErrUnattended
}

// keeper is the warden of a command that the front started.
type keeper struct {
	warden
	link   link
	tree   tree
	joined func() // the group needs no more keeping open

	promised  time.Time     // the deadline that the front last heard
	resuming  time.Duration // Asked of the mayResume that is being confirmed
	confirmed chan message

	// witnessLate ticks while the front is in its fork. A stop signal to the group can
	// catch the witness before its exec, and the front cannot run until then.
	witnessLate <-chan time.Time
}

func (k *keeper) watch(start message) Outcome {
	k.answer(start)
	thaw := newThawTimer()
	defer thaw.stop()
	for {
		now := time.Now()
		pause, over := k.patrol(now)
		if over {
			return k.outcome
		}
		// A frozen front would never notice the command's end, and keep the lock for ever.
		if !k.stopped && k.killAt.IsZero() {
			pause = min(pause, k.promised.Sub(now))
			if pause <= 0 {
				k.abort(now, errFrozen)
			}
		}
		thaw.set(k.deadline().Sub(now))
		select {
		case m, ok := <-k.link.received:
			if !ok {
				k.desert()
			}
			k.handle(m)
		case m := <-k.confirmed:
			if m.Asked == k.resuming {
				k.answer(m)
			}
		case <-k.witnessLate:
			k.tree.signalGroups(syscall.SIGCONT)
		case <-k.leaseEnded():
		case <-time.After(pause):
		}
	}
}

func (k *keeper) handle(m message) {
	k.witnessLate = nil
	switch m.Kind {
	case posting:
		if !k.stopped {
			k.witnessLate = time.Tick(stopPatience)
		}
	case started:
		k.joined()
		k.tree.own = processGroup(m.PID)
		if !k.killAt.IsZero() {
			k.tree.kill()
		}
	case mayGoOn:
		k.answer(m)
	case suspended:
		k.stopped, k.resuming = true, 0
	case mayResume:
		k.resuming = m.Asked
		go func() { // the lock may have been broken since the last renewal
			_ = k.Lease.Extend(context.Background())
			k.confirmed <- m
		}()
	case overdue:
		k.onOverdue(time.Now())
	case exited:
		k.joined()
		k.noteExit(time.Now(), m.Status, m.Interrupted)
	}
}

func (k *keeper) onOverdue(now time.Time) {
	switch {
	case !k.killAt.IsZero():
		k.kill(now)
	case k.promised.Equal(k.validUntil):
		k.abort(now, k.whyShort())
	default:
		k.abort(now, errFrozen)
	}
}

func (k *keeper) answer(m message) {
	k.patrol(time.Now())
	if m.Kind == mayResume {
		k.stopped = false
	}
	k.promised = k.deadline()
	m.Left = max(time.Until(k.promised), 0)
	if m.Kind == mayStart && !k.killAt.IsZero() { // a grace is for ending work
		m.Left = 0
	}
	k.link.send(m)
}

// desert follows a front that was killed. The lock is left to expire, as after
// any crash, which gives the killed processes time to go.
func (k *keeper) desert() {
	k.tree.kill()
	os.Exit(StatusLost)
}
