package dibsgocron_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/dibsgocron"
	"github.com/dibs/dibs/dibstest"
)

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

func TestThreeSchedulersRunEachJobOnceAPeriodAndNeverTwiceAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		jobs := map[string]*struct {
			takes         time.Duration
			want          int64
			runs, running atomic.Int64
		}{"quick": {takes: 200 * time.Millisecond, want: 10}, "slow": {takes: 90 * time.Second, want: 5}}
		store := dibstest.NewStore(t)
		for host := range 3 { // their ticks are seconds apart
			scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(dibsgocron.New(store.Client(), time.Minute)))
			want(t, err, nil)
			for name, job := range jobs {
				_, err := scheduler.NewJob(gocron.CronJob(fmt.Sprintf("%d * * * * *", 1+3*host), true), gocron.NewTask(func() {
					defer job.running.Add(-1)
					job.runs.Add(1)
					if job.running.Add(1) > 1 {
						t.Errorf("two runs of %s overlap", name)
					}
					time.Sleep(job.takes)
				}), gocron.WithName(name))
				want(t, err, nil)
			}
			scheduler.Start()
			t.Cleanup(func() { want(t, scheduler.Shutdown(), nil) })
		}
		time.Sleep(10 * time.Minute)
		for name, job := range jobs {
			if job.runs.Load() != job.want {
				t.Errorf("%s ran %d times", name, job.runs.Load())
			}
		}
	})
}

func TestALockSaysWhyATickIsSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), dibstest.NewStore(t)
		locker := dibsgocron.New(store.Client(), time.Hour)
		refusal := func() error {
			_, err := locker.Lock(ctx, "job")
			return err
		}
		lock, err := locker.Lock(ctx, "job")
		want(t, err, nil)
		want(t, refusal(), dibs.ErrBusy)
		store.Revoke("job")
		want(t, lock.Unlock(ctx), dibs.ErrLost)

		lock, err = locker.Lock(ctx, "job")
		want(t, err, nil)
		want(t, errors.Join(lock.Unlock(ctx), lock.Unlock(ctx)), nil)
		want(t, refusal(), dibsgocron.ErrDone)
		store.Down()
		want(t, refusal(), dibs.ErrUnavailable)
	})
}

func TestALockerKeepsItsOptionsWhenTheirSliceIsReused(t *testing.T) {
	opts := []dibs.Option{dibs.WithTTL(time.Minute)}
	locker := dibsgocron.New(dibstest.NewStore(t).Client(), time.Hour, opts...)
	opts[0] = dibs.WithTTL(-1)
	lock, err := locker.Lock(t.Context(), "job")
	want(t, err, nil)
	want(t, lock.Unlock(t.Context()), nil)
}
