package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// ticketJSON is what acquire --json prints.
type ticketJSON struct {
	Ticket   string            `json:"ticket"`
	Name     string            `json:"name"`
	Token    int64             `json:"token,string"`
	Deadline time.Time         `json:"deadline"`
	Tokens   map[string]string `json:"tokens,omitempty"`
}

// acquisition is one call of acquire.
type acquisition struct {
	acquireFlags
	hold   duration
	owner  string
	asJSON bool
}

func newAcquire() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "acquire --for DUR [flags] NAME",
		Short: "Take a lock that outlives this call, and print its ticket",
		Long: `Wait for the lock NAME, keep it for --for, and print a ticket.

Nothing renews the lock. Whoever has the ticket can extend it, release it, or run
a command under it with dibs run --resume.

With --owner, you need not keep the ticket: extend and release take the owner and
the name. If that owner has the lock already, acquire only extends it.

Every store has tickets but ZooKeeper, Redlock, and Redis with scripts=off.`,
		Example: `  TICKET=$(dibs acquire --for 30m staging --and staging-db)
  dibs run --resume "$TICKET" --keep ./deploy.sh
  dibs release "$TICKET"

  dibs acquire --owner "$(hostname)" --limit 2 --for 1h reboot
  dibs release --owner "$(hostname)" --if-held reboot`,
		Args:              oneArg("the name of one lock"),
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveNoFileComp),
	}
	a := &acquisition{}
	cmd.Flags().SortFlags = false
	addHoldFlag(cmd, &a.hold)
	cmd.Flags().StringVar(&a.owner, "owner", "", "keep the lock for `ID`, such as a host or a pipeline's run")
	a.addTo(cmd)
	a.addNameFlags()
	cmd.Flag("label").Usage = "`TEXT` that ls and show give for this holder (default: the owner)"
	_ = cmd.Flags().MarkHidden("weight")
	cmd.Flags().BoolVar(&a.asJSON, "json", false, "print a JSON object, with the token and the deadline")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.weight > 1 {
			return usagef("a ticket stands for one permit, so acquire takes no --weight: use dibs run")
		}
		if err := cmp.Or(a.setNames(args[0]), checkHoldFlag(cmd, a.hold), checkOwnerFlag(cmd, a.owner), a.check()); err != nil {
			return err
		}
		return exitStatus(supervise.MainWithoutCommand(func(ctx context.Context, runner *supervise.Runner) int {
			return report(cmd, a.waitError(a.run(ctx, runner)))
		}))
	}
	return cmd
}

func (a *acquisition) run(ctx context.Context, runner *supervise.Runner) error {
	client, err := a.connect(ctx, openOptions{needTickets: true}, a.terms(cmp.Or(a.owner, "dibs acquire"), runner.PID))
	if err != nil {
		return err
	}
	defer client.Close()
	stopWaiting := a.showWaiting(ctx, client, runner, "")
	hold, keptFrom := time.Duration(a.hold), time.Now()
	take := func(ctx context.Context, names []string, work func([]*dibs.Lease) error) error {
		if err := a.checkNotEnclosed(ctx, client, names); err != nil {
			return err
		}
		return a.take(ctx, client, names, func(leases []*dibs.Lease) error {
			keptFrom = time.Now()
			return work(leases)
		})
	}

	var t ticket
	if a.owner != "" {
		t, err = client.own(ctx, a.owner, distinct(a.names), a.or != nil, hold, take)
	} else {
		err = take(ctx, distinct(a.names), func(leases []*dibs.Lease) (err error) {
			t, err = client.detach(context.WithoutCancel(ctx), leases, hold)
			return err
		})
	}
	stopWaiting()
	if t == nil {
		return err
	}
	if printErr := a.print(ctx, client, t, keptFrom.Add(hold)); printErr != nil || err == nil {
		return printErr
	}
	return fmt.Errorf("%w; the lock may be held for the ticket that was printed, so release that", err)
}

// print shows the ticket. If it cannot, it releases a lock that has no owner, which nobody else could.
func (a *acquisition) print(ctx context.Context, client *connection, t ticket, deadline time.Time) error {
	uncanceled := context.WithoutCancel(ctx)
	if ctx.Err() != nil && a.owner == "" && client.release(uncanceled, t) == nil {
		return ctx.Err()
	}
	line := t.Text()
	if a.asJSON {
		out := ticketJSON{line, t[0].Name, t[0].Token, deadline.UTC().Truncate(time.Millisecond), nil}
		if len(t) > 1 {
			out.Tokens = map[string]string{}
			for _, d := range t {
				out.Tokens[d.Name] = strconv.FormatInt(d.Token, 10)
			}
		}
		line = jsonLine(out)
	}
	_, err := fmt.Fprintln(a.cmd.OutOrStdout(), line)
	if err == nil {
		return nil
	} else if a.owner != "" {
		return failf("the ticket could not be printed, and the lock is held for its owner: %v", err)
	} else if releaseErr := client.release(uncanceled, t); releaseErr != nil {
		return failf("the ticket could not be printed (%v), and the lock may still be held (%v): see dibs break", err, releaseErr)
	}
	return failf("the ticket could not be printed, so the lock was released: %v", err)
}
