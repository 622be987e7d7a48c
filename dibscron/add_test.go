package dibscron_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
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

// runFor runs the schedulers side by side.
func runFor(d time.Duration, schedulers ...*cron.Cron) {
	for _, c := range schedulers {
		c.Start()
	}
	time.Sleep(d)
	var stopping []context.Context
	for _, c := range schedulers {
		stopping = append(stopping, c.Stop())
	}
	for _, stopped := range stopping {
		<-stopped.Done()
	}
}

func add(t *testing.T, c *cron.Cron, locks *dibs.Client, spec string, fn func(context.Context) error, opts ...dibs.Option) *cron.Cron {
	t.Helper()
	if _, err := dibscron.Add(c, locks, "k", spec, fn, opts...); err != nil || len(c.Entries()) != 1 {
		t.Fatalf("got %v, and the entries %v", err, c.Entries())
	}
	return c
}

// fastClock is the parser of a host whose clock is ahead.
type fastClock struct {
	cron.Schedule
	by time.Duration
}

func (f fastClock) Next(t time.Time) time.Time { return f.Schedule.Next(t.Add(f.by)).Add(-f.by) }

// skewed runs a scheduler's jobs, on a scheduler whose ticks are up to 10 s early or minutes late.
func skewed(r *rand.Rand, c *cron.Cron) *cron.Cron {
	const early = 10 * time.Second
	var mu sync.Mutex
	host, entry := cron.New(cron.WithLocation(c.Location())), c.Entries()[0]
	host.Schedule(fastClock{entry.Schedule, early}, cron.FuncJob(func() {
		mu.Lock()
		delay := early + calendar.Skew(r, early, 10*time.Minute)
		mu.Unlock()
		time.Sleep(delay)
		entry.Job.Run()
	}))
	return host
}

func TestThreeSchedulersRunEachTickThatOneWouldRunAlone(t *testing.T) {
	total := 0
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone, expression := calendar.Zone(calendar.Zones[int(seed)%len(calendar.Zones)]), calendar.NewCron(r)
		spec := expression.Text
		synctest.Test(t, func(t *testing.T) {
			var want, got []time.Time
			log, strays := logged.Default(t), 0
			alone := cron.New(cron.WithLocation(zone))
			var mu sync.Mutex
			_, _ = alone.AddFunc(spec, func() {
				mu.Lock()
				defer mu.Unlock()
				if expression.Matches(time.Now().In(zone)) {
					want = append(want, time.Now())
				} else { // the scheduler misses that a day has ended if summer time skips midnight
					strays++
				}
			})
			hosts, store := []*cron.Cron{alone}, dibstest.NewStore(t)
			for host := range uint64(3) {
				hosts = append(hosts, skewed(rand.New(rand.NewPCG(seed, 1+host)), add(t, cron.New(cron.WithLocation(zone)), store.Client(), spec, func(context.Context) error {
					if tick := time.Now().Add(10 * time.Second).Truncate(15 * time.Minute); expression.Matches(tick.In(zone)) {
						got = append(got, tick)
					}
					return nil
				})))
			}
			for _, day := range calendar.AwkwardDays(r, zone) {
				time.Sleep(time.Until(day.Add(-26*time.Hour + 11*time.Minute)))
				runFor(52*time.Hour, hosts...)
			}
			total += len(got)
			if !slices.EqualFunc(got, want, time.Time.Equal) || log.Lines("") > 3*strays {
				t.Fatalf("seed %d, %q in %v: it ran for\n%v, want\n%v\n%s", seed, spec, zone, got, want, log)
			}
		})
	}
	if total < 1000 {
		t.Errorf("only %d ticks ran", total)
	}
}

func TestEveryHasTheSameTicksOnHostsThatStartApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		var hosts sync.WaitGroup
		store := dibstest.NewStore(t)
		for range 3 {
			time.Sleep(13 * time.Minute)
			c := add(t, cron.New(), store.Client(), "@every 1h", func(context.Context) error { runs.Add(1); return nil })
			hosts.Go(func() { runFor(10*time.Hour, c) })
		}
		hosts.Wait()
		if runs.Load() != 10 {
			t.Errorf("it ran %d times", runs.Load())
		}
	})
}

