package rig

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleeper waits on a timer that the runtime polls like a socket. The runtime's own timers round an
// idle wait up to a millisecond, and a sleep in the kernel keeps a processor from other goroutines.
type sleeper struct {
	timer *os.File // made by the first sleep
	fd    int
}

func (s *sleeper) sleepUntil(at time.Time) {
	left := time.Until(at)
	if left <= 0 {
		return
	}
	if s.timer == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			panic(err)
		}
		s.timer, s.fd = os.NewFile(uintptr(fd), "timer"), fd
	}
	if err := unix.TimerfdSettime(s.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(left.Nanoseconds())}, nil); err != nil {
		panic(err)
	}
	var expirations [8]byte
	_, _ = s.timer.Read(expirations[:])
}

func (s *sleeper) close() { _ = s.timer.Close() } // a nil file only returns an error
