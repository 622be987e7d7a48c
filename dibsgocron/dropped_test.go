package dibsgocron_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/dibsgocron"
	"github.com/dibs/dibs/dibstest"
	"github.com/dibs/dibs/internal/testkit/calendar"
	"github.com/dibs/dibs/internal/testkit/logged"
)

func newScheduler(t *testing.T, opts ...gocron.SchedulerOption) gocron.Scheduler {
	scheduler, err := gocron.NewScheduler(opts...)
	want(t, err, nil)
	scheduler.Start()
	return scheduler
}

func newJob(t *testing.T, scheduler gocron.Scheduler, spec string, task func(), opts ...gocron.JobOption) gocron.Job {
	job, err := scheduler.NewJob(gocron.CronJob(spec, false), gocron.NewTask(task), opts...)
	want(t, err, nil)
	return job
}

func TestEachTickRunsOrIsDroppedAloud(t *testing.T) {
	type addJob func(spec string, opts ...gocron.JobOption) gocron.Job
	for name, c := range map[string]struct {
		takes         time.Duration
		jobs          func(addJob, *dibs.Client)
		runs, dropped int
	}{
		"three jobs with names": {0, func(add addJob, _ *dibs.Client) {
			for _, spec := range []string{"0 * * * *", "10 * * * *", "20 * * * *"} {
				add(spec, gocron.WithName(spec))
			}
		}, 30, 0},
		"three jobs of one function": {0, func(add addJob, _ *dibs.Client) {
			for _, spec := range []string{"0 * * * *", "10 * * * *", "20 * * * *"} {
				add(spec)
			}
		}, 10, 20},
		"two of them at one time, with a locker each": {time.Second, func(add addJob, locks *dibs.Client) {
			for range 2 {
				add("0 * * * *", gocron.WithDistributedJobLocker(dibsgocron.New(locks, time.Hour)))
			}
		}, 10, 10},
		"ticks more frequent than the period": {0, func(add addJob, _ *dibs.Client) { add("1-59/5 * * * *") }, 11, 109},
		"a run that outlasts its period":      {90 * time.Minute, func(add addJob, _ *dibs.Client) { add("0 * * * *") }, 5, 5},
		"RunNow": {0, func(add addJob, _ *dibs.Client) {
			job := add("0 * * * *")
			time.AfterFunc(time.Hour, func() { _ = job.RunNow() })
		}, 10, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs atomic.Int64
				log, locks := logged.Default(t), dibstest.NewStore(t).Client()
				time.Sleep(50 * time.Minute)
				scheduler := newScheduler(t, gocron.WithLocation(time.UTC), gocron.WithDistributedLocker(dibsgocron.New(locks, time.Hour)), gocron.WithStopTimeout(2*time.Hour))
				task := func() {
					runs.Add(1)
					time.Sleep(c.takes)
				}
				c.jobs(func(spec string, opts ...gocron.JobOption) gocron.Job {
					return newJob(t, scheduler, spec, task, opts...)
				}, locks)
				time.Sleep(10 * time.Hour)
				want(t, scheduler.Shutdown(), nil)
				if int(runs.Load()) != c.runs || log.Lines("ERROR dibs: a tick was skipped") != c.dropped || log.Lines("") != c.dropped {
					t.Errorf("it ran %d times, and logged %d lines:\n%s", runs.Load(), log.Lines(""), log)
				}
			})
		})
	}
}

// lateLocker stands for a replica whose ticks are off. Its scheduler ticks a minute early.
type lateLocker struct {
	gocron.Locker
	r *rand.Rand
}

func (l lateLocker) Lock(ctx context.Context, key string) (gocron.Lock, error) {
	time.Sleep(time.Minute + calendar.Skew(l.r, 10*time.Second, 10*time.Minute))
	return l.Locker.Lock(ctx, key)
}

func TestThreeSchedulersRunEachTickOnceAllYearRound(t *testing.T) {
	log := logged.Default(t)
	for seed := range uint64(22) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone, hours := calendar.Zone(calendar.Zones[int(seed)%len(calendar.Zones)]), calendar.Pick(r, 6, 12, 24)
		spec := fmt.Sprintf("59 %d-23/%d * * *", 3+r.IntN(3), hours) // gocron itself skips or repeats the hours before
		synctest.Test(t, func(t *testing.T) {
			store := dibstest.NewStore(t)
			for _, day := range calendar.AwkwardDays(r, zone) {
				var ticks, runs atomic.Int64
				time.Sleep(time.Until(day.Add(-50*time.Hour + 20*time.Minute)))
				hosts := []gocron.Scheduler{newScheduler(t, gocron.WithLocation(zone))}
				newJob(t, hosts[0], spec, func() { ticks.Add(1) })
				for host := range uint64(3) {
					locker := lateLocker{dibsgocron.New(store.Client(), time.Duration(hours)*time.Hour), rand.New(rand.NewPCG(seed, 1+host))}
					hosts = append(hosts, newScheduler(t, gocron.WithLocation(zone), gocron.WithDistributedLocker(locker), gocron.WithStopTimeout(time.Hour)))
					newJob(t, hosts[1+host], spec, func() { runs.Add(1) }, gocron.WithName("k"))
				}
				time.Sleep(100 * time.Hour)
				for _, host := range hosts {
					want(t, host.Shutdown(), nil)
				}
				if runs.Load() != ticks.Load() || runs.Load() == 0 || log.String() != "" {
					t.Fatalf("seed %d, %q in %v around %v: %d runs for %d ticks\n%s", seed, spec, zone, day, runs.Load(), ticks.Load(), log)
				}
			}
		})
	}
}
