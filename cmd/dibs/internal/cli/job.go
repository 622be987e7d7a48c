package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// job is one call of run or once.
type job struct {
	*runFlags
	name     string // as the user gave it
	lockName string // as the store knows it

	program     string
	began       time.Time // when it began to ask for the lock
	client      *dibs.Client
	runner      *supervise.Runner
	stopWaiting func()
	period      string // for DIBS_PERIOD
	lost        error  // why the command was ended, if it was for want of the lock
}

// supervise runs the job. attempt takes the lock and calls j.work under it. Everything that can be checked
// without the lock is checked first.
func (j *job) supervise(cmdline commandLine, attempt func(context.Context) error) error {
	if err := j.check(); err != nil {
		return err
	}
	command, err := supervise.Find(cmdline.args)
	if err != nil {
		return err
	}
	credentials, err := j.logIn()
	if err != nil {
		return err
	}
	status, err := supervise.Main(command, credentials, func(ctx context.Context, runner *supervise.Runner) int {
		j.runner, j.program, j.began = runner, cmdline.args[0], time.Now()
		return report(j.cmd, j.finalError(j.connectAndRun(ctx, j.options(cmdline.label), attempt)))
	})
	if err != nil {
		return failure{err, status}
	}
	return exitStatus(status)
}

// logIn gets the store's credentials in the supervisor, because the renewer cannot prompt on the terminal.
func (j *job) logIn() (credentials string, _ error) {
	if !supervise.IsSupervisor() {
		return "", nil
	}
	addr, err := resolveStore(j.cmd)
	if err != nil {
		return "", err
	}
	return logIn(j.cmd.Context(), addr.url)
}

// connectAndRun runs in the renewer. It repeats attempt if the lock came while the supervisor was frozen.
func (j *job) connectAndRun(ctx context.Context, opts []dibs.ClientOption, attempt func(context.Context) error) (err error) {
	var openOpts openOptions
	openOpts.Credentials = j.runner.Credentials
	j.client, err = j.connect(ctx, openOpts, append(opts, withPID(j.runner.PID)))
	if err != nil {
		return err
	}
	defer j.client.Close()
	for {
		j.stopWaiting = j.showWaiting(ctx, j.client, j.runner, j.name, j.lockName)
		err := attempt(ctx)
		j.stopWaiting()
		if !errors.Is(err, supervise.ErrSupervisorFrozen) {
			return err
		}
		j.runner.AwaitSupervisor()
	}
}

// work runs the command under the lease in ctx.
func (j *job) work(ctx context.Context) error {
	lease := dibs.FromContext(ctx, j.lockName)
	return j.execute(lease, holder{id: holderID(lease), token: strconv.FormatInt(lease.Token(), 10), weight: weightOf(lease)})
}

func (j *job) execute(lease supervise.Lease, h holder) error {
	j.stopWaiting()
	j.verbosef("getting the lock took %.6f seconds", time.Since(j.began).Seconds())
	j.verbosef("executing %s", safeText(j.program))
	env := map[string]string{
		"DIBS_NAME":  j.name,
		"DIBS_TOKEN": h.token,
		heldVariable: h.appendTo(os.Getenv(heldVariable), j.runner.PID),
	}
	if j.period != "" {
		env["DIBS_PERIOD"] = j.period
	}
	outcome, err := j.runner.Run(j.runOptions(lease, env))
	switch {
	case err != nil:
		return err
	case errors.Is(outcome.Lost, dibs.ErrLost):
		j.lost = outcome.Lost
	case outcome.Lost != nil:
		j.lost = fmt.Errorf("%w: %q: %w", dibs.ErrLost, j.name, outcome.Lost)
	case outcome.Status != 0:
		return exitStatus(outcome.Status)
	}
	return j.lost
}

// verbosef prints a line on stderr under --verbose.
func (j *job) verbosef(format string, args ...any) {
	if j.verbose {
		j.cmd.PrintErrf("dibs: "+format+"\n", args...)
	}
}

// finalError picks the one error to report for a run that may have failed in several ways.
func (j *job) finalError(err error) error {
	var status exitStatus
	busy, isBusy := errors.AsType[*dibs.BusyError](err)
	switch {
	case j.lost != nil:
		return fmt.Errorf("%w, so the command was ended", j.lost)
	case errors.Is(err, dibs.ErrLost) && errors.As(err, &status):
		return fmt.Errorf("%w: %q, by the time that the command exited with status %d", dibs.ErrLost, j.name, int(status))
	case errors.Is(err, context.Canceled): // a signal ended the wait, and the signal decides the exit status
		return exitStatus(statusFailed)
	case isBusy:
		if err = j.busyError(busy); err == nil {
			j.verbosef("%s", errorText(busy))
		}
	}
	return err
}
