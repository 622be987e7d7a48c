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
	// stopTimeout is how long a stop signal may take to act. The kernel discards
	// it if no shell is there to continue the job.
	stopTimeout = 100 * time.Millisecond

	// maxFailedStops is how often the job may fail to stop for the terminal before the command gets HUP.
	maxFailedStops = 5

	maxGroupPoll = 250 * time.Millisecond
)

// onStopRequest handles a stop signal that reached the shell's job.
func (s *supervisor) onStopRequest(sig syscall.Signal) {
	switch {
	case s.waiting():
		s.signalRenewer(syscall.SIGSTOP) // or the renewer would take the lock for a stopped job
		s.stop(os.Getpid(), sig)
		s.signalRenewer(syscall.SIGCONT)
	case isTerminalStop(sig) && s.tty.lent():
		// Another process in the pipeline, such as a pager, needs the terminal back.
		s.tty.reclaim(false)
		s.tty.wanted = false
		_ = syscall.Kill(0, syscall.SIGCONT)
	case isTerminalStop(sig) && s.tty.ours(): // such a process needed the terminal, and the job has it again
	default:
		s.stopPassedOn = true
		s.deliver(sig, s.tty.exists())
	}
}

// onStop makes a stop of the command look to the shell like a stop of its job.
func (s *supervisor) onStop(sig syscall.Signal) {
	const wholeJob = 0
	s.followGroup()
	if s.suspended {
		return
	}
	gotTerminal := isTerminalStop(sig) && s.offerTerminal()
	switch {
	case gotTerminal:
	case s.stopPassedOn:
		s.suspend(os.Getpid(), sig)
	case s.tty.lent() || s.tty.exists() && sig != syscall.SIGSTOP:
		s.suspend(wholeJob, sig) // without dibs, the terminal would have stopped the whole job
	}
}

// followGroup passes the terminal on if the command has made a process group of its own, as timeout(1) and
// shells do. No event reports that, so it polls, most often just after the start.
func (s *supervisor) followGroup() {
	if !s.tty.exists() || s.child == 0 || s.tty.borrower == s.child {
		return
	}
	group, _ := unix.Getpgid(s.child)
	session, _ := unix.Getsid(s.child)
	switch {
	case group != s.child:
		s.groupPoll = time.After(min(minPoll+time.Since(s.startedAt)/4, maxGroupPoll))
	case session == s.child: // the command has no terminal now, so the supervisor must relay Ctrl-C
		s.tty.reclaim(false)
		s.tty.wanted = false
	default:
		lent := s.tty.lent()
		s.tty.borrower = s.child
		if lent {
			s.tty.give(s.child)
			s.tree.signalGroups(syscall.SIGCONT) // a process that used the terminal meanwhile was stopped
		}
		s.moveMonitor()
	}
}

// offerTerminal lends the terminal to a command that was stopped for using it, and continues that command. It
// reports false if the job is in the background.
func (s *supervisor) offerTerminal() bool {
	s.tty.wanted = true
	if s.suspended || !s.tty.lend() {
		return false
	}
	s.tree.signalGroups(syscall.SIGCONT)
	return true
}

// suspend stops target, which includes this process, and returns when the shell has continued it. The command
// stays stopped until the renewer confirms the lock.
func (s *supervisor) suspend(target int, sig syscall.Signal) {
	if sig == syscall.SIGSTOP {
		sig = syscall.SIGTSTP
	}
	s.suspended, s.stopPassedOn = true, false
	s.poll, s.expiry = nil, nil
	s.link.send(message{Kind: msgSuspended})
	s.tty.reclaim(false)
	s.failedStops++
	if stopped := s.stop(target, sig); stopped || sig == syscall.SIGTSTP {
		s.failedStops = 0
	}
	if s.failedStops == maxFailedStops {
		s.tree.signalGroups(syscall.SIGHUP) // the command waits for a terminal that no shell will give it
	}
	s.wokeAt = time.Since(s.origin)
	s.signalRenewer(syscall.SIGCONT)
	s.ask(msgMayResume)
}

func (s *supervisor) resume() {
	s.suspended = false
	if s.tty.wanted {
		s.tty.lend()
	}
	s.tree.signalGroups(syscall.SIGCONT)
}

// stop sends sig to target, which includes this process, and reports whether it
// was seen to be continued.
func (s *supervisor) stop(target int, sig syscall.Signal) bool {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	defer signal.Notify(s.signals, sig)
	raise(target, sig)
	select {
	case <-continued:
		return true
	case <-time.After(stopTimeout):
		return false
	}
}

// stopSignal also reports SIGSTOP on the BSDs, where WaitStatus.StopSignal does not.
func stopSignal(status syscall.WaitStatus) syscall.Signal { return syscall.Signal(status >> 8 & 0xff) }

// isTerminalStop reports whether sig stops a process for using the terminal from the background.
func isTerminalStop(sig syscall.Signal) bool { return sig == syscall.SIGTTIN || sig == syscall.SIGTTOU }
