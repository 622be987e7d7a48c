package dibs_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // the host may have none

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/calendar"
)

// A bubble's clock starts at 2000-01-01 00:00 UTC, a Saturday.

// job notes the periods that it ran for.
type job struct {
	takes time.Duration

	mu     sync.Mutex
	starts []string
}

func (j *job) run(_ context.Context, start time.Time) error {
	j.mu.Lock()
	j.starts = append(j.starts, start.Format("01-02 15:04 -07"))
	j.mu.Unlock()
	time.Sleep(j.takes)
	return nil
}

func (f fixture) wantStarts(j *job, want ...string) {
	f.Helper()
	if !slices.Equal(j.starts, want) {
		f.Fatalf("it ran for %q, want %q", j.starts, want)
	}
}

func (f fixture) oncePer(c *dibs.Client, period time.Duration, j *job) bool {
	f.Helper()
	ran, err := c.OncePer(bg, "k", period, j.run)
	if err != nil {
		f.Error(err)
	}
	return ran
}

func TestAShortJobRunsOnceAPeriodOnHostsThatCallSecondsApart(t *testing.T) {
	inBubble(t, func(f fixture) {
		j := &job{takes: 200 * time.Millisecond}
		var hosts sync.WaitGroup
		for host := range 3 {
			c, _ := f.client()
			hosts.Go(func() {
				for hour := range 3 {
					time.Sleep(time.Until(time.Date(2000, 1, 1, hour, 0, (host+hour)%3*4, 0, time.UTC)))
					f.oncePer(c, time.Hour, j)
				}
			})
		}
		hosts.Wait()
		f.wantStarts(j, "01-01 00:00 +00", "01-01 01:00 +00", "01-01 02:00 +00")
	})
}

func TestCallsDoNotPileUpBehindARunThatOutlastsItsPeriod(t *testing.T) {
	inBubble(t, func(f fixture) {
		j := &job{takes: 210 * time.Second}
		var calls sync.WaitGroup
		for range 4 { // in minutes 0 to 3
			for range 2 {
				c, _ := f.client()
				calls.Go(func() { f.oncePer(c, time.Minute, j) })
			}
			time.Sleep(time.Minute)
		}
		calls.Wait()
		f.wantStarts(j, "01-01 00:00 +00", "01-01 00:03 +00")
	})
}

func TestTheNextCallerRunsAfterAFailureOrADeath(t *testing.T) {
	inBubble(t, func(f fixture) {
		dying, link := f.client()
		c, _ := f.client()
		ran, err := c.OncePer(bg, "k", time.Hour, func(context.Context, time.Time) error { return errDown })
		f.want(err, errDown)
		if !ran {
			f.Fatal("a run that failed did run")
		}
		done := start(func() error {
			_, err := dying.OncePer(bg, "k", time.Hour, func(ctx context.Context, _ time.Time) error {
				link.down.Store(true)
				<-ctx.Done()
				return nil
			})
			return err
		})
		j := &job{}
		if !f.oncePer(c, time.Hour, j) || f.oncePer(c, time.Hour, j) {
			f.Fatalf("it ran for %v", j.starts)
		}
		f.want(<-done, dibs.ErrLost)
	})
}

