//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stopPatience is how long a stop signal may take to act. The kernel discards
	// it if no shell is there to continue the job.
	stopPatience = 100 * time.Millisecond

	maxFutileStops = 5

	slowestGlance = 250 * time.Millisecond
)

// onStopRequest handles a stop signal that reached the shell's job.
func (f *front) onStopRequest(sig syscall.Signal) {
	switch {
	case f.waiting():
		f.signalKeeper(syscall.SIGSTOP) // or it would take the lock for a job that cannot use it
		f.stop(os.Getpid(), sig)
		f.signalKeeper(syscall.SIGCONT)
	case sig != syscall.SIGTSTP && f.tty.lent():
		// A neighbour in the pipeline, such as a pager, needs the terminal back.
		f.tty.reclaim(false)
		f.tty.wanted = false
		_ = syscall.Kill(0, syscall.SIGCONT)
	case sig != syscall.SIGTSTP && f.tty.ours(): // and has got it since
	default:
		f.stopPassedOn = true
		f.deliver(sig, f.tty.exists())
	}
}

// onStop makes a stop of the command look to the shell like a stop of its job.
func (f *front) onStop(sig syscall.Signal) {
	const wholeJob = 0
	f.follow()
	switch {
	case f.suspended:
	case (sig == syscall.SIGTTIN || sig == syscall.SIGTTOU) && f.offerTerminal():
	case f.stopPassedOn:
		f.suspend(os.Getpid(), sig)
	case f.tty.lent() || f.tty.exists() && sig != syscall.SIGSTOP:
		f.suspend(wholeJob, sig) // which is what the terminal would have stopped
	}
}

// follow keeps the terminal with a command that makes a group of its own, as
// timeout(1) and shells do. Nothing reports that, and it mostly comes early.
func (f *front) follow() {
	if !f.tty.exists() || f.child == 0 || f.tty.borrower == f.child {
		return
	}
	group, _ := unix.Getpgid(f.child)
	session, _ := unix.Getsid(f.child)
	switch {
	case group != f.child:
		f.glance.Reset(min(drainPoll+time.Since(f.startedAt)/4, slowestGlance))
	case session == f.child: // it has given the terminal up, so Ctrl-C has to come through the front
		f.tty.reclaim(false)
		f.tty.wanted = false
	default:
		lent := f.tty.lent()
		f.tty.borrower = f.child
		if lent {
			f.tty.give(f.child)
			f.tree.signalGroups(syscall.SIGCONT) // whoever used it meanwhile was stopped
		}
		f.recallWitness()
	}
}

// offerTerminal serves a command that was stopped for using the terminal, unless
// the job is in the background.
func (f *front) offerTerminal() bool {
	f.tty.wanted = true
	if f.suspended || !f.tty.lend() {
		return false
	}
	f.tree.signalGroups(syscall.SIGCONT)
	return true
}

// suspend returns when the shell has continued the job. The command stays stopped
// until the keeper confirms the lock.
func (f *front) suspend(target int, sig syscall.Signal) {
	if sig == syscall.SIGSTOP {
		sig = syscall.SIGTSTP
	}
	f.suspended, f.stopPassedOn = true, false
	f.poll.Stop()
	f.expiry.Stop()
	f.link.send(message{Kind: suspended})
	f.tty.reclaim(false)
	if f.stop(target, sig) || sig == syscall.SIGTSTP {
		f.futileStops = 0
	} else if f.futileStops++; f.futileStops == maxFutileStops {
		f.tree.signalGroups(syscall.SIGHUP) // it waits for a terminal that no shell will give it
	}
	f.wokeAt = time.Since(f.epoch)
	f.signalKeeper(syscall.SIGCONT)
	f.ask(mayResume)
}

func (f *front) resume() {
	f.suspended = false
	if f.tty.wanted {
		f.tty.lend()
	}
	f.tree.signalGroups(syscall.SIGCONT)
}

// stop sends sig to target, which includes this process, and reports whether it
// was seen to be continued.
func (f *front) stop(target int, sig syscall.Signal) bool {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	defer signal.Notify(f.signals, sig)
	raise(target, sig)
	select {
	case <-continued:
		return true
	case <-time.After(stopPatience):
		return false
	}
}

// stopSignal also reports SIGSTOP on the BSDs, where WaitStatus.StopSignal does not.
func stopSignal(status syscall.WaitStatus) syscall.Signal { return syscall.Signal(status >> 8 & 0xff) }
