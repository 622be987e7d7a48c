package supervise

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func sigaction(sig syscall.Signal, set, old *action) {
	const sigsetSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), sigsetSize, 0, 0)
}

// systemSignals returns PWR and the real-time signals, except those that C libraries reserve.
func systemSignals() []os.Signal {
	signals := []os.Signal{unix.SIGPWR}
	for sig := syscall.Signal(35); sig <= 64; sig++ {
		signals = append(signals, sig)
	}
	return signals
}

// adoptOrphans lets the supervisor reap the command's descendants. In a container there may be no other
// reaper, and the zombies would keep the group alive.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// killOnExit has the kernel kill the group when this process dies, even if the
// renewer is killed with it. Whichever end of the pipe closes first raises the I/O
// signal of the other, and that signal is set to KILL.
func killOnExit(group processGroup) (disarm func()) {
	var terminates [2]int
	if unix.Pipe2(terminates[:], unix.O_CLOEXEC) != nil {
		return func() {}
	}
	set := func(command, value int) {
		for _, fd := range terminates {
			_, _ = unix.FcntlInt(uintptr(fd), command, value)
		}
	}
	set(unix.F_SETSIG, int(unix.SIGKILL))
	set(unix.F_SETOWN, -int(group))
	set(unix.F_SETFL, unix.O_ASYNC)
	return func() { set(unix.F_SETFL, 0) }
}

// wakeTimer has the kernel send this process SIGCONT, so that the renewer can end the command on time even if
// it was stopped along with the supervisor.
type wakeTimer int32

func newWakeTimer() wakeTimer {
	event := struct { // sigevent; SIGEV_SIGNAL is 0
		_      uintptr
		signal int32
		_      [15]int32
	}{signal: int32(unix.SIGCONT)}
	timer := wakeTimer(-1) // if timer_create fails, set and stop fail harmlessly on this ID
	_, _, _ = unix.RawSyscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	return timer
}

func (t wakeTimer) set(after time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(after, minPoll)))}
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(t), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

func (t wakeTimer) stop() { _, _, _ = unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(t), 0, 0) }
