package dibs_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/schedule"
)

func (f fixture) wantRun(c *dibs.Client, tick time.Time, want bool) {
	f.Helper()
	calls := 0
	ran, err := c.OnceAt(bg, "k", tick, time.Hour, func(context.Context) error {
		calls++
		return nil
	})
	f.want(err, nil)
	if ran != want || (calls == 1) != want {
		f.Fatalf("for %v it says %v, and ran %d times", tick, ran, calls)
	}
}

func (f fixture) history(c *dibs.Client) schedule.History {
	f.Helper()
	stored, _, err := c.Recall(bg, schedule.HistoryKey("k"))
	f.want(err, nil)
	history, err := schedule.ParseHistory(stored.Value)
	f.want(err, nil)
	return history
}

func TestATickRunsUnlessItOrALaterOneHasSucceeded(t *testing.T) {
	inBubble(t, func(f fixture) {
		a, _ := f.client()
		b, _ := f.client()
		tick := time.Now().AddDate(5, 0, 0) // no clock decides
		f.wantRun(a, tick, true)
		f.wantRun(b, tick.In(time.FixedZone("east", 3600)), false)
		f.wantRun(b, tick.Add(-time.Minute), false)
		f.wantRun(b, tick.Add(time.Nanosecond), true)
		time.Sleep(time.Hour - time.Second)
		f.wantRun(a, tick, false)
		time.Sleep(time.Second)
		f.wantRun(a, tick, true)
	})
}

func TestOnceAtAndOncePerShareARecord(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, _ := f.client()
		midnight, j := time.Now(), &job{}
		time.Sleep(time.Second)
		f.oncePer(c, time.Hour, j)
		f.wantRun(c, midnight, false)
		time.Sleep(time.Hour)
		f.wantRun(c, midnight.Add(time.Hour), true)
		f.oncePer(c, time.Hour, j)
		f.wantStarts(j, "01-01 00:00 +00")
	})
}

func TestOnceAtRefusesBadInputAndAKeyOfOnce(t *testing.T) {
	inBubble(t, func(f fixture) {
		c, link := f.client()
		at := func(key string, tick time.Time, keep time.Duration, fn func(context.Context) error, opts ...dibs.Option) error {
			_, err := c.OnceAt(bg, key, tick, keep, fn, opts...)
			return err
		}
		now := time.Now()
		for _, err := range []error{
			at("", now, time.Hour, nothing), at("k", time.Time{}, time.Hour, nothing), at("k", now.AddDate(9000, 0, 0), time.Hour, nothing),
			at("k", now, 0, nothing), at("k", now, time.Hour, nil), at("k", now, time.Hour, nothing, dibs.WithShared()),
		} {
			f.want(err, dibs.ErrInvalid)
		}
		if link.acquires.Load() > 0 {
			f.Fatal("the store was asked")
		}
		_, _ = c.Once(bg, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		f.want(at("k", now, time.Hour, nothing), dibs.ErrInvalid)
	})
}

type exitCode int

func (e exitCode) Error() string { return "the password is sesame" }
func (e exitCode) ExitCode() int { return int(e) }

func TestTheHistoryTellsHowARunFailedAndIsNoSuccess(t *testing.T) {
	for want, fn := range map[schedule.Exit]func(context.Context) error{
		{Status: 1, Reason: "it returned an error"}: func(context.Context) error { return errors.New("the password is sesame") },
		{Status: 3}:                        func(context.Context) error { return fmt.Errorf("backup: %w", exitCode(3)) },
		{Status: 2, Reason: "it panicked"}: func(context.Context) error { panic("sesame") },
		{Status: 1, Reason: "it lost its lock"}: func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		inBubble(t, func(f fixture) {
			c, _ := f.client(dibs.WithMaxHold(time.Minute))
			first, second := time.Now(), time.Now().Add(time.Second)
			f.wantRun(c, first, true)
			func() {
				defer func() { _ = recover() }()
				_, _ = c.OnceAt(bg, "k", second, time.Hour, func(ctx context.Context) error {
					time.Sleep(5 * time.Second)
					return fn(ctx)
				})
			}()
			h := f.history(c)
			if r := h.Failure; r == nil || *r.Exit != want || r.PID != os.Getpid() || !r.Tick.Equal(second) || !r.Start.Equal(first) || r.Duration != time.Since(first) {
				f.Fatalf("the failure is %+v, want %v", r, want)
			}
			if record, _, _ := c.Recall(bg, "k"); string(record.Value) != "2000-01-01T00:00:00.000000000Z" || !h.Success.Tick.Equal(first) || h.Running != nil {
				f.Fatalf("the record is %q, and the history %+v", record.Value, h)
			}
			f.wantRun(c, second, true)
		})
	}
}

func TestARunThatDiesLeavesATrace(t *testing.T) {
	inBubble(t, func(f fixture) {
		dying, link := f.client()
		next, _ := f.client()
		done := start(func() error {
			_, err := dying.OnceAt(bg, "k", time.Now(), time.Hour, func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			})
			return err
		})
		link.down.Store(true)
		f.wantRun(next, time.Now(), true)
		f.want(<-done, dibs.ErrLost)
		if h := f.history(next); h.Failure == nil || h.Failure.Exit.Status != schedule.Unknown || h.Success.Token <= h.Failure.Token {
			f.Fatalf("the history is %+v", h)
		}
	})
}

func TestAHistoryOutlastsItsRecordUntilItIsForgotten(t *testing.T) {
	inBubble(t, func(f fixture) {
		var events atomic.Int64
		c, _ := f.client(dibs.WithObserver(func(context.Context, dibs.Event) { events.Add(1) }))
		f.wantRun(c, time.Now(), true)
		time.Sleep(6 * 24 * time.Hour)
		if f.history(c).Success == nil || events.Load() != 3 {
			f.Fatalf("the history is %+v, and the observer heard %d events", f.history(c), events.Load())
		}
		if found, err := c.Forget(bg, "k"); !found || err != nil || f.history(c).Success != nil {
			f.Fatalf("Forget gave %v, %v", found, err)
		}
	})
}

func TestAHistoryThatCannotBeWrittenIsLoggedAndStopsNoRun(t *testing.T) {
	inBubble(t, func(f fixture) {
		var log strings.Builder
		c, _ := f.client(dibs.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		const newer = `{"serial":"9","format":2}`
		_, err := c.Once(bg, schedule.HistoryKey("k"), time.Hour, func(context.Context) ([]byte, error) { return []byte(newer), nil })
		f.want(err, nil)
		f.wantRun(c, time.Now(), true)
		f.wantRun(c, time.Now(), false)
		synctest.Wait()
		if stored, _, _ := c.Recall(bg, schedule.HistoryKey("k")); string(stored.Value) != newer || !strings.Contains(log.String(), "format 2") {
			f.Fatalf("the history is %s, and the log %q", stored.Value, &log)
		}
	})
}
