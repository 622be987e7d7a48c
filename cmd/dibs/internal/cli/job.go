package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// job is one call of run or once.
type job struct {
	cmd      *cobra.Command
	store    *store
	flags    *runFlags
	name     string // as the user gave it
	lockName string // as the store knows it

	program     string
	began       time.Time // asking for the lock
	client      *dibs.Client
	runner      *supervise.Runner
	stopWaiting func()
	period      string // for DIBS_PERIOD
	lost        error  // why the supervisor ended the command
}

// supervise has attempt take the lock and call work. Whatever can fail without
// the lock fails first.
func (j *job) supervise(cmdline commandLine, attempt func(context.Context) error) error {
	if err := j.flags.check(); err != nil {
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
		return report(j.cmd, j.finalError(j.hold(ctx, j.flags.options(cmdline.label), attempt)))
	})
	if err != nil {
		return failure{err, status}
	}
	return exitStatus(status)
}

// logIn runs in the supervisor, because the renewer cannot prompt on the terminal.
func (j *job) logIn() (credentials string, _ error) {
	if !supervise.IsSupervisor() {
		return "", nil
	}
	addr, err := j.store.resolve()
	if err != nil {
		return "", err
	}
	return logIn(j.cmd.Context(), addr.url)
}

func (j *job) hold(ctx context.Context, opts []dibs.ClientOption, attempt func(context.Context) error) error {
	var openOpts openOptions
	openOpts.Credentials = j.runner.Secret()
	client, err := j.flags.connect(ctx, j.cmd, j.store, openOpts, append(opts, withPID(j.runner.PID())))
	if err != nil {
		return err
	}
	j.client = client
	defer j.client.Close()
	for {
		j.stopWaiting = j.flags.showWaiting(ctx, j.client, j.runner, j.name, j.lockName)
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
	return j.execute(lease, holder{id: holderID(lease), token: strconv.FormatInt(lease.Token(), 10)})
}

func (j *job) execute(lease supervise.Lease, h holder) error {
	j.stopWaiting()
	j.verbosef("getting the lock took %.6f seconds", time.Since(j.began).Seconds())
	j.verbosef("executing %s", safeText(j.program))
	env := map[string]string{
		"DIBS_NAME":  j.name,
		"DIBS_TOKEN": h.token,
		heldVariable: h.appendTo(os.Getenv(heldVariable), j.runner.PID()),
	}
	if j.period != "" {
		env["DIBS_PERIOD"] = j.period
	}
	outcome, err := j.runner.Run(j.flags.runOptions(lease, env))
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

// verbosef is what --verbose adds.
func (j *job) verbosef(format string, args ...any) {
	if j.flags.verbose {
		j.cmd.PrintErrf("dibs: "+format+"\n", args...)
	}
}

// finalError picks the one thing to say of a run that may have failed in several ways.
func (j *job) finalError(err error) error {
	var status exitStatus
	busy, isBusy := errors.AsType[*dibs.BusyError](err)
	switch {
	case j.lost != nil:
		return fmt.Errorf("%w, so the command was ended", j.lost)
	case errors.Is(err, dibs.ErrLost) && errors.As(err, &status):
		return fmt.Errorf("%w: %q, by the time that the command exited with status %d", dibs.ErrLost, j.name, int(status))
	case errors.Is(err, context.Canceled): // by a signal, which decides the status
		return exitStatus(statusFailed)
	case isBusy:
		if err = j.flags.busyError(busy); err == nil {
			j.verbosef("%s", errorText(busy))
		}
	}
	return err
}
