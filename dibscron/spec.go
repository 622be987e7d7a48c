package dibscron

import (
	"time"

	"github.com/robfig/cron/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/schedule"
)

// parse reads spec as c does. Its parser is private, so an idle job is added and removed.
func parse(c *cron.Cron, spec string) (cron.Schedule, error) {
	id, err := c.AddFunc(spec, func() {})
	if err != nil {
		return nil, driver.Invalidf("the schedule %q: %w", spec, err)
	}
	ticks := c.Entry(id).Schedule
	c.Remove(id)
	if every, ok := ticks.(cron.ConstantDelaySchedule); ok {
		return aligned(every.Delay), schedule.CheckLength(every.Delay)
	}
	_, standard := ticks.(*cron.SpecSchedule)
	switch next := ticks.Next(time.Now().In(c.Location())); {
	case next.IsZero():
		return nil, driver.Invalidf("the schedule %q has no tick to come", spec)
	case !standard && !ticks.Next(next.Add(-time.Nanosecond)).Equal(next):
		return nil, driver.Invalidf("the ticks of the schedule %q depend on when it is asked, so hosts would not agree on them", spec)
	}
	return ticks, nil
}

// aligned is an "@every" schedule that counts from the Unix epoch, so that every process has the same ticks.
type aligned time.Duration

func (a aligned) Next(t time.Time) time.Time {
	return schedule.PeriodAround(t.Round(0), time.Duration(a), time.UTC).End
}
