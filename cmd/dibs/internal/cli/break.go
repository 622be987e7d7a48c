package cli

import (
	"bufio"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

func newBreak() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "break NAME",
		Short: "Force out the holders of a lock",
		Long: `Show the holders of a lock, ask, and force them out.

The next waiter proceeds at once. A holder that is still alive hears of it at its
next renewal, within a third of its TTL, and until then works on unprotected. A
crashed holder needs no breaking: its lock expires.`,
		Example: `  dibs break deploy
  dibs break encode --holder 5f0c2e1a9b7d43c8a1e6f2093b4d7c58 --yes`,
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	only := cmd.Flags().String("holder", "", "force out only the holder with this `ID`, as show gives it")
	return withLockArg(cmd, func(t target) error {
		holders := t.Holders
		if cmd.Flags().Changed("holder") {
			claim, ok := findHolder(t.Status, *only)
			if !ok {
				return failf("%q has no holder %q", t.Name, *only)
			}
			holders = []dibs.Claim{claim}
		}
		if len(holders) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), safeText(t.Name), "is not held")
			t.hintAtKey(cmd, false)
			return nil
		}
		if err := printClaims(cmd.OutOrStdout(), holders, nil); err != nil {
			return err
		}
		if slices.ContainsFunc(holders, func(c dibs.Claim) bool { return c.Foreign }) {
			return failf("%q is held by a program other than dibs, and dibs never deletes what it did not write", t.Name)
		}
		cmd.PrintErrln("dibs: a holder that is still alive works on until it next renews, beside whoever takes the lock")
		if !*yes {
			if err := confirm(cmd, t.Name); err != nil {
				return err
			}
		}
		return breakHolders(cmd, t, holders)
	})
}

func confirm(cmd *cobra.Command, name string) error {
	cmd.PrintErrf("Break %s? [y/N] ", safeText(name))
	answer, err := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	switch {
	case answer == "y" || answer == "yes":
		return nil
	case answer == "" && err != nil:
		cmd.PrintErrln()
		return usagef("there was no answer, so nothing was broken: a script needs --yes")
	}
	return failf("nothing was broken")
}

// breakHolders names each holder by its ID, so a client that took the lock during the prompt keeps it.
func breakHolders(cmd *cobra.Command, t target, holders []dibs.Claim) error {
	evicted := 0
	for _, c := range holders {
		broken, err := t.client.Break(cmd.Context(), t.lockName, c.ID)
		if err != nil {
			return err
		}
		if broken {
			evicted++
			fmt.Fprintln(cmd.OutOrStdout(), "forced out", formatOwner(c))
		}
	}
	if evicted == 0 {
		return failf("%q was let go meanwhile, so nothing was broken", t.Name)
	}
	return nil
}
