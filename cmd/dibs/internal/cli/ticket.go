package cli

import (
	"bufio"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

func newExtend() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "extend --for DUR TICKET",
		Short:   "Keep a ticket's lock for longer",
		Long:    "Keep a ticket's lock for at least --for from now.\n\n" + ticketHelp,
		Example: `  dibs extend --for 30m "$TICKET"`,
	}
	var hold duration
	addHoldFlag(cmd, &hold)
	cmd.Args = cobra.MatchAll(func(*cobra.Command, []string) error { return checkHoldFlag(cmd, hold) }, oneTicket)
	return withTicketArg(cmd, func(client *dibs.Client, ctx context.Context, ticket dibs.Ticket) error {
		return client.ExtendTicket(ctx, ticket, time.Duration(hold))
	})
}

func newRelease() *cobra.Command {
	return withTicketArg(&cobra.Command{
		Use:     "release TICKET",
		Short:   "Free a ticket's lock",
		Long:    "Free a ticket's lock.\n\n" + ticketHelp,
		Example: "  dibs release \"$TICKET\"\n  dibs release - < freeze.ticket",
		Args:    oneTicket,
	}, (*dibs.Client).ReleaseTicket)
}

var oneTicket = oneArg("one ticket")

const ticketHelp = `A TICKET of - is read from stdin, where other users cannot see it. The exit status
is 76 if the ticket is spent, has expired or was broken.`

// withTicketArg makes cmd take a ticket, and call act on it.
func withTicketArg(cmd *cobra.Command, act func(*dibs.Client, context.Context, dibs.Ticket) error) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text := args[0]
		if text == "-" {
			lines := bufio.NewScanner(cmd.InOrStdin())
			lines.Scan()
			if err := lines.Err(); err != nil {
				return invalidf("no ticket could be read from stdin: %w", err)
			}
			text = strings.TrimPrefix(lines.Text(), "\ufeff")
		}
		if err := checkTicket(dibs.Ticket(text)); err != nil {
			return err
		}
		client, err := openStore(cmd.Context(), cmd, openOptions{})
		if err != nil {
			return err
		}
		defer client.Close()
		return act(client, cmd.Context(), dibs.Ticket(text))
	}
	return cmd
}

func addHoldFlag(cmd *cobra.Command, hold *duration) {
	cmd.Flags().Var(hold, "for", "how long to keep the lock, from 100ms to 30d (required)")
}

func checkHoldFlag(cmd *cobra.Command, hold duration) error {
	if !cmd.Flags().Changed("for") {
		return usagef("--for must say how long to keep the lock, such as --for 30m")
	}
	return checkHold(time.Duration(hold))
}
