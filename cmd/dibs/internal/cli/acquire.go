package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

// ticketJSON is what acquire --json prints.
type ticketJSON struct {
	Ticket   dibs.Ticket `json:"ticket"`
	Name     string      `json:"name"`
	Token    int64       `json:"token,string"`
	Deadline time.Time   `json:"deadline"`
}

// acquisition is one call of acquire.
type acquisition struct {
	acquireFlags
	name   string
	hold   duration
	asJSON bool
}

func newAcquire() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "acquire --for DUR [flags] NAME",
		Short: "Take a lock that outlives this call, and print its ticket",
		Long: `Wait for the lock NAME, keep it for --for, and print a ticket.

Nothing renews the lock. Whoever has the ticket can extend it, release it, or take
it over with dibs run --resume. ZooKeeper, etcd, Redlock and Redis with
scripts=off have no tickets.`,
		Example: `  TICKET=$(dibs acquire --for 30m staging)
  dibs release "$TICKET"
  dibs acquire --for 3d --label 'frozen until Monday' deploy > freeze.ticket`,
		Args:              oneArg("the name of one lock"),
		ValidArgsFunction: completeName(cobra.ShellCompDirectiveNoFileComp),
	}
	a := &acquisition{}
	addHoldFlag(cmd, &a.hold)
	a.addTo(cmd)
	_ = cmd.Flags().MarkHidden("weight")
	cmd.Flags().BoolVar(&a.asJSON, "json", false, "print a JSON object, with the token and the deadline")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.name = args[0]
		if a.weight > 1 {
			return usagef("a ticket stands for one permit, so acquire takes no --weight: use dibs run")
		}
		if err := cmp.Or(checkName("name", a.name), checkHoldFlag(cmd, a.hold), a.check()); err != nil {
			return err
		}
		return exitStatus(supervise.MainWithoutCommand(func(ctx context.Context, runner *supervise.Runner) int {
			err := a.run(ctx, runner)
			if busy, ok := errors.AsType[*dibs.BusyError](err); ok {
				err = a.busyError(busy)
			} else if errors.Is(err, context.Canceled) { // a signal ended the wait, and the signal decides the exit status
				err = exitStatus(statusFailed)
			}
			return report(cmd, err)
		}))
	}
	return cmd
}

func (a *acquisition) run(ctx context.Context, runner *supervise.Runner) error {
	client, err := a.connect(ctx, openOptions{needTickets: true}, a.options("dibs acquire"))
	if err != nil {
		return err
	}
	defer client.Close()
	switch outer, claim, err := enclosingHolder(ctx, client, a.name); {
	case err != nil:
		return err
	case outer.id != "" && (claim.Mode == dibs.Exclusive || claim.Mode != a.mode()):
		return fmt.Errorf("%w: an enclosing dibs run holds %q", dibs.ErrDeadlock, a.name)
	}
	stopWaiting := a.showWaiting(ctx, client, runner, a.name, a.name)
	lease, err := client.Acquire(ctx, a.name)
	stopWaiting()
	if err != nil {
		return err
	}
	return a.detach(ctx, client, lease)
}

// detach turns the lease into a ticket and prints that. If the ticket cannot be printed it releases the lock,
// which nobody else could.
func (a *acquisition) detach(ctx context.Context, client *dibs.Client, lease *dibs.Lease) error {
	uncanceled := context.WithoutCancel(ctx)
	deadline := time.Now().Add(time.Duration(a.hold)).UTC().Truncate(time.Millisecond)
	ticket, detachErr := lease.Detach(uncanceled, time.Duration(a.hold))
	if ticket == "" {
		_ = lease.Release(uncanceled)
		return detachErr
	}
	if ctx.Err() != nil && client.ReleaseTicket(uncanceled, ticket) == nil {
		return ctx.Err()
	}
	line := string(ticket)
	if a.asJSON {
		line = jsonLine(ticketJSON{ticket, a.name, lease.Token(), deadline})
	}
	if _, err := fmt.Fprintln(a.cmd.OutOrStdout(), line); err != nil {
		if releaseErr := client.ReleaseTicket(uncanceled, ticket); releaseErr != nil {
			return failf("the ticket could not be printed (%v), and the lock may still be held (%v): see dibs break", err, releaseErr)
		}
		return failf("the ticket could not be printed, so the lock was released: %v", err)
	}
	if detachErr != nil {
		return fmt.Errorf("%w; the lock may be held for the ticket that was printed, so release that", detachErr)
	}
	return nil
}
