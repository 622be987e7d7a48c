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

// burst is how long signals count as one request: timeout(1) sends its signal
// twice, and systemd may follow TERM with HUP.
const burst = time.Second

// ending are the signals that ask a program to end. The others mean nothing to a dibs that
// has no command yet.
var ending = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGALRM, syscall.SIGABRT}

var relayed = slices.Concat(ending, systemSignals(), []os.Signal{
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGVTALRM, syscall.SIGXCPU, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
})

// listen leaves alone what was ignored on entry, so the command inherits that.
func (f *front) listen() {
	if ignored(syscall.SIGINT) {
		// Shells ignore both for a background job, but Go's runtime has taken QUIT over by now.
		signal.Ignore(syscall.SIGQUIT)
	}
	for _, sig := range relayed {
		if !ignored(sig.(syscall.Signal)) {
			signal.Notify(f.signals, sig)
		}
	}
	signal.Notify(f.signals, syscall.SIGCHLD, syscall.SIGCONT)
}

func (f *front) onSignal(sig syscall.Signal) {
	f.gotInt = f.gotInt || sig == syscall.SIGINT
	typed := (sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGWINCH) && f.tty.mayHaveSent()
	ends := slices.Contains(ending, os.Signal(sig))
	switch {
	case sig == syscall.SIGCHLD:
		f.reap()
	case sig == syscall.SIGTSTP || sig == syscall.SIGTTIN || sig == syscall.SIGTTOU:
		f.onStopRequest(sig)
	case sig == syscall.SIGCONT:
		f.tty.look()
		if !f.suspended {
			f.deliver(sig, f.tty.exists())
		}
	case f.witness.echoes[sig]:
		delete(f.witness.echoes, sig)
	case f.tree.exists() && (typed || f.child != 0):
		f.interrupted = f.interrupted || ends && !typed
		f.witness.misled = f.witness.misled || sig == syscall.SIGINT || sig == syscall.SIGQUIT
		f.deliver(sig, typed)
	case ends && f.waiting() && f.gaveUp == 0:
		f.gaveUp, f.urgedAt = sig, time.Now()
		f.link.send(message{Kind: exited, Status: 128 + int(sig)})
		_ = f.link.out.Close()
	case ends:
		f.urge(sig)
	}
}

// deliver passes a signal to the command alone, which looks after its own children. Only
// a terminal's signals go to its whole group, as they would without dibs.
func (f *front) deliver(sig syscall.Signal, fromTerminal bool) {
	if fromTerminal {
		f.tree.signalGroups(sig)
	} else if f.child != 0 {
		_ = syscall.Kill(f.child, sig)
	}
}

// waiting reports whether the command is yet to start.
func (f *front) waiting() bool { return !f.tree.exists() && !f.finished }

// urge handles a signal that comes while the keeper clears up after the command. Asked
// twice, dibs leaves its claim to expire.
func (f *front) urge(sig syscall.Signal) {
	if f.urgedAt.IsZero() {
		f.urgedAt = time.Now()
	} else if time.Since(f.urgedAt) > burst {
		f.gaveUp = cmp.Or(f.gaveUp, sig)
		f.signalKeeper(syscall.SIGKILL)
	}
}

// dieOfInterrupt is what has a shell leave its loop or script.
func dieOfInterrupt() {
	raise(os.Getpid(), syscall.SIGINT)
	time.Sleep(killPatience) // another thread may take it; process 1 never does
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

// ignored also knows the job-control signals, which signal.Ignored does not.
func ignored(sig syscall.Signal) bool {
	const sigIgn = 1
	var current action
	sigaction(sig, nil, &current)
	return current[0] == sigIgn
}
