package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND...",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock NAME, run the command, and release the lock.

The lock is renewed for as long as the command runs. If it is lost, the command
and its children get TERM and then KILL, and the exit status is 76. The command
finds the name in DIBS_NAME and the fencing token in DIBS_TOKEN. With --and,
DIBS_TOKENS has a token for each name, in the order in which you wrote them.`,
		Example: `  dibs run deploy ./deploy.sh --prod
  dibs run -n -E 0 backup restic backup /srv     # skip it if it is running
  dibs run -w 30s migrate -c 'make migrate && make seed'
  dibs run --supersede staging ./deploy.sh       # the newest one wins
  dibs run staging --and staging-db ./deploy.sh
  dibs run db1 --or db2 --or db3 -c 'make test DB=$DIBS_NAME'
  dibs run --limit 3 encode ffmpeg -i in.mov out.mp4
  dibs run --limit 8 --weight 4 gpus ./train.sh  # four of eight permits
  dibs run --priority 10 deploy ./hotfix.sh      # before those with a lower one
  dibs run --resume "$TICKET" --keep ./test.sh   # see dibs acquire`,
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveDefault),
	}
	j := &job{runFlags: addRunFlags(cmd)}
	j.addNameFlags()
	j.addResumeFlags()
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if j.resumes() {
			cmdline, err := j.commandIn(args, "the ticket")
			if err := cmp.Or(j.checkResume(), err); err != nil {
				return err
			}
			return j.supervise(cmdline, j.resume)
		}
		name, cmdline, err := j.split("name", j.cutNames(args))
		if err != nil {
			return err
		}
		if err := j.setNames(name); err != nil {
			return err
		}
		return j.supervise(cmdline, j.run)
	}
	return cmd
}

// run does the job's work under its locks. It re-enters those that an enclosing dibs holds.
func (j *job) run(ctx context.Context) (result error) {
	if j.or != nil {
		if err := j.checkNotEnclosed(ctx, j.client, j.names); err != nil {
			return err
		}
		return j.take(ctx, j.client, j.names, func(leases []*dibs.Lease) error { return j.execute(locksOf(leases)) })
	}
	var reentered []heldLock
	var others []string
	for _, name := range distinct(j.names) {
		outer, err := j.findOuter(ctx, name)
		switch {
		case err != nil:
			return err
		case outer == nil:
			others = append(others, name)
			continue
		case outer.claim.Mode != dibs.Exclusive && outer.claim.Mode != j.mode():
			return fmt.Errorf("%w: an enclosing dibs run holds %q in %s mode, which cannot be re-entered in %s mode",
				dibs.ErrDeadlock, name, outer.claim.Mode, j.mode())
		case outer.claim.Mode == dibs.Permit && j.weight > outer.weight:
			return fmt.Errorf("%w: an enclosing dibs run holds %q with weight %d, which cannot be re-entered with weight %d",
				dibs.ErrDeadlock, name, outer.weight, j.weight)
		case outer.step: // it may outlive the enclosing step, so it is a step too
			step, err := j.client.beginStep(ctx, asDetached(name, outer.claim))
			if err != nil {
				return err
			}
			defer func() { result = errors.Join(result, step.End()) }()
			reentered = append(reentered, heldLock{name, step, outer.holder})
			continue
		}
		defer outer.follow()()
		reentered = append(reentered, heldLock{name, outer, outer.holder})
	}
	if others == nil {
		return j.execute(reentered)
	}
	return j.take(ctx, j.client, others, func(leases []*dibs.Lease) error { return j.execute(append(reentered, locksOf(leases)...)) })
}
