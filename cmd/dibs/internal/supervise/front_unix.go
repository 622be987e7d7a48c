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

var errKeeperDied = errors.New("the process that renews the lock was killed, so the lock counts as lost")

// front is the process that the user started. All of it runs on one goroutine.
type front struct {
	command Command
	env     map[string]string
	epoch   time.Time
	signals chan os.Signal
	tty     *terminal
	witness witness

	link         link
	keeper       int // 0 once reaped
	keeperStatus syscall.WaitStatus
	finished     bool // the keeper is done with the group

	child       int // 0 before it starts and once reaped
	childStatus syscall.WaitStatus
	tree        tree     // empty unless it has to be guarded
	tripwires   []func() // each disarms one

	glance    *time.Timer // at whether the command has left its group
	startedAt time.Time

	poll, expiry *time.Timer
	suspended    bool          // the command stays stopped until the keeper has answered
	wokeAt       time.Duration // answers to earlier questions are stale
	stopPassedOn bool
	futileStops  int

	interrupted bool // the command was passed a signal that asks it to end
	gotInt      bool
	gaveUp      syscall.Signal // what ended a wait for the lock or the store
	urgedAt     time.Time      // the first signal that found no command to take it
	failure     error
}

func runFront(command Command, secret string) (int, error) {
	runtime.LockOSThread() // a parent-death signal follows the thread that forked
	signals := make(chan os.Signal, 64)
	f := &front{
		command: command, epoch: time.Now(), signals: signals, tty: openTerminal(signals),
		witness: witness{echoes: map[syscall.Signal]bool{}},
		poll:    stoppedTimer(), expiry: stoppedTimer(), glance: stoppedTimer(),
	}
	f.listen()
	adoptOrphans()
	markDescendants()
	if err := f.startKeeper(); err != nil {
		return 126, fmt.Errorf("cannot start the process that renews the lock: %w", err)
	}
	f.link.send(message{Kind: greeting, Secret: secret})
	for received := f.link.received; received != nil || f.keeper != 0; {
		select {
		case sig := <-f.signals:
			f.onSignal(sig.(syscall.Signal))
		case m, ok := <-received:
			if ok {
				f.onMessage(m)
			} else {
				received = nil
				f.tree.kill()
			}
		case <-f.poll.C:
			f.ask(mayGoOn)
		case <-f.glance.C:
			f.follow()
		case <-f.expiry.C:
			f.expire()
		}
	}
	return f.conclude()
}

func stoppedTimer() *time.Timer {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return timer
}

func (f *front) startKeeper() error {
	self, err := ownProgram()
	if err != nil {
		return err
	}
	keeperIn, out, err := os.Pipe()
	if err != nil {
		return err
	}
	defer keeperIn.Close()
	in, keeperOut, err := os.Pipe()
	if err != nil {
		return err
	}
	defer keeperOut.Close()
	f.link = newLink(in, out, func() {})
	f.keeper, err = syscall.ForkExec(self, os.Args, &syscall.ProcAttr{
		Env:   environ(map[string]string{keeperVariable: strconv.Itoa(os.Getpid())}),
		Files: []uintptr{keeperIn.Fd(), keeperOut.Fd(), uintptr(syscall.Stderr)},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	return err
}

func (f *front) signalKeeper(sig syscall.Signal) {
	if f.keeper != 0 {
		_ = syscall.Kill(f.keeper, sig)
	}
}

func (f *front) ask(question kind) { f.link.send(message{Kind: question, Asked: time.Since(f.epoch)}) }

func (f *front) onMessage(m message) {
	switch {
	case m.Kind == granted:
		f.env = m.Env
		f.ask(mayStart)
		return
	case m.Kind == finished:
		if f.child != 0 { // this process froze as it forked, and the keeper gave up on it
			f.tree.kill()
		}
		f.finished, f.tree = true, tree{}
		for _, disarm := range f.tripwires {
			disarm()
		}
		f.poll.Stop()
		f.expiry.Stop()
		return
	case m.Asked < f.wokeAt:
		return
	case m.Kind == mayStart:
		for len(f.signals) > 0 { // the command never starts after a signal to end
			f.onSignal((<-f.signals).(syscall.Signal))
		}
	}
	left := m.Asked + m.Left - time.Since(f.epoch)
	if left <= 0 {
		f.expire()
		return
	}
	f.expiry.Reset(left)
	f.poll.Reset(max(left/8, drainPoll))
	if m.Kind == mayStart && f.gaveUp == 0 && f.keeper != 0 {
		f.start()
	} else if m.Kind == mayResume {
		f.resume()
	}
}

// expire acts for a keeper that is late or frozen.
func (f *front) expire() {
	f.tree.kill()
	f.link.send(message{Kind: overdue})
	f.signalKeeper(syscall.SIGCONT)
}

func (f *front) start() {
	guarded := newTree(os.Getpid(), f.keeper)
	f.tripwires = append(f.tripwires, armTripwire(guarded.first))
	f.tty.first, f.tty.borrower = f.keeper, f.keeper
	maps.Copy(f.env, f.tty.bequest())
	// Descriptors above 2 that dibs inherited are not close-on-exec, so they pass through.
	attr := &syscall.ProcAttr{Env: environ(f.env), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Pgid: f.keeper}}
	dieWithParent(attr.Sys)
	f.tty.prepare(attr.Sys)
	child, err := f.command.spawn(attr)
	if err != nil {
		failure := startError(f.command.Args[0], err)
		f.failure = failure
		f.tty.reclaim(false)
		f.link.send(message{Kind: exited, Status: failure.Status()})
		return
	}
	f.link.send(message{Kind: started, PID: child})
	guarded.own = processGroup(child)
	f.child, f.tree, f.startedAt = child, guarded, time.Now()
	f.tripwires = append(f.tripwires, armTripwire(guarded.own))
	f.postWitness()
	f.follow()
}

// reap collects every child that has news, adopted orphans included.
func (f *front) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		ended := status.Exited() || status.Signaled()
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid == f.keeper && ended:
			f.keeper, f.keeperStatus = 0, status
		case pid == f.witness.pid:
			f.onWitness(status)
		case pid == f.child && ended:
			f.onExit(status)
		case pid == f.child:
			f.onStop(stopSignal(status))
		}
	}
}

func (f *front) onExit(status syscall.WaitStatus) {
	f.child, f.childStatus = 0, status
	f.tty.reclaim(status.Signaled())
	f.dismissWitness()
	f.link.send(message{Kind: exited, Status: shellStatus(status), Interrupted: f.interrupted || status.Signaled()})
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// conclude gives the keeper's status, which is the command's unless the lock failed.
func (f *front) conclude() (int, error) {
	f.tty.reclaim(true)
	signal.Ignore(syscall.SIGTTOU) // there may be an error to print
	status := shellStatus(f.keeperStatus)
	switch {
	case f.gaveUp != 0:
		status = 128 + int(f.gaveUp)
	case f.keeperStatus.Signaled() || f.tree.exists():
		return StatusLost, errKeeperDied
	}
	diedOfInterrupt := f.gaveUp == syscall.SIGINT || f.childStatus.Signaled() && status == 128+int(syscall.SIGINT)
	if diedOfInterrupt && (f.gotInt || f.tty.exists()) {
		dieOfInterrupt()
	}
	return status, f.failure
}
