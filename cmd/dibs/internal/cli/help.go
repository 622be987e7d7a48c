package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
)

// addGroup adds commands that the help lists under one title, in this order.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID, cmd.SuggestFor = title, commonGuesses[cmd.Name()]
		root.AddCommand(cmd)
	}
}

// printHelp puts the examples first, where cobra has them after the description and the usage.
func printHelp(cmd *cobra.Command, _ []string) {
	examples := cmd.Example
	if examples != "" {
		fmt.Fprintf(cmd.OutOrStdout(), "Examples:\n%s\n\n", examples)
	}
	cmd.Example = ""
	defer func() { cmd.Example = examples }()
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n\n%s", cmp.Or(cmd.Long, cmd.Short), cmd.UsageString())
}
