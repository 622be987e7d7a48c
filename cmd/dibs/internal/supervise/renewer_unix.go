//go:build unix

package supervise

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

var errFrozen = errors.New("dibs was frozen for longer than the lease")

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
