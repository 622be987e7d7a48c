package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// job is one call of run, once or hold.
type job struct {
	*runFlags
	resumeFlags
	key string // of once, whose lock is names[0]

	// perform does the work, and ending says what it does about a loss.
	perform func(supervise.RunOptions, []heldLock) (supervise.Outcome, error)
	ending  string

	began       time.Time // when it began to ask for the lock
	client      *connection
	runner      *supervise.Runner
	stopWaiting func()
	period      string // for DIBS_PERIOD
	lost        error  // why the work was ended, if it was for want of the lock
}

// heldLock is one of the locks under which a job works.
type heldLock struct {
	name  string
	lease supervise.Lease
	holder
}

func locksOf(leases []*dibs.Lease) []heldLock {
	locks := make([]heldLock, len(leases))
	for i, lease := range leases {
		locks[i] = heldLock{lease.Name(), lease, holder{id: holderID(lease), token: strconv.FormatInt(lease.Token(), 10), weight: weightOf(lease)}}
	}
	return locks
}

// supervise runs a command. attempt takes the locks and calls j.execute under them. Everything that can be checked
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
	j.ending = "so the command was ended"
	j.perform = func(opts supervise.RunOptions, locks []heldLock) (supervise.Outcome, error) {
		j.verbosef("executing %s", safeText(cmdline.args[0]))
		opts.Env = j.environment(locks)
		return j.runner.Run(opts)
	}
	secrets := supervise.Secrets{Credentials: credentials, Ticket: j.ticketText}
	status, err := supervise.Main(command, secrets, func(ctx context.Context, runner *supervise.Runner) int {
		j.runner = runner
		return report(j.cmd, j.finalError(j.connectAndRun(ctx, cmdline.label, attempt)))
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

// connectAndRun repeats attempt if the lock came while the supervisor was frozen.
func (j *job) connectAndRun(ctx context.Context, defaultLabel string, attempt func(context.Context) error) (err error) {
	j.began = time.Now()
	var openOpts openOptions
	openOpts.Credentials = j.runner.Secrets.Credentials
	j.client, err = j.connect(ctx, openOpts, j.terms(defaultLabel, j.runner.PID))
	if err != nil {
		return err
	}
	defer j.client.Close()
	for {
		j.stopWaiting = func() {}
		if !j.resumes() {
			j.stopWaiting = j.showWaiting(ctx, j.client, j.runner, j.key)
		}
		err := attempt(ctx)
		j.stopWaiting()
		if !errors.Is(err, supervise.ErrSupervisorFrozen) {
			return err
		}
		j.runner.AwaitSupervisor()
	}
}

// execute does the job's work under locks.
func (j *job) execute(locks []heldLock) error {
	j.stopWaiting()
	j.verbosef("getting the lock took %.6f seconds", time.Since(j.began).Seconds())
	slices.SortFunc(locks, func(a, b heldLock) int { return slices.Index(j.names, a.name) - slices.Index(j.names, b.name) })
	leases := make([]supervise.Lease, len(locks))
	for i, lock := range locks {
		leases[i] = lock.lease
	}
	outcome, err := j.perform(j.runOptions(supervise.All(leases)), locks)
	switch {
	case err != nil:
		return err
	case errors.Is(outcome.Lost, dibs.ErrLost):
		j.lost = outcome.Lost
	case outcome.Lost != nil:
		j.lost = fmt.Errorf("%w: %q: %w", dibs.ErrLost, cmp.Or(j.key, locks[0].name), outcome.Lost)
	case outcome.Status != 0:
		return exitStatus(outcome.Status)
	}
	return j.lost
}

// environment returns the variables that tell a command of its locks.
func (j *job) environment(locks []heldLock) map[string]string {
	held, tokenOf := os.Getenv(heldVariable), map[string]string{}
	for _, lock := range locks {
		held, tokenOf[lock.name] = lock.appendTo(held, j.runner.PID), lock.token
	}
	var tokens []string
	for _, name := range j.names {
		if token, taken := tokenOf[name]; taken {
			tokens = append(tokens, token)
		}
	}
	env := map[string]string{
		"DIBS_NAME":   cmp.Or(j.key, locks[0].name),
		"DIBS_TOKEN":  locks[0].token,
		"DIBS_TOKENS": strings.Join(tokens, " "),
		heldVariable:  held,
	}
	if j.period != "" {
		env["DIBS_PERIOD"] = j.period
	}
	return env
}

// finalError picks the one error to report for a run that may have failed in several ways.
func (j *job) finalError(err error) error {
	var status exitStatus
	switch {
	case j.lost != nil:
		return fmt.Errorf("%w, %s", j.lost, j.ending)
	case errors.Is(err, dibs.ErrLost) && errors.As(err, &status):
		return fmt.Errorf("%w: %q, by the time that the command exited with status %d", dibs.ErrLost, cmp.Or(j.key, j.names[0]), int(status))
	}
	return j.waitError(err)
}