func TestADailyJobNeitherSkipsNorRepeatsWhenSummerTimeChanges(t *testing.T) {
	for _, c := range []struct {
		zone, from string
		want       []string
	}{
		{"Europe/Berlin", "2026-03-28", []string{"03-28 00:00 +01", "03-29 00:00 +01", "03-30 00:00 +02"}},
		{"Europe/Berlin", "2026-10-24", []string{"10-24 00:00 +02", "10-25 00:00 +02", "10-26 00:00 +01"}},
		{"America/Havana", "2024-03-09", []string{"03-09 00:00 -05", "03-10 01:00 -04", "03-11 00:00 -04"}}, // no midnight
		{"America/Havana", "2024-11-02", []string{"11-02 00:00 -04", "11-03 00:00 -04", "11-04 00:00 -05"}}, // two
		{"Pacific/Kiritimati", "2026-01-01", []string{"01-01 00:00 +14", "01-02 00:00 +14", "01-03 00:00 +14"}},
	} {
		inBubble(t, func(f fixture) {
			zone, err := time.LoadLocation(c.zone)
			f.want(err, nil)
			from, err := time.ParseInLocation(time.DateOnly, c.from, zone)
			f.want(err, nil)
			client, _ := f.client(dibs.WithLocation(zone))
			j := &job{}
			for time.Sleep(time.Until(from)); time.Now().Before(from.AddDate(0, 0, 3)); time.Sleep(30 * time.Minute) {
				f.oncePer(client, 24*time.Hour, j)
			}
			f.wantStarts(j, c.want...)
		})
	}
}

func TestWeeksBeginOnThursdayAndARecordIsKeptOnePeriodMore(t *testing.T) {
	inBubble(t, func(f fixture) {
		const week = 7 * 24 * time.Hour
		c, _ := f.client()
		j := &job{}
		f.oncePer(c, week, j)
		f.wantStarts(j, "12-30 00:00 +00")
		result, found, err := c.Recall(bg, "k")
		f.want(err, nil)
		if !found || string(result.Value) != "2000-01-01T00:00:00.000000000Z" || result.Remaining != 5*24*time.Hour+week {
			f.Fatalf("found %v: %s for %v", found, result.Value, result.Remaining)
		}
	})
}

func TestOncePerRefusesBadInputAndAKeyOfOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		j := &job{}
		for _, period := range []time.Duration{-time.Hour, 0, 999 * time.Millisecond, 11 * 366 * 24 * time.Hour} {
			_, err := c.OncePer(bg, "k", period, j.run)
			f.want(err, dibs.ErrInvalid)
		}
		_, noZone := c.OncePer(bg, "k", time.Hour, j.run, dibs.WithLocation(nil))
		_, noFunc := c.OncePer(bg, "k", time.Hour, nil)
		_, shared := c.OncePer(bg, "k", time.Hour, j.run, dibs.WithShared())
		for _, err := range []error{noZone, noFunc, shared} {
			f.want(err, dibs.ErrInvalid)
		}
		if link.acquires.Load() > 0 {
			f.Fatal("the store was asked")
		}

		work := func(context.Context) ([]byte, error) { return nil, nil }
		f.oncePer(c, time.Hour, j)
		_, onPeriod := c.Once(bg, "k", time.Hour, work)
		_, _ = c.Once(bg, "other", time.Hour, work)
		_, onResult := c.OncePer(bg, "other", time.Hour, j.run)
		if both := errors.Join(onPeriod, onResult); !errors.Is(onPeriod, dibs.ErrInvalid) || strings.Count(both.Error(), "in use by Once") != 2 {
			f.Fatalf("got %v", both)
		}
	})
}

func TestRecallShowsAResultAndForgetLetsItsKeyRunAgain(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		wantForgotten := func(want bool) {
			if forgotten, err := c.Forget(bg, "k"); forgotten != want || err != nil {
				f.Errorf("forgotten: %v, %v", forgotten, err)
			}
		}
		for _, value := range []string{"first", "second"} {
			_, err := c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) {
				if _, found, err := c.Recall(bg, "k"); found || err != nil {
					f.Errorf("a run in progress is found: %v, %v", found, err)
				}
				wantForgotten(false)
				return []byte(value), nil
			})
			f.want(err, nil)
			time.Sleep(time.Minute)
			if result, found, err := c.Recall(bg, "k"); !found || string(result.Value) != value || result.Remaining != 59*time.Minute {
				f.Fatalf("got %+v, %v", result, err)
			}
			wantForgotten(true)
		}
		_, err := c.Forget(bg, "")
		f.want(err, dibs.ErrInvalid)
	})
}

