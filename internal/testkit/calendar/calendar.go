// Package calendar draws awkward zones, days and schedules for the tests of scheduled jobs.
package calendar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the host may have none
)

// Zones have summer time in both hemispheres, at midnight, by half an hour, or not at all.
var Zones = []string{
	"UTC", "Europe/London", "Europe/Berlin", "America/New_York", "America/Havana", "America/Santiago",
	"America/St_Johns", "Asia/Kathmandu", "Australia/Sydney", "Australia/Lord_Howe", "Pacific/Chatham",
}

// Zone panics for a name that is unknown.
func Zone(name string) *time.Location {
	zone, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return zone
}

// Pick returns one of the choices.
func Pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// AwkwardDays returns, in order, a year's changes of summer time in zone, and the ends of
// February, of the year and of another month.
func AwkwardDays(r *rand.Rand, zone *time.Location) (days []time.Time) {
	year := 2012 + r.IntN(60) // before that, St. John's changed between the quarters of an hour
	for _, month := range []time.Month{time.March, time.Month(6 + r.IntN(3)), 13} {
		days = append(days, time.Date(year, month, 1, 0, 0, 0, 0, zone))
	}
	for t := time.Date(year, 1, 1, 12, 0, 0, 0, zone); t.Year() == year; t = t.Add(24 * time.Hour) {
		if Offset(t) != Offset(t.Add(24*time.Hour)) {
			days = append(days, t.Add(12*time.Hour))
		}
	}
	slices.SortFunc(days, time.Time.Compare)
	return days
}

// Offset is how far t's zone is ahead of UTC.
func Offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// Skew is how far a replica's tick is off: up to early before its time, or up to late after it.
func Skew(r *rand.Rand, early, late time.Duration) time.Duration {
	upTo := func(limit time.Duration) time.Duration { return time.Duration(r.Int64N(int64(limit) + 1)) }
	return Pick(r, -early, -upTo(early), 0, upTo(late), late)
}

// Cron is an expression whose ticks are at least 15 minutes apart, with the values of its fields.
type Cron struct {
	Text                           string
	minutes, hours, days, weekdays []int // nil for all
	FollowsClock                   bool  // its minute or hour begins with *
}

// NewCron favours the small hours and the ends of months.
func NewCron(r *rand.Rand) (c Cron) {
	c.minutes = Pick(r, []int{0}, []int{30}, []int{15 * r.IntN(4)}, []int{15, 45})
	c.hours = Pick(r, nil, []int{0}, []int{1}, []int{2}, []int{23}, []int{1, 2, 3}, []int{13, 21}, []int{r.IntN(24)})
	c.days = Pick(r, nil, nil, nil, []int{1}, []int{31}, []int{1, 28, 29, 30})
	c.weekdays = Pick(r, nil, nil, nil, []int{0}, []int{1, 2, 3, 4, 5})
	minutes, hours := list(c.minutes), list(c.hours)
	if r.IntN(5) == 0 {
		minutes, c.minutes = "*/30", []int{0, 30}
	}
	if r.IntN(5) == 0 {
		hours, c.hours = "*/6", []int{0, 6, 12, 18}
	}
	c.Text = fmt.Sprintf("%s %s %s * %s", minutes, hours, list(c.days), list(c.weekdays))
	c.FollowsClock = minutes[0] == '*' || hours[0] == '*'
	return c
}

func list(values []int) string {
	if values == nil {
		return "*"
	}
	var words []string
	for _, value := range values {
		words = append(words, strconv.Itoa(value))
	}
	return strings.Join(words, ",")
}

// Matches reports whether a clock that shows t starts the job.
func (c Cron) Matches(t time.Time) bool {
	has := func(values []int, value int) bool { return values == nil || slices.Contains(values, value) }
	day, weekday := has(c.days, t.Day()), has(c.weekdays, int(t.Weekday()))
	either := c.days != nil && c.weekdays != nil
	return has(c.minutes, t.Minute()) && has(c.hours, t.Hour()) && (day && weekday || either && (day || weekday))
}
