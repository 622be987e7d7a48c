//go:build unix

package supervise

import (
	"errors"
	"os"
	"syscall"
)

// monitor is an idle shell in the command's group, and exists only on a terminal. Its wait status shows what
// the terminal sent to that group, however the command handles it. The supervisor needs to know, because
// Ctrl-C has to reach the calling script too, and a descendant that is stopped for a prompt has to get the
// terminal.
type monitor struct {
	pid             int
	group           int
	stdin           *os.File
	ignoreInterrupt bool                    // an INT or QUIT that ends the monitor may be one that the supervisor has already handled
	forwarded       map[syscall.Signal]bool // signals that forwardToJob sent, which the supervisor is about to receive itself
}

// monitorScript exits with the number of the signal, since dying of QUIT would leave a core file.
const monitorScript = `trap 'exit 3' QUIT; trap 'exit 2' INT; trap '' HUP TERM; read line`

func (s *supervisor) startMonitor() {
	if !s.tty.exists() || s.child == 0 {
		return
	}
	in, out, err := os.Pipe()
	if err != nil {
		return
	}
	defer in.Close()
	s.monitor.stdin, s.monitor.group, s.monitor.ignoreInterrupt = out, s.tty.borrower, false
	s.link.send(message{Kind: msgForking})
	s.monitor.pid, _ = syscall.ForkExec("/bin/sh", []string{"sh", "-c", monitorScript}, &syscall.ProcAttr{
		Files: []uintptr{in.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pgid: s.monitor.group},
	})
	s.link.send(message{Kind: msgForked})
	if !s.tty.lent() && !s.suspended {
		s.tree.signalGroups(syscall.SIGCONT) // a process that stopped for the terminal before the monitor began tries again
	}
}

// onMonitor acts on the signal that stopped or ended the monitor, and starts another if the command needs one.
func (s *supervisor) onMonitor(status syscall.WaitStatus) {
	if !hasEnded(status) {
		if isTerminalStop(stopSignal(status)) {
			s.offerTerminal()
		}
		return
	}
	s.monitor.pid = 0
	_ = s.monitor.stdin.Close()
	sig := status.Signal()
	if status.Exited() {
		sig = syscall.Signal(status.ExitStatus())
	}
	interrupted := sig == syscall.SIGINT || sig == syscall.SIGQUIT
	if interrupted && !s.monitor.ignoreInterrupt {
		s.forwardToJob(sig)
		if s.monitor.group != s.child { // the command missed it if it has left that group
			processGroup(s.child).signal(sig)
		}
	}
	if interrupted || s.monitor.group != s.tty.borrower {
		s.startMonitor()
	}
}

// moveMonitor makes the monitor exit, so that onMonitor starts another in the borrower's group.
func (s *supervisor) moveMonitor() {
	_ = s.monitor.stdin.Close()
	if s.monitor.pid == 0 { // the command left its first group empty before a monitor could join
		s.startMonitor()
		return
	}
	_ = syscall.Kill(s.monitor.pid, syscall.SIGCONT)
}

// forwardToJob sends the shell's job a signal that it missed because the command had the terminal.
func (s *supervisor) forwardToJob(sig syscall.Signal) {
	if s.tty.modes != nil && (s.tty.lent() || s.child == 0) {
		s.monitor.forwarded[sig] = true
		_ = syscall.Kill(0, sig)
	}
}

// stopMonitor ends the monitor after the command has ended, and handles any signal that it saw last.
func (s *supervisor) stopMonitor() {
	// The command may have died of Ctrl-C before the monitor was there to see it.
	if s.childStatus.Signaled() && s.childStatus.Signal() == syscall.SIGINT && !s.gotInt {
		s.forwardToJob(syscall.SIGINT)
		s.monitor.ignoreInterrupt = true
	}
	_ = s.monitor.stdin.Close()
	for s.monitor.pid != 0 {
		_ = syscall.Kill(s.monitor.pid, syscall.SIGCONT)
		var status syscall.WaitStatus
		_, err := syscall.Wait4(s.monitor.pid, &status, syscall.WUNTRACED, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
		if err == nil && hasEnded(status) {
			s.onMonitor(status)
		}
	}
}
