package dibscron_test

import (
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/dibscron"
	"github.com/dibs/dibs/dibstest"
	"github.com/dibs/dibs/internal/testkit/calendar"
	"github.com/dibs/dibs/internal/testkit/logged"
)

type tally struct{ skips, outages atomic.Int64 }

func (t *tally) Info(string, ...any) { t.skips.Add(1) }

func (t *tally) Error(err error, _ string, _ ...any) {
	if errors.Is(err, dibs.ErrUnavailable) {
		t.outages.Add(1)
	}
}

// startHosts runs job each minute on three schedulers, whose ticks are seconds apart.
func startHosts(t *testing.T, store *dibstest.Store, job func(), log cron.Logger) {
	for host := range 3 {
		scheduler := cron.New(cron.WithSeconds(), cron.WithChain(cron.Recover(cron.DiscardLogger)))
		wrapped := dibscron.Wrap(cron.FuncJob(job), store.Client(), "report", time.Minute, log)
		if _, err := scheduler.AddJob(fmt.Sprintf("%d * * * * *", 1+3*host), wrapped); err != nil {
			t.Fatal(err)
		}
		scheduler.Start()
		t.Cleanup(func() { <-scheduler.Stop().Done() })
	}
}

func TestThreeSchedulersRunAJobOnceAPeriodAndNeverTwiceAtATime(t *testing.T) {
	for takes, want := range map[time.Duration]int64{200 * time.Millisecond: 10, 90 * time.Second: 5} {
		synctest.Test(t, func(t *testing.T) {
			var runs, running atomic.Int64
			var log tally
			startHosts(t, dibstest.NewStore(t), func() {
				defer running.Add(-1)
				runs.Add(1)
				if running.Add(1) > 1 {
					t.Error("two runs overlap")
				}
				time.Sleep(takes)
			}, &log)
			time.Sleep(10 * time.Minute)
			if runs.Load() != want || log.skips.Load() != 30-want {
				t.Errorf("a job of %v ran %d times, and was skipped %d times", takes, runs.Load(), log.skips.Load())
			}
		})
	}
}

func TestAPanicLetsTheNextHostTryAndAnOutageIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		var log tally
		store := dibstest.NewStore(t)
		startHosts(t, store, func() {
			if runs.Add(1) == 1 {
				panic("the first run fails")
			}
		}, &log)
		time.Sleep(time.Minute)
		store.Down()
		time.Sleep(time.Minute)
		if runs.Load() != 2 || log.outages.Load() != 3 {
			t.Errorf("%d runs, and %d outages logged", runs.Load(), log.outages.Load())
		}
	})
}

// errorLog is a cron.Logger that keeps only errors, since the default logger prints only those.
type errorLog struct{ logged.Text }

func (c *errorLog) logger() cron.Logger { return cron.PrintfLogger(log.New(c, "", 0)) }

// wrapped returns three schedulers of one job.
func wrapped(t *testing.T, store *dibstest.Store, zone *time.Location, spec string, period time.Duration, said *errorLog, job func()) (hosts []*cron.Cron) {
	for range 3 {
		host := cron.New(cron.WithLocation(zone))
		if _, err := host.AddJob(spec, dibscron.Wrap(cron.FuncJob(job), store.Client(), "k", period, said.logger())); err != nil {
			t.Fatal(err)
		}
		hosts = append(hosts, host)
	}
	return hosts
}

func TestWrapLosesNoTickToSummerTimeInAZoneThatItIsNotTold(t *testing.T) {
	for spec, c := range map[string]struct {
		period time.Duration
		want   int64
	}{"@daily": {24 * time.Hour, 365}, "0 0,12 * * *": {12 * time.Hour, 730}, "0 0 * * 4": {7 * 24 * time.Hour, 52}} {
		for _, zone := range []string{"Europe/London", "Europe/Berlin"} {
			synctest.Test(t, func(t *testing.T) {
				var runs atomic.Int64
				var said errorLog
				time.Sleep(time.Until(time.Date(2027, 1, 1, 3, 0, 0, 0, time.UTC)))
				runFor(365*24*time.Hour, wrapped(t, dibstest.NewStore(t), calendar.Zone(zone), spec, c.period, &said, func() { runs.Add(1) })...)
				if runs.Load() != c.want || said.String() != "" {
					t.Errorf("%q in %s ran %d times, want %d\n%s", spec, zone, runs.Load(), c.want, &said)
				}
			})
		}
	}
}

func TestAfterARestartOnTheShortDayATickRunsOrIsDroppedAloud(t *testing.T) {
	london, before := calendar.Zone("Europe/London"), time.Local
	t.Cleanup(func() { time.Local = before })
	for host, want := range map[*time.Location]struct{ runs, said int }{london: {2, 0}, time.UTC: {1, 3}} {
		time.Local = host
		synctest.Test(t, func(t *testing.T) {
			var runs atomic.Int64
			var said errorLog
			store := dibstest.NewStore(t)
			time.Sleep(time.Until(time.Date(2026, 3, 28, 18, 0, 0, 0, time.UTC)))
			for range 2 {
				runFor(18*time.Hour, wrapped(t, store, london, "@daily", 24*time.Hour, &said, func() { runs.Add(1) })...)
			}
			if int(runs.Load()) != want.runs || said.Lines("too new to tell") != want.said {
				t.Errorf("on hosts in %v it ran %d times\n%s", host, runs.Load(), &said)
			}
		})
	}
}

func TestWrapSaysWhenTwoTicksShareAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said errorLog
		runFor(24*time.Hour, wrapped(t, dibstest.NewStore(t), time.UTC, "0 13,21 * * *", 12*time.Hour, &said, func() {})...)
		if said.Lines("") != 3 || said.Lines("in the same period of 12h") != 3 {
			t.Errorf("it said:\n%s", &said)
		}
	})
}
