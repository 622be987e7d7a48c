package drivertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

func yields(value string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(value), nil }
}

// wantOnce offers to record "new" under key, and checks what comes back.
func (w *world) wantOnce(c *client, key, value string, replayed bool) {
	w.Helper()
	result, err := c.Once(w.ctx, key, time.Hour, yields("new"))
	w.must(err)
	if string(result.Value) != value || result.Replayed != replayed {
		w.Fatalf("Once gave %.40q (replayed: %v), want %.40q (%v)", result.Value, result.Replayed, value, replayed)
	}
}

var onceChecks = checks{
	"Once_ASlowRunIsNeverDuplicated": func(w *world) {
		clients := w.clients(3, w.short())
		var runs, replays atomic.Int64
		w.together(12, func(i int) error {
			result, err := clients[i%3].Once(w.ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
				runs.Add(1)
				time.Sleep(w.TTL * 5 / 4)
				return []byte("done"), nil
			})
			if result.Replayed {
				replays.Add(1)
			}
			if err == nil && string(result.Value) != "done" {
				return fmt.Errorf("got %q", result.Value)
			}
			return err
		})
		if runs.Load() != 1 || replays.Load() != 11 {
			w.Fatalf("%d runs and %d replays", runs.Load(), replays.Load())
		}
	},

	"Once_AFailureIsNotRecordedButALateSuccessIs": func(w *world) {
		c, failure := w.client(), errors.New("declined")
		_, err := c.Once(w.ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, failure })
		w.wantErr(err, failure)
		ctx, cancel := context.WithCancel(w.ctx)
		_, err = c.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
			cancel()
			c.tap.lostReplies.Store(1)
			return []byte("paid"), nil
		})
		w.must(err)
		w.wantOnce(w.client(), "k", "paid", true)
	},

	"Once_AfterACrashTheNextRunsAndTheStaleRunnerCannotOverwrite": func(w *world) {
		stale, next := w.client(w.short()), w.client()
		result, err := stale.Once(w.ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
			w.cutOff(stale)
			w.wantOnce(next, "k", "new", false)
			stale.tap.cut.Store(false)
			return []byte("stale"), nil
		})
		w.wantErr(err, dibs.ErrLost)
		if string(result.Value) != "stale" {
			w.Fatalf("the unrecorded value came back as %q", result.Value)
		}
		w.wantOnce(stale, "k", "new", true)
	},

	"Once_ARunnerThatLostItsLockRecordsNothing": func(w *world) {
		c := w.client()
		_, err := c.Once(w.ctx, "k", time.Hour, func(ctx context.Context) ([]byte, error) {
			w.wantBroken(c, driver.OnceName("k"), peek.ID(dibs.FromContext(ctx, "k")), true)
			return []byte("stale"), nil
		})
		w.wantErr(err, dibs.ErrLost)
		w.wantOnce(c, "k", "new", false)
	},

	"Once_ARecordOutlastsItsRunnersTTL": func(w *world) {
		w.wantOnce(w.client(w.short()), "k", "new", false)
		time.Sleep(w.TTL * 5 / 4)
		w.wantOnce(w.client(), "k", "new", true)
	},

	"Once_KeepCountsFromTheEndOfTheRun": func(w *world) {
		clients, keep := w.clients(2), w.TTL/2
		var ended atomic.Pointer[time.Time]
		w.together(5, func(i int) error {
			return errOf(clients[i%2].Once(w.ctx, "k", keep, func(context.Context) ([]byte, error) {
				if end := ended.Load(); end == nil {
					time.Sleep(keep * 5 / 4)
					ended.Store(new(time.Now()))
				} else if since := time.Since(*end); since < keep*9/10 { // a later duplicate is right to run
					return nil, fmt.Errorf("the work ran again %v after its end", since)
				}
				return nil, nil
			}))
		})
	},

	"Once_RecordsExpireAndAreCleanedAway": func(w *world) {
		c := w.client()
		for _, key := range []string{"revisited", "forgotten"} {
			_, err := c.Once(w.ctx, key, 200*time.Millisecond, yields("old"))
			w.must(err)
		}
		w.until("the record has expired", func() bool {
			result, err := c.Once(w.ctx, "revisited", 200*time.Millisecond, yields("new"))
			w.must(err)
			return !result.Replayed
		})
		w.wantNoResidue()
	},

	"Once_ResultsAreKeptByteForByteUpToTheLimit": func(w *world) {
		c := w.client()
		largest := bytes.Repeat([]byte{0, 0xff, '\'', '\\'}, 128<<10)
		for key, value := range map[string]string{"empty": "", "largest": string(largest), strings.Repeat("🔒", 128): "x", "{a}/..": "y"} {
			_, err := c.Once(w.ctx, key, 100*365*24*time.Hour, yields(value))
			w.must(err)
			w.wantOnce(c, key, value, true)
		}
		for _, replayed := range []bool{false, true} {
			result, err := c.Once(w.ctx, "too large", time.Hour, yields(string(largest)+"!"))
			w.wantErr(err, dibs.ErrInvalid)
			if !strings.Contains(err.Error(), "did run") || result.Replayed != replayed || (len(result.Value) == 0) != replayed {
				w.Fatalf("got %d bytes, replayed: %v, and %v", len(result.Value), result.Replayed, err)
			}
		}
	},

	"Once_KeysAreApartFromLocks": func(w *world) {
		c := w.client()
		w.acquire(c, "k")
		_, err := c.Once(w.ctx, "k", time.Hour, func(ctx context.Context) ([]byte, error) {
			w.wantListed(c, "", "k")
			w.wantListed(c, driver.OnceName(""), driver.OnceName("k"))
			w.wantListed(c, driver.OnceName("k"), driver.OnceName("k"))
			w.wantListed(c, driver.OnceName("other"))
			_, err := c.Once(w.ctx, "k", time.Hour, yields("duplicate"), dibs.WithWait(0))
			w.wantErr(err, dibs.ErrBusy)
			_, err = c.Once(ctx, "k", time.Hour, yields("nested"))
			w.wantErr(err, dibs.ErrDeadlock)
			return nil, nil
		})
		w.must(err)
		w.wantListed(c, "", "k")
		w.wantListed(c, driver.OnceName(""))
	},
}
