// Package schedule is the calendar and the history behind OncePer and OnceAt. It does
// no I/O and reads no clock.
package schedule

import (
	"sort"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	day       = 24 * time.Hour
	maxPeriod = 10 * 366 * day

	// MaxEarly is how long before its time a tick still counts as that tick.
	MaxEarly = 10 * time.Second
)

// Period is the time from one tick up to the next. End is zero if that is not known.
type Period struct{ Start, End time.Time }

// Keep is how long a success in p is remembered from now: past the end, for hosts that are late.
func (p Period) Keep(now time.Time) time.Duration {
	return max(p.End.Sub(now), 0) + max(p.End.Sub(p.Start), time.Hour)
}

// Early returns how long before its time a tick may come, for ticks that are gap apart.
func Early(gap time.Duration) time.Duration { return min(gap/10, MaxEarly) }

// CheckLength returns an ErrInvalid unless a job can run once in each period of this length.
func CheckLength(length time.Duration) error {
	if length < time.Second || length > maxPeriod {
		return driver.Invalidf("the period is %v, and must be from 1s to 10 years", length)
	}
	return nil
}

// CheckZone returns an ErrInvalid unless periods of this length can follow the zone's clock.
func CheckZone(length time.Duration, zone *time.Location) error {
	epoch := time.Unix(0, 0).In(zone)
	_, changes := epoch.ZoneBounds()
	isUTC := changes.IsZero() && wallClock(epoch).Equal(epoch) // by any of its names
	if length%day != 0 && day%length != 0 && !isUTC {
		return driver.Invalidf("periods of %v cannot follow the clock in %v, since they are neither whole days nor divide a day", length, zone)
	}
	return nil
}

// PeriodAround returns the period of this length that t is in.
func PeriodAround(t time.Time, length time.Duration, zone *time.Location) Period {
	t = t.In(zone)
	switch {
	case length%day == 0:
		first := floor(Reached(t), length)
		return Period{FirstAt(first, zone), FirstAt(first.Add(length), zone)}
	case day%length == 0:
		start := startInDay(t, length)
		return Period{start, firstAfter(t, func(later time.Time) bool { return startInDay(later, length).After(start) })}
	}
	start := floor(t, length)
	return Period{start, start.Add(length)}
}

// floor rounds down to a multiple of length from the Unix epoch.
func floor(t time.Time, length time.Duration) time.Time {
	return t.Add(-time.Duration(t.UnixNano()) % length)
}

// startInDay returns when the clock last showed a multiple of length, or jumped over
// one. An hour that is repeated begins its periods again, as it does an hourly job's.
func startInDay(t time.Time, length time.Duration) time.Time {
	boundary := floor(wallClock(t), length)
	start := t.Add(boundary.Sub(wallClock(t)))
	changed, _ := t.ZoneBounds()
	if !start.Before(changed) {
		return start
	}
	before := changed.Add(-time.Nanosecond)
	if wallClock(before).Before(boundary) {
		return changed
	}
	return startInDay(before, length)
}

// firstAfter returns the first instant within three days after t at which is reports true. is must stay true
// from then on.
func firstAfter(t time.Time, is func(time.Time) bool) time.Time {
	const span = 3 * day
	seconds := sort.Search(int(span/time.Second), func(n int) bool { return is(t.Add(time.Duration(n+1) * time.Second)) })
	t = t.Add(time.Duration(seconds) * time.Second)
	return t.Add(time.Duration(sort.Search(int(time.Second), func(n int) bool { return is(t.Add(time.Duration(n))) })))
}
