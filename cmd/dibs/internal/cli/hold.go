package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

var errCallerGone = errors.New("stdin was closed while the lock was busy: keep it open for as long as you want the lock")

func newHold() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hold [flags] NAME",
		Short: "Hold a lock until stdin closes, for a program in any language",
		Long: `Wait for the lock NAME, and hold it until stdin closes.

It prints a JSON object on a line for each event: "held" with the fencing token,
"renewed", and "lost". The lock is surely yours for valid_ms from time_ms. "lost"
comes grace_ms before that time ends, and the exit status is then 76. Keep a timer
too, in case dibs itself is frozen or killed.

Once the lock is held, no signal releases it. After KILL, it expires.`,
		Example: `  sleep 10 | dibs hold deploy                # prints {"event":"held",...}
  dibs hold -w 30s staging --and staging-db  # until you press Ctrl-D`,
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveNoFileComp),
	}
	j := &job{runFlags: addLeaseFlags(cmd)}
	j.addNameFlags()
	j.addResumeFlags()
	cmd.Flag("label").Usage = "`TEXT` that ls and show give for this holder"
	cmd.Flag("ttl").Usage = "how long the lock outlives a crash of dibs"
	cmd.Flag("max-hold").Usage = "give the lock up this long after taking it (default: no limit)"
	cmd.Flag("grace").Usage = `time from "lost" to the end of the lock (default: a third of the TTL)`
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		attempt := j.run
		switch {
		case j.set.Changed("resume") && len(args) > 0:
			err = usagef("a ticket has its own name, so --resume does not go with NAME")
		case j.resumes():
			attempt, err = j.resume, j.checkResume()
		case len(args) != 1:
			err = oneArg("the name of one lock")(cmd, args)
		default:
			err = j.setNames(args[0])
		}
		if err := cmp.Or(err, j.check()); err != nil {
			return err
		}
		return exitStatus(supervise.MainWithoutCommand(func(ctx context.Context, runner *supervise.Runner) int {
			j.runner = runner
			return report(cmd, j.finalError(j.hold(ctx, attempt)))
		}))
	}
	return cmd
}

// hold makes the job's work that of whoever has the other end of stdin.
func (j *job) hold(ctx context.Context, attempt func(context.Context) error) error {
	closed := make(chan struct{})
	events := newEventWriter(j.cmd.OutOrStdout())
	defer events.flush()
	j.ending = "so its holder was told to stop"
	j.perform = func(opts supervise.RunOptions, locks []heldLock) (supervise.Outcome, error) {
		if err := ctx.Err(); err != nil {
			return supervise.Outcome{}, err
		}
		if term.IsTerminal(int(os.Stdin.Fd())) {
			j.cmd.PrintErrln("dibs: to release the lock, end the input, as with Ctrl-D")
		}
		return j.runner.Hold(opts, closed, func(v supervise.Validity) { events.send(locks, v) }), nil
	}
	return j.connectAndRun(ctx, "dibs hold", func(ctx context.Context) error {
		go func() { // only now, since logging in may have needed the terminal
			_, _ = io.Copy(io.Discard, j.cmd.InOrStdin())
			close(closed)
		}()
		waiting, end := context.WithCancelCause(ctx)
		defer end(nil)
		go j.endWaitOn(waiting, closed, slices.Clone(j.names), end)
		err := attempt(waiting)
		if errors.Is(err, context.Canceled) && ctx.Err() == nil && waiting.Err() != nil {
			return context.Cause(waiting)
		}
		return err
	})
}

// endWaitOn ends a wait for a caller that has gone. A lock that is free is still taken, as for a command that does nothing.
func (j *job) endWaitOn(ctx context.Context, closed <-chan struct{}, names []string, end context.CancelCauseFunc) {
	select {
	case <-closed:
	case <-ctx.Done():
	}
	for sleep(ctx, time.Second) {
		for _, name := range names {
			status, err := j.client.Inspect(ctx, name)
			if err != nil {
				end(fmt.Errorf("stdin was closed: %w", err))
			} else if slices.ContainsFunc(status.Holders, func(c dibs.Claim) bool { return !isOwn(c, j.runner.PID) }) {
				end(errCallerGone)
			}
		}
	}
}