func TestAnotherHostTakesOverATickThatFailsAndTheFailureIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, store, runs := logged.Default(t), dibstest.NewStore(t), 0
		var hosts []*cron.Cron
		for range 3 {
			hosts = append(hosts, add(t, cron.New(cron.WithSeconds()), store.Client(), "30 * * * * *", func(context.Context) error {
				time.Sleep(time.Second)
				runs++
				if runs == 1 {
					return errors.New("the disk is full")
				}
				return nil
			}))
		}
		runFor(time.Minute, hosts...)
		if runs != 2 || log.Lines("") != 1 || log.Lines("the disk is full") != 1 {
			t.Fatalf("it ran %d times, and logged:\n%s", runs, log)
		}
		store.Down()
		runFor(time.Minute, hosts...)
		if log.Lines("unavailable") != 3 {
			t.Fatalf("an outage logged:\n%s", log)
		}
	})
}

func TestATickWaitsForASlowRunOrIsDroppedAloud(t *testing.T) {
	for _, c := range []struct {
		wait          dibs.Option
		runs, dropped int
	}{{dibs.Option{}, 4, 0}, {dibs.WithWait(0), 2, 2}} {
		synctest.Test(t, func(t *testing.T) {
			log, runs := logged.Default(t), 0
			runFor(4*time.Minute+time.Second, add(t, cron.New(), dibstest.NewStore(t).Client(), "* * * * *", func(context.Context) error {
				runs++
				time.Sleep(70 * time.Second)
				return nil
			}, c.wait))
			if runs != c.runs || log.Lines("had not ended") != c.dropped {
				t.Errorf("it ran %d times, and logged:\n%s", runs, log)
			}
		})
	}
}

func TestATickThatALaterOneHasOvertakenIsDroppedAloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, locks, fn := logged.Default(t), dibstest.NewStore(t).Client(), func(context.Context) error { return nil }
		if _, err := locks.OnceAt(t.Context(), "k", time.Now().Add(time.Hour), time.Hour, fn); err != nil {
			t.Fatal(err)
		}
		runFor(90*time.Second, add(t, cron.New(), locks, "* * * * *", fn))
		if log.Lines("the later tick") != 1 {
			t.Errorf("it logged:\n%s", log)
		}
	})
}

func TestATickIsDroppedAloudBehindARunThatLeavesNoHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, store := logged.Default(t), dibstest.NewStore(t)
		go func() {
			_, _ = store.Client().Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
				time.Sleep(80 * time.Second)
				return nil, errors.New("it only keeps the key busy")
			})
		}()
		c := add(t, cron.New(), store.Client(), "* * * * *", func(context.Context) error { return nil }, dibs.WithWait(0))
		runFor(90*time.Second, c)
		if log.Lines("no run for this tick") != 1 {
			t.Errorf("it logged:\n%s", log)
		}
	})
}

func TestASecondRunForOneTickIsDroppedAloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := logged.Default(t)
		job := add(t, cron.New(), dibstest.NewStore(t).Client(), "@daily", func(context.Context) error { return nil }).Entries()[0].Job
		job.Run()
		job.Run()
		if log.Lines("fall on one tick") != 1 {
			t.Errorf("it logged:\n%s", log)
		}
	})
}

type jittery struct{}

func (jittery) Parse(string) (cron.Schedule, error) { return jittery{}, nil }
func (jittery) Next(t time.Time) time.Time          { return t.Add(time.Hour) }

func TestAddRefusesWhatCouldNotRun(t *testing.T) {
	locks, fn := dibstest.NewStore(t).Client(), func(context.Context) error { return nil }
	for want, c := range map[string]struct {
		cron      *cron.Cron
		key, spec string
		fn        func(context.Context) error
	}{
		"5 fields":        {cron.New(), "k", "0 6 * *", fn},
		"no tick":         {cron.New(), "k", "0 0 30 2 *", fn},
		"key is empty":    {cron.New(), "", "@daily", fn},
		"nil":             {cron.New(), "k", "@daily", nil},
		"would not agree": {cron.New(cron.WithParser(jittery{})), "k", "@daily", fn},
	} {
		if _, err := dibscron.Add(c.cron, locks, c.key, c.spec, c.fn); !errors.Is(err, dibs.ErrInvalid) || !strings.Contains(err.Error(), want) || len(c.cron.Entries()) > 0 {
			t.Errorf("got %v, want %q and no entry", err, want)
		}
	}
}

func TestAJobKeepsItsOptionsWhenTheirSliceIsReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ran, opts := cron.New(), false, []dibs.Option{dibs.WithTTL(time.Minute)}
		if _, err := dibscron.Add(c, dibstest.NewStore(t).Client(), "k", "@hourly", func(context.Context) error {
			ran = true
			return nil
		}, opts...); err != nil {
			t.Fatal(err)
		}
		opts[0] = dibs.WithTTL(-1)
		runFor(90*time.Minute, c)
		if !ran {
			t.Error("the job did not run")
		}
	})
}
