//go:build unix

package supervise

import (
	"cmp"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// burstWindow is the time within which several signals count as one request: timeout(1) sends its signal
// twice, and systemd may follow TERM with HUP.
const burstWindow = time.Second

// terminationSignals ask a program to end. While there is no command, the other relayed signals are dropped.
var terminationSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGALRM, syscall.SIGABRT}

var relayedSignals = slices.Concat(terminationSignals, systemSignals(), []os.Signal{
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGVTALRM, syscall.SIGXCPU, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
})

// listen subscribes to the relayed signals, except those that were ignored on entry, so that the command
// inherits them as ignored.
func (s *supervisor) listen() {
	if ignored(syscall.SIGINT) {
		// Shells ignore both for a background job, but Go's runtime has taken QUIT over by now.
		signal.Ignore(syscall.SIGQUIT)
	}
	for _, sig := range relayedSignals {
		if !ignored(sig.(syscall.Signal)) {
			signal.Notify(s.signals, sig)
		}
	}
	signal.Notify(s.signals, syscall.SIGCHLD, syscall.SIGCONT)
}

func (s *supervisor) onSignal(sig syscall.Signal) {
	s.gotInt = s.gotInt || sig == syscall.SIGINT
	fromTerminal := (sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGWINCH) && s.tty.mayHaveSent()
	terminates := slices.Contains(terminationSignals, os.Signal(sig))
	switch {
	case sig == syscall.SIGCHLD:
		s.reap()
	case sig == syscall.SIGTSTP || isTerminalStop(sig):
		s.onStopRequest(sig)
	case sig == syscall.SIGCONT:
		s.tty.noteForeground()
		if !s.suspended {
			s.deliver(sig, s.tty.exists())
		}
	case s.monitor.forwarded[sig]:
		delete(s.monitor.forwarded, sig)
	case s.tree.exists() && (fromTerminal || s.child != 0):
		s.interrupted = s.interrupted || terminates && !fromTerminal
		s.monitor.ignoreInterrupt = s.monitor.ignoreInterrupt || sig == syscall.SIGINT || sig == syscall.SIGQUIT
		s.deliver(sig, fromTerminal)
	case terminates && s.waiting() && s.cancelSignal == 0:
		s.cancelSignal, s.firstSignalAt = sig, time.Now()
		s.link.send(message{Kind: msgExited, Status: 128 + int(sig)})
		_ = s.link.out.Close()
	case terminates:
		s.onCleanupSignal(sig)
	}
}

// deliver passes a signal to the command alone, which looks after its own children. Only
// a terminal's signals go to its whole group, as they would without dibs.
func (s *supervisor) deliver(sig syscall.Signal, fromTerminal bool) {
	if fromTerminal {
		s.tree.signalGroups(sig)
	} else if s.child != 0 {
		_ = syscall.Kill(s.child, sig)
	}
}

// waiting reports whether the command is yet to start.
func (s *supervisor) waiting() bool { return !s.tree.exists() && !s.finished }

// onCleanupSignal handles a termination signal that comes while the renewer cleans up at the store. The first
// lets it finish. A later one kills it, which leaves its claim to expire.
func (s *supervisor) onCleanupSignal(sig syscall.Signal) {
	if s.firstSignalAt.IsZero() {
		s.firstSignalAt = time.Now()
	} else if time.Since(s.firstSignalAt) > burstWindow {
		s.cancelSignal = cmp.Or(s.cancelSignal, sig)
		s.signalRenewer(syscall.SIGKILL)
	}
}

// dieOfInterrupt kills this process with SIGINT. A shell leaves its loop or script for that, but not for an
// exit status of 130.
func dieOfInterrupt() {
	raise(os.Getpid(), syscall.SIGINT)
	time.Sleep(killTimeout) // another thread may get the signal, and process 1 never dies of it
}

// raise sends sig to target with its default action restored here, which
// signal.Reset does not do. A later Notify takes the signal over again.
func raise(target int, sig syscall.Signal) {
	signal.Ignore(sig)
	sigaction(sig, new(action), nil)
	_ = syscall.Kill(target, sig)
}

// action has room for any system's struct sigaction. The handler comes first, and
// all zeros is the default action.
type action [8]uintptr

// ignored is like signal.Ignored, which does not know the job-control signals.
func ignored(sig syscall.Signal) bool {
	const sigIgn = 1
	var current action
	sigaction(sig, nil, &current)
	return current[0] == sigIgn
}
