package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
finds the name in DIBS_NAME and the fencing token in DIBS_TOKEN.`,
		Example: `  dibs run deploy ./deploy.sh --prod
  dibs run -n -E 0 backup restic backup /srv     # skip it if it is running
  dibs run -w 30s migrate -c 'make migrate && make seed'
  dibs run --limit 3 encode ffmpeg -i in.mov out.mp4
  dibs run --limit 8 --weight 4 gpus ./train.sh  # four of eight permits
  dibs run --priority 10 deploy ./hotfix.sh      # before those with a lower one
  dibs run db1 --or db2 --or db3 -c 'make test DB=$DIBS_NAME'
  dibs run --resume "$TICKET" ./finish.sh        # see dibs acquire`,
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveDefault),
	}
	flags := addRunFlags(cmd)
	others := cmd.Flags().StringArray("or", nil, "take the lock `NAME` instead, if it is free first (repeatable)")
	ticket := cmd.Flags().String("resume", "", "take over the lock of this `TICKET`, in place of NAME")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		j := &job{runFlags: flags}
		if cmd.Flags().Changed("resume") {
			return j.resume(dibs.Ticket(*ticket), args)
		}
		later, args := cutAlternatives(args)
		name, cmdline, err := flags.split("name", args)
		if err != nil {
			return err
		}
		j.name, j.lockName = name, name
		if pool := slices.Concat([]string{name}, *others, later); len(pool) > 1 {
			return j.runAny(pool, cmdline)
		}
		return j.supervise(cmdline, j.run)
	}
	return cmd
}

// cutAlternatives takes out each --or that follows the name, where it reads best.
func cutAlternatives(args []string) (names, rest []string) {
	for rest = slices.Clone(args); len(rest) > 1; {
		if name, ok := strings.CutPrefix(rest[1], "--or="); ok {
			names, rest = append(names, name), slices.Delete(rest, 1, 2)
		} else if rest[1] == "--or" && len(rest) > 2 {
			names, rest = append(names, rest[2]), slices.Delete(rest, 1, 3)
		} else {
			break
		}
	}
	return names, rest
}

func (j *job) runAny(pool []string, cmdline commandLine) error {
	if err := checkPool(pool); err != nil {
		return err
	}
	if j.weight > 1 {
		return usagef("--weight is for the permits of one name, so it does not go with --or")
	}
	return j.supervise(cmdline, func(ctx context.Context) error {
		return j.client.DoAny(ctx, pool, func(ctx context.Context, name string) error {
			j.name, j.lockName = name, name
			return j.work(ctx)
		})
	})
}

func (j *job) resume(ticket dibs.Ticket, args []string) error {
	if slices.ContainsFunc([]string{"shared", "exclusive", "limit", "weight", "priority", "or"}, j.set.Changed) {
		return usagef("a ticket has its own name and mode, and does not wait, so --resume takes none of -s, -x, --limit, --weight, --priority and --or")
	}
	if err := checkTicket(ticket); err != nil {
		return err
	}
	j.name, j.lockName = ticket.Name(), ticket.Name()
	cmdline, err := j.commandIn(args, "the ticket")
	if err != nil {
		return err
	}
	return j.supervise(cmdline, func(ctx context.Context) error {
		lease, err := j.client.Resume(ctx, ticket)
		if err != nil {
			return err
		}
		err = j.work(lease.Context())
		if lost := lease.Release(ctx); errors.Is(lost, dibs.ErrLost) {
			return errors.Join(err, lost)
		}
		return err
	})
}

func (j *job) run(ctx context.Context) error {
	outer, err := j.findOuter(ctx)
	switch {
	case err != nil:
		return err
	case outer == nil:
		return j.client.Do(ctx, j.name, j.work)
	case outer.mode != dibs.Exclusive && outer.mode != j.mode():
		return fmt.Errorf("%w: an enclosing dibs run holds %q in %s mode, which cannot be re-entered in %s mode",
			dibs.ErrDeadlock, j.name, outer.mode, j.mode())
	case outer.mode == dibs.Permit && j.weight > outer.weight:
		return fmt.Errorf("%w: an enclosing dibs run holds %q with weight %d, which cannot be re-entered with weight %d",
			dibs.ErrDeadlock, j.name, outer.weight, j.weight)
	}
	defer outer.follow()()
	return j.execute(outer, outer.holder)
}
