package dibscron_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/dibscron"
)

func ExampleAdd() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	scheduler := cron.New()
	id, err := dibscron.Add(scheduler, locks, "report", "0 6 * * *", func(context.Context) error {
		fmt.Println("sending the report")
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	scheduler.Entry(id).Job.Run() // as scheduler.Start would, at six
	// Output: sending the report
}

func ExampleWrap() {
	locks := dibs.New(memlock.New())
	defer locks.Close()
	report := cron.FuncJob(func() { fmt.Println("sending the report") })

	scheduler := cron.New()
	id, _ := scheduler.AddJob("@hourly", dibscron.Wrap(report, locks, "report", time.Hour, nil))
	scheduler.Entry(id).Job.Run() // as scheduler.Start would, on the hour
	// Output: sending the report
}
