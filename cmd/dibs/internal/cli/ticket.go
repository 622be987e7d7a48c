package cli

import (
	"bufio"
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

func newExtend(store *store) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "extend --for DUR TICKET",
		Short:   "Keep a ticket's lock for longer",
		Long:    "Keep a ticket's lock for at least --for from now.\n\n" + ticketHelp,
		Example: `  dibs extend --for 30m "$TICKET"`,
	}
	var hold duration
	addHoldFlag(cmd, &hold)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return checkHoldFlag(cmd, hold) }
	return withTicketArg(cmd, store, func(client *dibs.Client, ctx context.Context, ticket dibs.Ticket) error {
		return client.ExtendTicket(ctx, ticket, time.Duration(hold))
	})
}

func newRelease(store *store) *cobra.Command {
	return withTicketArg(&cobra.Command{
		Use:     "release TICKET",
		Short:   "Free a ticket's lock",
		Long:    "Free a ticket's lock.\n\n" + ticketHelp,
		Example: "  dibs release \"$TICKET\"\n  dibs release - < freeze.ticket",
	}, store, (*dibs.Client).ReleaseTicket)
}

const ticketHelp = `A TICKET of - is read from stdin, where other users cannot see it. The exit status
is 76 if the ticket is spent, has expired or was broken.`

// withTicketArg makes cmd take a ticket, and call act on it.
func withTicketArg(cmd *cobra.Command, store *store, act func(*dibs.Client, context.Context, dibs.Ticket) error) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usagef("%s takes one ticket, and was given %d", cmd.Name(), len(args))
		}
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
		client, err := store.open(cmd.Context(), cmd, openOptions{})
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

func checkHoldFlag(cmd *cobra.Command, hold duration) (missing error) {
	if !cmd.Flags().Changed("for") {
		missing = usagef("--for must say how long to keep the lock, such as --for 30m")
	}
	return cmp.Or(missing, checkHold(time.Duration(hold)))
}
