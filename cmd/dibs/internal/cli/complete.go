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

// completeName completes the first argument with the names of held locks, and
// leaves later ones to the directive rest.
func (s *store) completeName(rest cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, rest
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		keys, _ := cmd.Flags().GetBool("once") // false without the flag
		return s.names(ctx, typed, keys), cobra.ShellCompDirectiveNoFileComp
	}
}

// names is silent about errors, which have no place in the middle of a command line.
func (s *store) names(ctx context.Context, prefix string, keys bool) (names []string) {
	addr, err := s.resolve()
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
