package schedule

import "time"

// A reading is what a zone's clock shows. This file writes a reading as a time in UTC, where none is skipped
// or repeated.

// wallClock returns what the clock of t's zone shows at t.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// Reached returns the highest reading that the clock of t's zone has shown by t. It
// stands still during an hour that is repeated.
func Reached(t time.Time) time.Time {
	if changed, _ := t.ZoneBounds(); !changed.IsZero() {
		if before := wallClock(changed.Add(-time.Nanosecond)); before.After(wallClock(t)) {
			return before
		}
	}
	return wallClock(t)
}

// FirstAt returns when the zone's clock first shows a reading, or jumps over it.
// time.Date would not do: it may pick either side of a change of summer time.
func FirstAt(reading time.Time, zone *time.Location) time.Time {
	return firstAfter(reading.Add(-day).In(zone), func(t time.Time) bool { return !Reached(t).Before(reading) })
}
