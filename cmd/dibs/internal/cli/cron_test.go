package cli

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs/dibstest"
	"github.com/dibs/dibs/internal/testkit/calendar"
)

// daemonsTicks plays cron(8), a quarter of an hour at a time. It starts a job at set times for
// each reading that the clock passes for the first time, and any other for what the clock shows.
func daemonsTicks(c calendar.Cron, from, to time.Time) (ticks []time.Time) {
	const step = 15 * time.Minute
	reading := func(t time.Time) time.Time { return t.UTC().Add(calendar.Offset(t)) }
	passed := reading(from)
	for t := from.Add(step); t.Before(to); t = t.Add(step) {
		due := c.FollowsClock && c.Matches(t)
		for passed.Before(reading(t)) {
			passed = passed.Add(step)
			due = due || !c.FollowsClock && c.Matches(passed)
		}
		if due {
			ticks = append(ticks, t)
		}
	}
	return ticks
}

func TestThreeReplicasRunEachTickOnceAllYearRound(t *testing.T) {
	total := 0
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone, expression := calendar.Zone(calendar.Zones[int(seed)%len(calendar.Zones)]), calendar.NewCron(r)
		var want, got []time.Time
		for _, day := range calendar.AwkwardDays(r, zone) {
			for _, tick := range daemonsTicks(expression, day.Add(-26*time.Hour), day.Add(26*time.Hour)) {
				if want == nil || tick.After(want[len(want)-1]) {
					want = append(want, tick)
				}
			}
		}
		synctest.Test(t, func(t *testing.T) {
			ticks, err := parseCron(expression.Text, zone)
			if err != nil {
				t.Fatal(err)
			}
			store := dibstest.NewStore(t)
			var replicas sync.WaitGroup
			for replica := range uint64(3) {
				client, r := store.Client(), rand.New(rand.NewPCG(seed, 1+replica))
				replicas.Go(func() {
					for _, due := range want {
						time.Sleep(time.Until(due.Add(calendar.Skew(r, 10*time.Second, 14*time.Minute))))
						tick := ticks.tickAt(time.Now())
						if _, err := client.OnceAt(t.Context(), "k", tick.Start, tick.Keep(time.Now()), func(context.Context) error {
							got = append(got, tick.Start)
							return nil
						}); err != nil || !ticks.tickAt(tick.End).Start.Equal(tick.End) {
							t.Errorf("seed %d: %v for the period %v", seed, err, tick)
						}
					}
				})
			}
			replicas.Wait()
		})
		total += len(got)
		if !slices.EqualFunc(got, want, time.Time.Equal) {
			t.Fatalf("seed %d, %q in %v: it ran for\n%v, want\n%v", seed, expression.Text, zone, got, want)
		}
	}
	if total < 2000 {
		t.Errorf("only %d ticks ran", total)
	}
}

func TestACallIsForTheLatestTickThatIsAtMostTenSecondsAhead(t *testing.T) {
	for _, c := range []struct{ expression, call, want string }{
		{"0 0 1 * *", "2026-03-01T00:00:00Z", "2026-03-01T00:00:00Z"},
		{"@monthly", "2026-02-28T23:59:50Z", "2026-03-01T00:00:00Z"},
		{"@monthly", "2026-02-28T23:59:49.9Z", "2026-02-01T00:00:00Z"},
		{"0 13,21 * * *", "2026-01-05T21:00:01Z", "2026-01-05T21:00:00Z"},
		{"42 23 * * *", "2026-01-06T00:06:00Z", "2026-01-05T23:42:00Z"},
		{" 0\t6  * * 7 ", "2026-01-06T00:00:00Z", "2026-01-04T06:00:00Z"},
		{"0 6 * jan-dec MON-FRI", "2026-01-04T07:00:00Z", "2026-01-02T06:00:00Z"},
		{"*/60 * * * *", "2026-01-04T07:30:00Z", "2026-01-04T07:00:00Z"},
		{"0 0 13 * 5", "2026-01-14T00:00:00Z", "2026-01-13T00:00:00Z"},
		{"0 0 L * *", "2028-03-05T00:00:00Z", "2028-02-29T00:00:00Z"},
		{"0 0 29 2 *", "2103-01-01T00:00:00Z", "2096-02-29T00:00:00Z"},
		{"30 1 * * *", "2026-03-29T01:00:00Z", "2026-03-29T02:00:00+01:00"}, // skipped
		{"30 1 * * *", "2026-10-25T01:30:00Z", "2026-10-25T01:30:00+01:00"}, // repeated
		{"30 * * * *", "2026-10-25T01:30:00Z", "2026-10-25T01:30:00Z"},
		{"CRON_TZ=Asia/Tokyo 0 9 * * *", "2026-01-01T00:00:00Z", "2026-01-01T09:00:00+09:00"},
	} {
		zone := calendar.Zone("Europe/London")
		if strings.Contains(c.expression, "TZ=") {
			zone = nil
		}
		ticks, err := parseCron(c.expression, zone)
		if err != nil {
			t.Fatal(err)
		}
		call, _ := time.Parse(time.RFC3339, c.call)
		if got := ticks.tickAt(call).Start.Format(time.RFC3339); got != c.want {
			t.Errorf("%q at %s is for %s, want %s", c.expression, c.call, got, c.want)
		}
	}
}

func TestATZInTheCrontabCostsNoTick(t *testing.T) {
	before := time.Local
	t.Cleanup(func() { time.Local = before })
	time.Local = calendar.Zone("America/New_York")
	for _, scheduler := range []*time.Location{time.UTC, time.Local} {
		for hour := 9; hour <= 17; hour++ {
			due := time.Date(2026, 1, 5, hour, 0, 0, 0, scheduler)
			if tick, err := cronTick("0 9-17 * * *", nil, time.UTC, due.Add(2*time.Second)); err != nil || !tick.Start.Equal(due) {
				t.Errorf("the call at %v is for %v, %v", due, tick.Start, err)
			}
		}
	}
}

func FuzzACronExpressionIsRefusedOrHasTicks(f *testing.F) {
	for _, seed := range []string{"", "TZ=UTC", "TZ=UTC  ", "* * * * *", ", , , , ,", "0 0 30 2 *", "@reboot", "@every 1h", "@triggered", "0 22-2 LW * 1#5", "TZ= * * * * *"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		now := time.Now()
		if ticks, err := parseCron(expression, nil); err == nil {
			if tick := ticks.tickAt(now); tick.Start.After(now.Add(maxEarly)) || !tick.End.After(now.Add(maxEarly)) {
				t.Errorf("%q at %v gives %v", expression, now, tick)
			}
		}
	})
}
