//go:build unix

package supervise

import (
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is the controlling terminal, if there is one. Only one process group
// at a time may use it, so the shell's job lends it to the command's.
type terminal struct {
	fd          int         // -1 if there is no terminal
	job         int         // the process group of the shell's job, which the supervisor is in
	borrower    int         // the process group that the command is in
	first       int         // the first borrower, to which an interactive command returns the terminal as it exits
	wanted      bool        // the command should have the terminal whenever the job is in the foreground
	modes       *term.State // the terminal's modes before it was first lent; nil until then
	signals     chan<- os.Signal
	getsSignals bool // what noteForeground last found
}

func openTerminal(signals chan<- os.Signal) *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		fd = -1
	}
	job, _ := unix.Getpgid(0)
	return &terminal{fd: fd, job: job, signals: signals}
}

// foregroundOf returns the group that may use the terminal at fd, or -1.
func foregroundOf(fd int) int {
	pgid, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return pgid
}

func (t *terminal) exists() bool { return t.fd >= 0 }
func (t *terminal) ours() bool   { return foregroundOf(t.fd) == t.job }
func (t *terminal) lent() bool   { return t.borrower != 0 && foregroundOf(t.fd) == t.borrower }

// jobsVariable lists the process groups of the enclosing calls of dibs, on a terminal.
const jobsVariable = "DIBS_JOBS"

func (t *terminal) jobs() []string {
	return append(strings.Fields(os.Getenv(jobsVariable)), strconv.Itoa(t.job))
}

// nestedEnv returns the variables that a nested dibs needs.
func (t *terminal) nestedEnv() map[string]string {
	if !t.exists() {
		return nil
	}
	return map[string]string{jobsVariable: strings.Join(t.jobs(), " ")}
}

// noteForeground records whether the terminal's signals reach this process, directly or through an enclosing
// dibs.
func (t *terminal) noteForeground() {
	t.getsSignals = slices.Contains(t.jobs(), strconv.Itoa(foregroundOf(t.fd)))
}

// mayHaveSent guesses whether a signal came from the terminal, since Go does not report the sender. The last
// foreground that was noted counts too: a parent that dies of Ctrl-C can return the terminal to the shell
// before the signal is seen here.
func (t *terminal) mayHaveSent() bool {
	if !t.getsSignals {
		t.noteForeground()
	}
	return t.getsSignals && !t.lent()
}

// prepare sets attr to start the command in the foreground, unless other processes in the job may need the
// terminal. In that case the command gets the terminal when it is stopped for using it. That cannot happen
// while TTIN is ignored, as it is in a shell's $(...).
func (t *terminal) prepare(attr *syscall.SysProcAttr) {
	readsTerminal := foregroundOf(unix.Stdin) >= 0
	inPipeline := piped(os.Stdout) || piped(os.Stderr)
	t.wanted = readsTerminal && (!inPipeline || ignored(syscall.SIGTTIN))
	t.noteForeground()
	if t.wanted && t.ours() {
		t.saveModes()
		attr.Foreground, attr.Ctty, t.getsSignals = true, t.fd, false
	}
}

func piped(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

func (t *terminal) saveModes() {
	if t.modes == nil {
		t.modes, _ = term.GetState(t.fd)
	}
}

// lend gives the command the terminal if the job has it, and reports whether the command has it now.
func (t *terminal) lend() bool {
	if t.ours() {
		t.saveModes()
		t.give(t.borrower)
	}
	return t.lent()
}

// reclaim takes the terminal back from the command or a dead descendant, and never from the shell. With reset
// it also restores the modes: a shell does that after a job that was killed, but it sees dibs exit normally.
func (t *terminal) reclaim(reset bool) {
	foreground := foregroundOf(t.fd)
	withCommand := foreground == t.borrower || foreground == t.first
	if t.modes == nil || foreground <= 0 || !withCommand && processGroup(foreground).alive() {
		return
	}
	t.give(t.job)
	if reset {
		_ = term.Restore(t.fd, t.modes)
	}
}

func (t *terminal) give(pgid int) {
	if !ignored(syscall.SIGTTOU) { // from the background the call needs it ignored
		signal.Ignore(syscall.SIGTTOU)
		defer signal.Notify(t.signals, syscall.SIGTTOU)
	}
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, pgid)
	t.noteForeground()
}
