package dibs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/schedule"
)

const (
	minHistory = 7 * 24 * time.Hour

	// What a Go program would exit with.
	statusFailed   = 1
	statusPanicked = 2
)

func historyName(key string) string { return driver.OnceName(schedule.HistoryKey(key)) }

// noteStart adds a run to its key's history, so that a crash leaves a trace. The work does
// not wait for that. noteEnd has to be called before the lease is released.
func (c *Client) noteStart(key string, lease *core.Lease, run schedule.Run, last time.Time, keep time.Duration) (noteEnd func(time.Time, schedule.Exit)) {
	run.Token, run.Host, run.PID, run.Start = lease.Token(), c.config.Host, c.config.PID, time.Now()
	note := func(run schedule.Run) {
		lease.Annotate(historyName(key), max(keep, minHistory), func(record []byte) ([]byte, error) {
			history, err := historyIn(record)
			if err != nil {
				return nil, err
			}
			history.Note(run, last)
			value, err := history.Next()
			return append([]byte{recordValue}, value...), err
		})
	}
	started := make(chan struct{})
	go func() {
		defer close(started)
		note(run)
	}()
	return func(at time.Time, exit schedule.Exit) {
		ended := run
		ended.Duration, ended.Exit = at.Sub(run.Start), &exit
		<-started
		note(ended)
	}
}

func historyIn(record []byte) (schedule.History, error) {
	return schedule.ParseHistory(record[min(len(record), 1):])
}

// exitCoder is an error such as *exec.ExitError.
type exitCoder interface {
	error
	ExitCode() int
}

// exitOf says how work failed that ran with ctx.
func exitOf(ctx context.Context, err error) schedule.Exit {
	if exit, ok := errors.AsType[schedule.Exit](err); ok {
		return exit
	}
	exit := schedule.Exit{Status: statusFailed, Reason: "it returned an error"}
	if command, ok := errors.AsType[exitCoder](err); ok && command.ExitCode() > 0 {
		exit = schedule.Exit{Status: command.ExitCode()}
	}
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, ErrLost):
		exit.Reason = "it lost its lock"
	case cause != nil:
		exit.Reason = "its context ended"
	}
	return exit
}

// overrun returns an error if what keeps a key busy is the run of an earlier tick.
func (c *Client) overrun(ctx context.Context, key string, tick time.Time) error {
	record, err := c.engine.Recall(ctx, historyName(key))
	if err != nil {
		return fmt.Errorf("the key is busy, perhaps with an earlier tick: %w", err)
	}
	if history, _ := historyIn(record.Value); history.Running != nil && history.Running.Tick.Before(tick) {
		return fmt.Errorf("the run that began at %s on %q has not ended", history.Running.Start.Format(time.RFC3339), history.Running.Host)
	}
	return nil
}
