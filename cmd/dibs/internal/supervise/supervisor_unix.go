//go:build unix

package supervise

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var errRenewerDied = errors.New("the process that renews the lock was killed, so the lock counts as lost")

// supervisor is the process that the user started. All of it runs on one goroutine.
type supervisor struct {
	command Command
	env     map[string]string // what the renewer said to set for the command
	origin  time.Time         // the zero of message.Asked
	signals chan os.Signal
	tty     *terminal
	monitor monitor

	link          link
	renewer       int // its pid, or 0 once reaped
	renewerStatus syscall.WaitStatus
	finished      bool // the renewer has sent msgFinished

	child       int // the command's pid, or 0 before it starts and once reaped
	childStatus syscall.WaitStatus
	startedAt   time.Time
	tree        tree     // the processes to kill if the lease ends; empty before the start and once finished
	disarms     []func() // each undoes one call of killOnExit

	// A timer that is not running is nil.
	poll      <-chan time.Time // time to ask the renewer how much of the lease is left
	expiry    <-chan time.Time // the lease has ended, by the renewer's last answer
	groupPoll <-chan time.Time // time to check whether the command has left its process group

	suspended    bool          // the command stays stopped until the renewer confirms the lock
	wokeAt       time.Duration // when the job was last continued; answers to earlier questions are stale
	stopPassedOn bool          // the command was passed a stop signal, and has not stopped yet
	failedStops  int           // consecutive times that the kernel discarded this process's TTIN or TTOU

	interrupted   bool           // the command was passed a signal that asks it to end
	gotInt        bool           // this process has received SIGINT
	cancelSignal  syscall.Signal // the signal that ended a wait for the lock or the store
	firstSignalAt time.Time      // when a termination signal first found no command to take it
	startErr      error
}

func runSupervisor(command Command, secrets Secrets) (int, error) {
	runtime.LockOSThread() // the parent-death signal is sent when the thread that forked ends
	signals := make(chan os.Signal, 64)
	s := &supervisor{
		command: command, origin: time.Now(), signals: signals, tty: openTerminal(signals),
		monitor: monitor{forwarded: map[syscall.Signal]bool{}},
	}
	s.listen()
	adoptOrphans()
	tagDescendants()
	if err := s.startRenewer(); err != nil {
		return 126, fmt.Errorf("cannot start the process that renews the lock: %w", err)
	}
	s.link.send(message{Kind: msgHello, Secret: secrets.Credentials, Ticket: secrets.Ticket})
	for received := s.link.received; received != nil || s.renewer != 0; {
		select {
		case sig := <-s.signals:
			s.onSignal(sig.(syscall.Signal))
		case m, ok := <-received:
			if ok {
				s.onMessage(m)
			} else {
				received = nil
				s.tree.kill()
			}
		case <-s.poll:
			s.ask(msgMayContinue)
		case <-s.groupPoll:
			s.followGroup()
		case <-s.expiry:
			s.expire()
		}
	}
	return s.exitStatus()
}

