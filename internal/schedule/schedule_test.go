package schedule

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/calendar"
)

func TestPeriodsFollowEachOtherWithoutAGap(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone := calendar.Zone(calendar.Pick(r, calendar.Zones...))
		length := calendar.Pick(r, 1500*time.Millisecond, 7*time.Minute, 40*time.Minute, time.Hour, 90*time.Minute, 12*time.Hour, day, 7*day)
		for _, awkward := range calendar.AwkwardDays(r, zone) {
			for range 20 {
				at := awkward.Add(time.Duration(r.Int64N(int64(day))) - day/2)
				p := PeriodAround(at, length, zone)
				same, next := PeriodAround(p.End.Add(-1), length, zone), PeriodAround(p.End, length, zone)
				if at.Before(p.Start) || !at.Before(p.End) || !same.Start.Equal(p.Start) || !next.Start.Equal(p.End) || p.End.Sub(p.Start) > length+time.Hour {
					t.Fatalf("seed %d, every %v: %v is in %v, which ends as %v before %v", seed, length, at, p, same, next)
				}
			}
		}
	}
}

func TestAnEarlyTickIsDoneByAnEarlierReleasesRunOfItButNotByALateRun(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	early := NewCall(at(55), time.Minute, time.UTC)
	_, late := NewCall(at(0), time.Minute, time.UTC).Beginning(at(55))
	if !early.DoneBy(at(55)) || early.DoneBy(late) || !NewCall(at(1), time.Minute, time.UTC).DoneBy(late) {
		t.Errorf("the call is %+v, and the late run's mark %v", early, late)
	}
}

func TestTheMemoryOfOneOffTicksIsBounded(t *testing.T) {
	var ticks Ticks
	for i := range 20_000 {
		ticks.Note(strconv.Itoa(i), NewCall(time.Unix(int64(i), 0), 7*time.Second, time.UTC))
	}
	if len(ticks.last) > 2000 {
		t.Errorf("%d ticks are remembered", len(ticks.last))
	}
}

const format1 = `{"serial":"000000000000000009","format":1,` +
	`"running":{"token":"192","host":"c","pid":3,"tick":"2026-03-03T06:00:00+01:00","mark":"2026-03-03T05:00:00Z","start":"2026-03-03T05:00:01Z"},` +
	`"success":{"token":"64","host":"a","pid":1,"tick":"2026-03-01T06:00:00+01:00","next":"2026-03-02T06:00:00+01:00","mark":"2026-03-01T05:00:00Z","start":"2026-03-01T05:00:01Z","duration_ns":2000000000,"exit":{"status":0}},` +
	`"failure":{"token":"128","host":"b","pid":2,"tick":"2026-03-02T06:00:00+01:00","mark":"2026-03-02T05:00:00Z","start":"2026-03-02T05:00:01Z","duration_ns":5,"exit":{"status":76,"reason":"it lost its lock"}}}`

func TestFormat1OfAHistoryOpensWholeAndItsSuccessorSortsAfterIt(t *testing.T) {
	h, err := ParseHistory([]byte(format1))
	if err != nil {
		t.Fatal(err)
	}
	if next, _ := h.Next(); string(next) != strings.Replace(format1, "09", "10", 1) || string(next) <= format1 {
		t.Errorf("it is followed by %s", next)
	}
	if got, want := HistoryKey("abc"), "dibs:history:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"; got != want {
		t.Errorf("the key is %s", got)
	}
}

func TestALateReportLeavesTheNextRunAlone(t *testing.T) {
	var h History
	lost, next := Run{Token: 1, Mark: time.Unix(1, 0)}, Run{Token: 2, Mark: time.Unix(1, 0)}
	h.Note(lost, time.Time{})
	h.Note(next, time.Time{})
	lost.Exit = &Exit{Status: 76}
	h.Note(lost, time.Time{})
	if h.Running.Token != 2 || h.Failure.Exit.Status != 76 {
		t.Fatalf("the history is %+v", h)
	}
	h.Settle(next.Mark)
	if h.Running != nil || h.Success.Token != 2 || h.Failure.Token != 1 {
		t.Fatalf("a success that was recorded but not noted gives %+v", h)
	}
}

func TestDoneIsForThePresentPeriod(t *testing.T) {
	at := func(hour int64) time.Time { return time.Unix(hour*3600, 0) }
	daily, named := &Run{Token: 2, Tick: at(0), Next: at(24), Mark: at(6)}, &Run{Token: 2, Tick: at(6), Mark: at(6)}
	for name, c := range map[string]struct {
		History
		now  int64
		want bool
	}{
		"in its period":                    {History{Success: daily}, 23, true},
		"after it":                         {History{Success: daily}, 24, false},
		"after a failure in it":            {History{Success: daily, Failure: &Run{Token: 1, Tick: at(0)}}, 7, true},
		"a named tick":                     {History{Success: named}, 47, true},
		"a later one failed before":        {History{Success: named, Failure: &Run{Token: 1, Tick: at(7)}}, 8, false},
		"run by an earlier release":        {History{}, 23, true},
		"and the next morning by no other": {History{}, 30, false},
	} {
		if got, _ := c.Done(at(6), at(48), at(c.now)); got != c.want {
			t.Errorf("%s: done is %v", name, got)
		}
	}
}
