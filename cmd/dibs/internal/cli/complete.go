package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// completionTimeout is how long a press of Tab may take.
const completionTimeout = 2 * time.Second

// completeName completes the first argument with the names of held locks. For later arguments it returns the
// directive rest.
func completeName(rest cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, rest
		}
		return heldNames(cmd, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

// heldNames ignores errors, since a message would land in the middle of the user's command line.
func heldNames(cmd *cobra.Command, prefix string) (names []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	keys, _ := cmd.Flags().GetBool("once") // false without the flag
	addr, err := resolveStore(cmd)
	if err != nil {
		return nil
	}
	client, err := addr.open(ctx, readOnly)
	if err != nil {
		return nil
	}
	defer client.Close()
	for status, err := range listLocks(ctx, client, prefix, keys) {
		if err != nil || len(names) == pageSize {
			break
		}
		// Completion scripts may put a name on the command line unquoted.
		if safeText(status.Name) == status.Name && !strings.ContainsAny(status.Name, "$`\\\"';&|<>()!") {
			names = append(names, status.Name)
		}
	}
	slices.Sort(names)
	return names
}