func (s *supervisor) startRenewer() error {
	self, err := ownProgram()
	if err != nil {
		return err
	}
	renewerIn, out, err := os.Pipe()
	if err != nil {
		return err
	}
	defer renewerIn.Close()
	in, renewerOut, err := os.Pipe()
	if err != nil {
		return err
	}
	defer renewerOut.Close()
	s.link = newLink(in, out, func() {})
	s.renewer, err = syscall.ForkExec(self, os.Args, &syscall.ProcAttr{
		Env:   environ(map[string]string{renewerVariable: strconv.Itoa(os.Getpid())}),
		Files: []uintptr{renewerIn.Fd(), renewerOut.Fd(), uintptr(syscall.Stderr)},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	return err
}

func (s *supervisor) signalRenewer(sig syscall.Signal) {
	if s.renewer != 0 {
		_ = syscall.Kill(s.renewer, sig)
	}
}

func (s *supervisor) ask(question kind) {
	s.link.send(message{Kind: question, Asked: time.Since(s.origin)})
}

func (s *supervisor) onMessage(m message) {
	switch {
	case m.Kind == msgGranted:
		s.env = m.Env
		s.ask(msgMayStart)
	case m.Kind == msgFinished:
		if s.child != 0 { // this process froze as it forked, and the renewer gave up on it
			s.tree.kill()
		}
		s.finished, s.tree = true, tree{}
		s.poll, s.expiry = nil, nil
		for _, disarm := range s.disarms {
			disarm()
		}
	case m.Asked >= s.wokeAt:
		s.onAnswer(m)
	}
}

// onAnswer takes in how much of the lease is left, and starts or resumes the command if it was waiting for that.
func (s *supervisor) onAnswer(m message) {
	for m.Kind == msgMayStart && len(s.signals) > 0 { // the command must not start after a termination signal
		s.onSignal((<-s.signals).(syscall.Signal))
	}
	left := m.Asked + m.Left - time.Since(s.origin)
	if left <= 0 {
		s.expire()
		return
	}
	s.expiry = time.After(left)
	s.poll = time.After(max(left/8, minPoll))
	if m.Kind == msgMayStart && s.cancelSignal == 0 && s.renewer != 0 {
		s.start()
	} else if m.Kind == msgMayResume {
		s.resume()
	}
}

// expire kills the command when the lease has ended without word from the renewer, which is late or frozen.
func (s *supervisor) expire() {
	s.tree.kill()
	s.link.send(message{Kind: msgExpired})
	s.signalRenewer(syscall.SIGCONT)
}

func (s *supervisor) start() {
	guarded := newTree(os.Getpid(), s.renewer)
	s.disarms = append(s.disarms, killOnExit(guarded.first))
	s.tty.first, s.tty.borrower = s.renewer, s.renewer
	maps.Copy(s.env, s.tty.nestedEnv())
	// Descriptors above 2 that dibs inherited are not close-on-exec, so they pass through.
	attr := &syscall.ProcAttr{Env: environ(s.env), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Pgid: s.renewer}}
	dieWithParent(attr.Sys)
	s.tty.prepare(attr.Sys)
	child, err := s.command.spawn(attr)
	if err != nil {
		startErr := startError(s.command.Args[0], err)
		s.startErr = startErr
		s.tty.reclaim(false)
		s.link.send(message{Kind: msgExited, Status: startErr.Status()})
		return
	}
	s.link.send(message{Kind: msgStarted, PID: child})
	guarded.own = processGroup(child)
	s.child, s.tree, s.startedAt = child, guarded, time.Now()
	s.disarms = append(s.disarms, killOnExit(guarded.own))
	s.startMonitor()
	s.followGroup()
}

// reap collects the status of every child that has ended or stopped, adopted orphans included.
func (s *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid == s.renewer && hasEnded(status):
			s.renewer, s.renewerStatus = 0, status
		case pid == s.monitor.pid:
			s.onMonitor(status)
		case pid == s.child && hasEnded(status):
			s.onExit(status)
		case pid == s.child:
			s.onStop(stopSignal(status))
		}
	}
}

func (s *supervisor) onExit(status syscall.WaitStatus) {
	s.child, s.childStatus = 0, status
	s.tty.reclaim(status.Signaled())
	s.stopMonitor()
	s.link.send(message{Kind: msgExited, Status: shellStatus(status), Interrupted: s.interrupted || status.Signaled()})
}

// hasEnded is false for a process that has only stopped.
func hasEnded(status syscall.WaitStatus) bool { return status.Exited() || status.Signaled() }

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// exitStatus returns the renewer's exit status, which is the command's unless the lock failed. If SIGINT ended
// the run, this process dies of it too.
func (s *supervisor) exitStatus() (int, error) {
	s.tty.reclaim(true)
	signal.Ignore(syscall.SIGTTOU) // printing an error from the background must not stop this process
	status := shellStatus(s.renewerStatus)
	switch {
	case s.cancelSignal != 0:
		status = 128 + int(s.cancelSignal)
	case s.renewerStatus.Signaled() || s.tree.exists():
		return StatusLost, errRenewerDied
	}
	commandDiedOfInt := s.childStatus.Signaled() && status == 128+int(syscall.SIGINT)
	endedByInt := s.cancelSignal == syscall.SIGINT || commandDiedOfInt
	if endedByInt && (s.gotInt || s.tty.exists()) {
		dieOfInterrupt()
	}
	return status, s.startErr
}
