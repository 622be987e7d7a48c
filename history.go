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
	run.Token, run.Host, run.PID, run.Start = lease.Token(), c.config.Host, c.defaults.PID, time.Now()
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

// overrun returns an error unless what kept a key busy is a run for this tick. That run
// notes its start beside its work, so it is given a moment.
func (c *Client) overrun(ctx context.Context, key string, tick time.Time) error {
	const firstPause, timeout = 10 * time.Millisecond, 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	why := errors.New("the key was busy, and no run for this tick has begun")
	for pause := firstPause; ; pause *= 2 {
		record, _ := c.engine.Recall(ctx, historyName(key)) // after a failure, nothing shows a run
		history, _ := historyIn(record.Value)
		if history.HasRun(tick) || c.succeeded(ctx, key, tick) {
			return nil
		}
		if run := history.Running; run != nil {
			why = fmt.Errorf("the run that began at %s on %q had not ended", run.Start.Format(time.RFC3339), run.Host)
		}
		select {
		case <-ctx.Done():
			return why
		case <-time.After(pause):
		}
	}
}

// succeeded also knows of the runs of earlier releases, which keep no history.
func (c *Client) succeeded(ctx context.Context, key string, tick time.Time) bool {
	record, _ := c.engine.Recall(ctx, driver.OnceName(key))
	if len(record.Value) == 0 {
		return false
	}
	last, err := lastSuccess(key, record.Value)
	return err == nil && !last.Before(tick)
}
