//go:build unix && !linux

package supervise

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

func sigaction(sig syscall.Signal, set, old *action) {
	_, _, _ = syscall.RawSyscall(syscall.SYS_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)))
}

func systemSignals() []os.Signal { return []os.Signal{syscall.SIGINFO} }

// The rest of this file stubs out safeguards that only Linux has. Elsewhere the supervisor and the renewer
// rely on each other alone.

type wakeTimer struct{}

func newWakeTimer() wakeTimer       { return wakeTimer{} }
func (wakeTimer) set(time.Duration) {}
func (wakeTimer) stop()             {}

func adoptOrphans()                           {}
func dieWithParent(*syscall.SysProcAttr)      {}
func killOnExit(processGroup) (disarm func()) { return func() {} }
func tagDescendants()                         {}

type finder struct{}

func newFinder(int, int) finder           { return finder{} }
func (finder) escaped(*tree, scope) []int { return nil }
