package dibscron

import (
	"context"
	"errors"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
)

// Wrap returns job as [dibs.Client.OncePer] would run it under key. Each job needs a
// key of its own, and period is the shortest time between two of its ticks, leaving
// summer time aside. Prefer [Add]: a [cron.Job] cannot hear that its lock was lost, and
// any run that returns counts as a success.
//
// A tick is skipped if the job has run in this period, or is running, unless
// [dibs.WithWait] has it stand by in case the runner dies. Skips go to the logger's Info.
// Its Error gets failures of the store, and each skipped tick that may have run on no
// other host either. A nil logger means [cron.DefaultLogger], which prints errors.
func Wrap(job cron.Job, locks *dibs.Client, key string, period time.Duration, logger cron.Logger, opts ...dibs.Option) cron.Job {
	if logger == nil {
		logger = cron.DefaultLogger
	}
	dropped := core.WithDropped(func(why error) { logger.Error(why, "dibs: a tick was skipped", "key", key) })
	opts = append([]dibs.Option{dibs.WithWait(0), dibs.Option(dropped)}, opts...)
	return cron.FuncJob(func() {
		ran, err := locks.OncePer(context.Background(), key, period, func(context.Context, time.Time) error {
			job.Run()
			return nil
		}, opts...)
		if err != nil && !errors.Is(err, dibs.ErrBusy) {
			logger.Error(err, "dibs", "key", key, "ran", ran)
		} else if !ran {
			logger.Info("skip", "key", key)
		}
	})
}
