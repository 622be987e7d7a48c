// Package dibsgocron makes the jobs of github.com/go-co-op/gocron/v2 run on one host at
// a time, once in each period, when several hosts have the same schedule.
//
// gocron tells a locker a job's name, but not its tick, whether it succeeded or how to stop
// it. So a run that returns counts as a success, and does not hear that its lock was lost.
// A run that a before-hook declines counts as one too. A job that needs any of these
// should call [dibs.Client.OncePer] itself.
package dibsgocron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/schedule"
)

// ErrDone is what gocron's AfterLockError listener gets when a tick is skipped because
// the job has run in this period. While the job is running it gets [dibs.ErrBusy].
var ErrDone = errors.New("dibs: the job has run in this period")

// New returns a locker that runs each job as [dibs.Client.OncePer] would, with the
// job's name as the key. Give each job a name with [gocron.WithName]: the default is its
// function's, which several jobs may share. period is the shortest time between two ticks of
// a job, leaving summer time aside. Give jobs on other schedules a locker of their own, with
// [gocron.WithDistributedJobLocker].
//
// A tick is skipped while the job is running, unless [dibs.WithWait] has it stand by in
// case the runner dies. Failures of the store, and each skipped tick that may have run on no
// other host either, go to [slog.Default] as errors.
func New(locks *dibs.Client, period time.Duration, opts ...dibs.Option) gocron.Locker {
	return &locker{locks, period, slices.Clone(opts)}
}

type locker struct {
	locks  *dibs.Client
	period time.Duration
	opts   []dibs.Option
}

// Lock keeps a call of OncePer open until the unlock.
func (l *locker) Lock(ctx context.Context, key string) (gocron.Lock, error) {
	dropped := func(why error) { slog.ErrorContext(ctx, "dibs: a tick was skipped", "key", key, "error", why) }
	opts := append([]dibs.Option{dibs.WithWait(0), dibs.Option(core.WithDropped(dropped))}, l.opts...)
	begun, ended, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := l.locks.OncePer(ctx, key, l.period, func(context.Context, time.Time) error {
			close(begun)
			<-ended
			return nil
		}, opts...)
		result <- err
	}()
	select {
	case err := <-result:
		if err != nil && !errors.Is(err, dibs.ErrBusy) && ctx.Err() == nil {
			dropped(err)
		}
		return nil, cmp.Or(err, ErrDone)
	case <-begun:
		locked := time.Now()
		return unlock(sync.OnceValue(func() error {
			if why := l.checkDeclined(ctx, key, time.Since(locked)); why != nil {
				slog.ErrorContext(ctx, "dibs: a tick may have been skipped", "key", key, "error", why)
			}
			close(ended)
			err := <-result
			if err != nil { // gocron discards the error of Unlock
				slog.ErrorContext(ctx, "dibs: a scheduled job may run again", "key", key, "error", err)
			}
			return err
		})), nil
	}
}

// checkDeclined returns an error if a run was so much shorter than the last that a before-hook probably
// declined it. gocron calls that hook with the lock held, and unlocks in the same way whether or not the task
// has run.
func (l *locker) checkDeclined(ctx context.Context, key string, took time.Duration) error {
	const instant, work = time.Millisecond, 10 * time.Millisecond
	if took >= instant {
		return nil
	}
	stored, _, _ := l.locks.Recall(ctx, schedule.HistoryKey(key)) // after an error there is no last run to compare with
	if history, _ := schedule.ParseHistory(stored.Value); history.Success != nil && history.Success.Duration >= work {
		return fmt.Errorf("gocron unlocked at once, where the last run took %v, and the period counts as done: "+
			"a before-hook that declines does so for all hosts, so decide in the task, and call OncePer there", history.Success.Duration)
	}
	return nil
}

type unlock func() error

func (u unlock) Unlock(context.Context) error { return u() }
