//go:build unix

package history

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Time is a reading of the system's monotonic clock, which all processes share.
type Time int64

// Never is later than any reading.
const Never Time = math.MaxInt64

// Go counts its monotonic readings from the start of the process. The tightest of
// many brackets ties them to the system's, to within a microsecond.
var origin, originTime = func() (origin time.Time, reading Time) {
	tightest := time.Duration(math.MaxInt64)
	for range 1000 {
		var spec unix.Timespec
		before := time.Now()
		if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &spec); err != nil {
			panic(err)
		}
		if bracket := time.Since(before); bracket < tightest {
			tightest, origin, reading = bracket, before.Add(bracket/2), Time(spec.Nano())
		}
	}
	return origin, reading
}()

// At converts a time that has a monotonic reading.
func At(t time.Time) Time { return originTime.Add(t.Sub(origin)) }

// Now reads the clock.
func Now() Time { return At(time.Now()) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
