package gocron

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/dibs/dibs/dibsgocron"
	"github.com/dibs/dibs/dibstest"
	"github.com/dibs/dibs/internal/testkit/logged"
)

func TestATickThatABeforeHookDeclinesIsDroppedAloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		log, store := logged.Default(t), dibstest.NewStore(t)
		for _, spec := range []string{"1 0 * * * *", "2 0 * * * *"} { // the first host always wins
			scheduler, err := gocron.NewScheduler(gocron.WithLocation(time.UTC), gocron.WithDistributedLocker(dibsgocron.New(store.Client(), time.Hour)))
			if err != nil {
				t.Fatal(err)
			}
			declineSome := gocron.BeforeJobRunsSkipIfBeforeFuncErrors(func(uuid.UUID, string) error {
				if time.Now().UTC().Hour()%3 == 2 {
					return errors.New("not here")
				}
				return nil
			})
			task := gocron.NewTask(func() error {
				time.Sleep(50 * time.Millisecond)
				if runs.Add(1)%2 == 0 {
					return errors.New("a task that fails has run")
				}
				return nil
			})
			if _, err := scheduler.NewJob(gocron.CronJob(spec, true), task, gocron.WithName("k"), gocron.WithEventListeners(declineSome)); err != nil {
				t.Fatal(err)
			}
			scheduler.Start()
			t.Cleanup(func() { _ = scheduler.Shutdown() })
		}
		time.Sleep(10 * time.Hour)
		if runs.Load() != 7 || log.Lines("before-hook") != 3 || log.Lines("") != 3 {
			t.Errorf("it ran %d times, and logged:\n%s", runs.Load(), log)
		}
	})
}
