package cli

import (
	"testing"
	"time"
)

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "0.5": 500 * time.Millisecond, ".5": 500 * time.Millisecond,
		"5m": 5 * time.Minute, "1h30m": 90 * time.Minute, "2d": 48 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
		"1w": 168 * time.Hour, "30min": 30 * time.Minute, "90sec": 90 * time.Second, "2 hours": 2 * time.Hour, "1 day 12hr": 36 * time.Hour, "2weeks": 336 * time.Hour,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "d", "1d2", "1d-1h", "NaN", "inf", "1e3", "0x10", "1,5", "5 m", "1mo", "1M", "1month", "1y", "999999d", "99999999999"} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func FuzzADurationIsNeverNegativeAndReadsBack(f *testing.F) {
	for _, seed := range []string{"0.5", "1h30m", "2d", "106751d23h", "106751d24h", "-0", "1d+1h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseDuration(text)
		if again, _ := parseDuration(got.String()); got < 0 || err == nil && again != got {
			t.Errorf("%q gives %v, which reads back as %v", text, got, again)
		}
	})
}
