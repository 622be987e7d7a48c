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

// These are Linux's further safeguards. Elsewhere the front and the keeper have
// only each other.

type thawTimer struct{}

func newThawTimer() thawTimer       { return thawTimer{} }
func (thawTimer) set(time.Duration) {}
func (thawTimer) stop()             {}

func adoptOrphans()                            {}
func dieWithParent(*syscall.SysProcAttr)       {}
func armTripwire(processGroup) (disarm func()) { return func() {} }
func markDescendants()                         {}

type kin struct{}

func newKin(int, int) kin             { return kin{} }
func (kin) strays(*tree, reach) []int { return nil }
