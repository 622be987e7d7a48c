package cli

import (
	"os"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// cronParser is lenient: where crons disagree on which days an expression means, it has the ticks of all of
// them.
var cronParser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor |
	cron.DowOrDom | cron.LenientSteps | cron.StrictDays | cron.DSTSkip | cron.Extended).WithMaxSearchYears(cronYears)

// cronYears covers the longest wait for a date that falls on a certain weekday.
const cronYears = 40

// crontab is the ticks of an expression, with cron(8)'s rule for summer time. A job at set times of the day
// has one tick in an hour that is repeated, and one right after an hour that is skipped. A job whose minute or
// hour begins with * ticks whenever the clock matches.
type crontab struct {
	spec     *cron.SpecSchedule
	zone     *time.Location
	setTimes bool
}

// parseCron reads an expression in zone. A nil zone means the expression's own, or else the host's.
func parseCron(expression string, zone *time.Location) (crontab, error) {
	fields := strings.Fields(expression)
	expression = strings.Join(fields, " ")
	hasZone := len(fields) > 0 && strings.Contains(fields[0], "TZ=")
	if hasZone {
		fields = fields[1:]
	}
	isWord := len(fields) == 1 && strings.HasPrefix(fields[0], "@")
	parsed, err := cronParser.Parse(expression)
	spec, isCalendar := parsed.(*cron.SpecSchedule)
	switch {
	case hasZone && zone != nil:
		return crontab{}, usagef("the cron expression %q has a zone of its own: leave that out, or --zone", expression)
	case len(fields) > 0 && strings.HasPrefix(fields[0], "@every"):
		return crontab{}, usagef("%q has no set ticks: write --every in place of --cron", expression)
	case len(fields) != 5 && !isWord:
		return crontab{}, invalidf("the cron expression %q needs five fields (minute, hour, day, month, weekday) in quotes, as in '30 6 * * 1-5', or a word such as @daily", expression)
	case err != nil:
		return crontab{}, invalidf("the cron expression %q: %w", expression, err)
	case !isCalendar:
		return crontab{}, invalidf("the cron expression %q has no ticks", expression)
	}
	if zone == nil {
		zone = spec.Location
	}
	const allHours = 1<<24 - 1
	hourly := spec.Hour&allHours == allHours
	wildcard := len(fields) > 1 && (fields[0][0] == '*' || fields[1][0] == '*')
	c := crontab{spec: spec, zone: zone, setTimes: !hourly && !wildcard}
	spec.Location = zone
	if c.setTimes {
		spec.Location = time.UTC // reached and firstAt write a wall-clock reading as a time in UTC
	}
	if tick := c.tickAt(time.Now()); tick.Start.IsZero() || tick.End.IsZero() {
		return crontab{}, invalidf("the cron expression %q has no ticks", expression)
	}
	return c, nil
}

// tickAt returns the tick that a call at now is for, and the one after it.
func (c crontab) tickAt(now time.Time) period {
	at := now.Add(maxEarly).In(c.zone)
	if c.setTimes {
		at = reached(at)
	}
	at = at.Truncate(time.Second)
	tick := period{Start: c.spec.Prev(at.Add(time.Second)), End: c.spec.Next(at)}
	if !c.setTimes || tick.Start.IsZero() || tick.End.IsZero() {
		return tick
	}
	return period{Start: firstAt(tick.Start, c.zone), End: firstAt(tick.End, c.zone)}
}

// cronTick returns the tick that a call at now is for. By default ticks are in the zone that TZ names, which
// most schedulers follow. But cron(8) schedules in the system's zone, and only passes a crontab's TZ on to the
// job. So a call that comes just after a tick in the system's zone, and not after one in TZ's, is for the
// former.
func cronTick(expression string, zone, system *time.Location, now time.Time) (period, error) {
	ticks, err := parseCron(expression, zone)
	if err != nil {
		return period{}, err
	}
	tick := ticks.tickAt(now)
	isFresh := func(p period) bool { return now.Sub(p.Start) < time.Minute }
	if zone != nil || system == nil || isFresh(tick) {
		return tick, nil
	}
	if bySystem, err := cronTick(expression, system, nil, now); err == nil && isFresh(bySystem) {
		return bySystem, nil
	}
	return tick, nil
}

// systemZone returns the zone in /etc/localtime, whatever TZ says, or nil if there is none.
func systemZone() *time.Location {
	data, _ := os.ReadFile("/etc/localtime")
	zone, _ := time.LoadLocationFromTZData("localtime", data)
	return zone
}
