//go:build unix

package supervise

import (
	"errors"
	"os"
	"syscall"
)

// witness is an idle shell in the command's group, there only on a terminal. Its
// fate shows what the terminal sent to that group, whatever the command makes of
// it: Ctrl-C has to reach the calling script too, and a descendant that is stopped
// for a prompt has to get the terminal.
type witness struct {
	pid    int
	group  int
	stdin  *os.File
	misled bool                    // by a signal of the front's, which the command may spread to its group
	echoes map[syscall.Signal]bool // sent to the job, and so about to reach the front
}

// It exits with the number of the signal, as dying of QUIT would leave a core file.
const witnessScript = `trap 'exit 3' QUIT; trap 'exit 2' INT; trap '' HUP TERM; read line`

func (f *front) postWitness() {
	if !f.tty.exists() || f.child == 0 {
		return
	}
	in, out, err := os.Pipe()
	if err != nil {
		return
	}
	defer in.Close()
	f.witness.stdin, f.witness.group, f.witness.misled = out, f.tty.borrower, false
	f.link.send(message{Kind: posting})
	f.witness.pid, _ = syscall.ForkExec("/bin/sh", []string{"sh", "-c", witnessScript}, &syscall.ProcAttr{
		Files: []uintptr{in.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pgid: f.witness.group},
	})
	f.link.send(message{Kind: posted})
	if !f.tty.lent() && !f.suspended {
		f.tree.signalGroups(syscall.SIGCONT) // whoever was stopped for the terminal unseen tries again
	}
}

func (f *front) onWitness(status syscall.WaitStatus) {
	if !status.Exited() && !status.Signaled() {
		if sig := stopSignal(status); sig == syscall.SIGTTIN || sig == syscall.SIGTTOU {
			f.offerTerminal()
		}
		return
	}
	f.witness.pid = 0
	_ = f.witness.stdin.Close()
	sig := status.Signal()
	if status.Exited() {
		sig = syscall.Signal(status.ExitStatus())
	}
	interrupted := sig == syscall.SIGINT || sig == syscall.SIGQUIT
	if interrupted && !f.witness.misled {
		f.echo(sig)
		if f.witness.group != f.child { // the command missed it if it has left that group
			processGroup(f.child).signal(sig)
		}
	}
	if interrupted || f.witness.group != f.tty.borrower {
		f.postWitness()
	}
}

// recallWitness has the witness exit, for one in the borrower's group to take its place.
func (f *front) recallWitness() {
	_ = f.witness.stdin.Close()
	if f.witness.pid == 0 { // the command left its first group empty before a witness could join
		f.postWitness()
		return
	}
	_ = syscall.Kill(f.witness.pid, syscall.SIGCONT)
}

// echo gives the shell's job a signal that it missed for having lent the terminal.
func (f *front) echo(sig syscall.Signal) {
	if f.tty.modes != nil && (f.tty.lent() || f.child == 0) {
		f.witness.echoes[sig] = true
		_ = syscall.Kill(0, sig)
	}
}

// dismissWitness hears the witness out once the command has ended.
func (f *front) dismissWitness() {
	// The command may have died of Ctrl-C before the witness was there to see it.
	if f.childStatus.Signaled() && f.childStatus.Signal() == syscall.SIGINT && !f.gotInt {
		f.echo(syscall.SIGINT)
		f.witness.misled = true
	}
	_ = f.witness.stdin.Close()
	for f.witness.pid != 0 {
		_ = syscall.Kill(f.witness.pid, syscall.SIGCONT)
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(f.witness.pid, &status, syscall.WUNTRACED, nil); err != nil && !errors.Is(err, syscall.EINTR) {
			return
		} else if err == nil && (status.Exited() || status.Signaled()) {
			f.onWitness(status)
		}
	}
}
