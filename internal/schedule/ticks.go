package schedule

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Call is one call of OncePer.
type Call struct {
	Period // the period that the call is for
	At     time.Time
	Length time.Duration

	number   uint64    // its position among the calls that Ticks.Note has seen, or 0 if no scheduler made it
	previous time.Time // that scheduler's last tick for the key, or zero
}

// NewCall places a call in its period, which is the next one if that is about to begin.
func NewCall(at time.Time, length time.Duration, zone *time.Location) Call {
	return Call{Period: PeriodAround(at.Add(Early(length)), length, zone), At: at, Length: length}
}

// Beginning returns the period that the call's run counts for if it begins now, and the instant to record for
// its success. Neither moves back if the clock was set back.
func (c Call) Beginning(now time.Time) (own Period, mark time.Time) {
	own = c.Period
	if !now.Before(c.End) {
		own = PeriodAround(now, c.Length, c.Start.Location())
	}
	mark = slices.MaxFunc([]time.Time{now, c.At, own.Start}, time.Time.Compare)
	// A later mark would pass for an early tick of the next period.
	return own, slices.MinFunc([]time.Time{mark, own.End.Add(-Early(c.Length) - time.Nanosecond)}, time.Time.Compare)
}

// DoneBy reports whether a success that was recorded as last makes the call needless.
func (c Call) DoneBy(last time.Time) bool {
	from := c.Start
	if c.At.Before(from) { // an earlier release records an early tick at the time that it came
		from = from.Add(-Early(c.Length))
	}
	return !last.Before(from) && !c.followsShortDay(last)
}

// repeats reports whether the call's scheduler has ticked in this period before.
func (c Call) repeats() bool { return !c.previous.Before(c.Start.Add(-Early(c.Length))) }

// followsShortDay reports whether the change to summer time has pulled this tick into the period of the one
// before. A scheduler does not reveal its zone, so the evidence is its own previous tick. A process that has
// seen no tick assumes the host's zone, which is the schedulers' default.
func (c Call) followsShortDay(last time.Time) bool {
	if c.number == 0 || c.Length < 2*time.Hour {
		return false
	}
	if c.repeats() {
		shortest := (c.Length - time.Hour) / 10 * 9
		return c.At.Sub(c.previous) >= shortest && c.At.Sub(last) >= shortest
	}
	wallElapsed := wallClock(c.At.Local()).Sub(wallClock(last.Local()))
	return wallElapsed > c.At.Sub(last) && (wallElapsed-c.Length).Abs() < time.Minute
}

// Ticks is one client's memory of its schedulers' last tick for each key.
type Ticks struct {
	mu      sync.Mutex
	last    map[string]Call
	noted   uint64
	sweepAt int
}

// Note remembers c as a scheduler's tick for key, and returns c with the time of the tick before it filled in.
func (t *Ticks) Note(key string, c Call) Call {
	const fewKeys = 1000
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil {
		t.last = map[string]Call{}
	}
	if len(t.last) > max(t.sweepAt, fewKeys) { // one-off jobs each have a key of their own, which would pile up
		maps.DeleteFunc(t.last, func(_ string, old Call) bool { return c.At.Sub(old.End) > old.Length })
		t.sweepAt = 2 * len(t.last)
	}
	t.noted++
	c.number, c.previous = t.noted, t.last[key].At
	t.last[key] = c
	return c
}

// WhyDropped returns an error if a skipped tick may differ from the tick that ran, and so may have run nowhere.
// last is the key's last success, or zero if the key was busy.
func (t *Ticks) WhyDropped(key string, c Call, last time.Time) error {
	t.mu.Lock()
	if later := t.last[key]; later.number != c.number && later.Start.Equal(c.Start) { // a later tick may have overtaken this one
		c.previous = later.At
	}
	t.mu.Unlock()
	switch {
	case c.repeats() && !c.followsShortDay(c.previous):
		return fmt.Errorf("the key had another tick at %s, in the same period of %v: give each job a name of its own, and a period no longer than the time between its ticks",
			c.previous.Format(time.RFC3339), c.Length)
	case c.previous.IsZero() && !last.IsZero() && c.At.Sub(last) > c.Length/4:
		return fmt.Errorf("the key ran at %s, in the same period of %v, and this process is too new to tell whether that was for the same tick",
			last.Local().Format(time.RFC3339), c.Length)
	}
	return nil
}