func TestAnEarlyTickRunsOnceForThePeriodThatItWasMeantFor(t *testing.T) {
	for period, early := range map[time.Duration]time.Duration{24 * time.Hour: 10 * time.Second, time.Minute: 6 * time.Second} {
		inBubble(t, func(f fixture) {
			c, _ := f.client()
			j, next := &job{}, time.Now().Add(period)
			var ran []bool
			for _, at := range []time.Duration{-period, -early - time.Nanosecond, -early, -time.Second, 0} {
				time.Sleep(time.Until(next.Add(at)))
				ran = append(ran, f.oncePer(c, period, j))
			}
			if want := []bool{true, false, true, false, false}; !slices.Equal(ran, want) {
				f.Errorf("whether it ran is %v, want %v", ran, want)
			}
			f.wantStarts(j, "01-01 00:00 +00", next.UTC().Format("01-02 15:04 -07"))
		})
	}
}

func TestAZoneIsRefusedForAPeriodThatCannotFollowIt(t *testing.T) {
	inBubble(t, func(f fixture) {
		london, j := dibs.WithLocation(calendar.Zone("Europe/London")), &job{}
		c, _ := f.client(dibs.WithLocation(calendar.Zone("Europe/Berlin")))
		for _, period := range []time.Duration{7 * time.Hour, 36 * time.Hour} {
			_, err := c.OncePer(bg, "k", period, j.run, london)
			f.want(err, dibs.ErrInvalid)
		}
		if !f.oncePer(c, 7*time.Hour, j) {
			f.Error("the client's default kept the job from running")
		}
	})
}

// boundaries reads the clock each quarter of an hour. A period begins when it shows a
// multiple of the length or has jumped over one, but a day begins only once.
func boundaries(from, to time.Time, length time.Duration) (ticks []time.Time) {
	const step = 15 * time.Minute
	reading := func(t time.Time) time.Duration { return time.Duration(t.UnixNano()) + calendar.Offset(t) }
	highest := reading(from)
	for t := from.Add(step); t.Before(to); t = t.Add(step) {
		if reading(t)/length > highest/length || length < 24*time.Hour && reading(t)%length == 0 {
			ticks = append(ticks, t)
		}
		highest = max(highest, reading(t))
	}
	return ticks
}

func TestThreeReplicasRunEachPeriodOnceAllYearRound(t *testing.T) {
	for seed := range uint64(22) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone := calendar.Zone(calendar.Zones[int(seed)%len(calendar.Zones)])
		length := calendar.Pick[time.Duration](r, 1, 2, 4, 6, 12, 24, 24, 48) * time.Hour
		inBubble(t, func(f fixture) {
			var want, got []time.Time
			for _, day := range calendar.AwkwardDays(r, zone) {
				for _, tick := range boundaries(day.Add(-26*time.Hour), day.Add(50*time.Hour), length) {
					if tick.After(time.Now().Add(time.Minute)) && (want == nil || tick.After(want[len(want)-1])) {
						want = append(want, tick)
					}
				}
			}
			var replicas sync.WaitGroup
			for replica := range uint64(3) {
				c, _ := f.client()
				r := rand.New(rand.NewPCG(seed, 1+replica))
				replicas.Go(func() {
					for _, tick := range want {
						time.Sleep(time.Until(tick.Add(calendar.Skew(r, 10*time.Second, 10*time.Minute))))
						if _, err := c.OncePer(bg, "k", length, func(_ context.Context, start time.Time) error {
							got = append(got, start)
							return nil
						}, dibs.WithLocation(zone)); err != nil {
							f.Error(err)
						}
					}
				})
			}
			replicas.Wait()
			if !slices.EqualFunc(got, want, time.Time.Equal) || len(want) == 0 {
				f.Fatalf("seed %d, every %v in %v: it ran for\n%v, want\n%v", seed, length, zone, got, want)
			}
		})
	}
}
