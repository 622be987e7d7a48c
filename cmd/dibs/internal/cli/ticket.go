package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

const ticketHelp = `A TICKET of - is read from stdin, where other users cannot see it. The exit status
is 76 if the ticket is spent, has expired or was broken, or the owner lacks a lock.
It is 64 for a ticket of another store.`

func newExtend() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "extend --for DUR (TICKET | --owner ID NAME...)",
		Short:   "Keep the lock of a ticket or an owner for longer",
		Long:    "Keep a lock that dibs acquire took for at least --for from now.\n\n" + ticketHelp,
		Example: "  dibs extend --for 30m \"$TICKET\"\n  dibs extend --for 30m --owner \"$CI_PIPELINE_ID\" staging",
	}
	var hold duration
	addHoldFlag(cmd, &hold)
	kept := addKeptArgs(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkHoldFlag(cmd, hold); err != nil {
			return err
		}
		return kept.with(args, func(ctx context.Context, client *connection, t ticket) error {
			return client.extend(ctx, t, time.Duration(hold))
		})
	}
	return cmd
}

func newRelease() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release (TICKET | --owner ID NAME...) [--if-held]",
		Short: "Free the lock of a ticket or an owner",
		Long:  "Free a lock that dibs acquire took. A command that still runs under it, by\ndibs run --keep, is ended first.\n\n" + ticketHelp,
		Example: `  dibs release "$TICKET"
  dibs release - < freeze.ticket
  dibs release --owner "$CI_PIPELINE_ID" --if-held staging`,
	}
	ifHeld := cmd.Flags().Bool("if-held", false, "exit 0 if the lock is gone already")
	kept := addKeptArgs(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		err := kept.with(args, func(ctx context.Context, client *connection, t ticket) error {
			if err := checkNotInStep(t); err != nil {
				return err
			}
			return client.release(ctx, t)
		})
		if *ifHeld && errors.Is(err, dibs.ErrLost) && !errors.Is(err, dibs.ErrInvalid) {
			return nil
		}
		return err
	}
	return cmd
}

// keptArgs is how extend and release are told of their locks: by a ticket, or by an owner and names.
type keptArgs struct {
	cmd   *cobra.Command
	owner string
}

func addKeptArgs(cmd *cobra.Command) *keptArgs {
	k := &keptArgs{cmd: cmd}
	cmd.Flags().StringVar(&k.owner, "owner", "", "the `ID` that was given to acquire, in place of a ticket")
	cmd.ValidArgsFunction, cmd.DisableFlagsInUseLine = cobra.NoFileCompletions, true
	return k
}

// with calls act on the locks that args stand for.
func (k *keptArgs) with(args []string, act func(context.Context, *connection, ticket) error) error {
	t, err := k.check(args)
	if err != nil {
		return err
	}
	ctx := k.cmd.Context()
	client, err := openStore(ctx, k.cmd, openOptions{})
	if err != nil {
		return err
	}
	defer client.Close()
	if t != nil {
		return act(ctx, client, t)
	}
	var lacking error
	for _, name := range distinct(args) {
		owned, err := client.ownedBy(ctx, k.owner, name)
		if err != nil {
			return err
		} else if owned == nil && lacking == nil {
			lacking = fmt.Errorf("%w: %q is not held for the owner %q", dibs.ErrLost, name, k.owner)
		}
		t = append(t, owned...)
	}
	return cmp.Or(act(ctx, client, t), lacking)
}

// check returns the ticket, or nil if there is an owner.
func (k *keptArgs) check(args []string) (ticket, error) {
	if !k.cmd.Flags().Changed("owner") {
		if err := oneArg("one ticket, or --owner and names")(k.cmd, args); err != nil {
			return nil, err
		}
		text, err := readTicket(k.cmd, args[0])
		if err != nil {
			return nil, err
		}
		return parseTicket(text)
	}
	if len(args) == 0 {
		return nil, usagef("missing the name of the owner's lock")
	}
	for _, name := range args {
		if _, err := parseTicket(name); err == nil {
			return nil, usagef("--owner takes the place of a ticket, so write the lock's name, or leave --owner out")
		} else if err := checkName("name", name); err != nil {
			return nil, err
		}
	}
	return nil, checkOwnerFlag(k.cmd, k.owner)
}

// maxTicket is far above the length of any ticket that a command line can ask for.
const maxTicket = 1 << 20

// readTicket returns arg, or stdin's first line if that is "-". It reads no further, since the rest may be a command's.
func readTicket(cmd *cobra.Command, arg string) (string, error) {
	if arg != "-" {
		return arg, nil
	}
	var line []byte
	for next := make([]byte, 1); len(line) < maxTicket; line = append(line, next[0]) {
		_, err := io.ReadFull(cmd.InOrStdin(), next)
		if errors.Is(err, io.EOF) || err == nil && next[0] == '\n' {
			return strings.TrimPrefix(string(line), "\ufeff"), nil
		} else if err != nil {
			return "", invalidf("no ticket could be read from stdin: %w", err)
		}
	}
	return "", invalidf("no ticket could be read from stdin: its first line is too long")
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

// checkOwnerFlag refuses an empty owner, which all callers with an unset variable would share.
func checkOwnerFlag(cmd *cobra.Command, owner string) error {
	if cmd.Flags().Changed("owner") && owner == "" {
		return invalidf("--owner is empty")
	}
	return checkText("owner", owner, maxLabel)
}
