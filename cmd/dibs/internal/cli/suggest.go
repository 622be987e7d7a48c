package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commonGuesses lists, for each command, the names from other tools that people try in its place.
var commonGuesses = map[string][]string{
	"ls": {"status", "ps", "locks"}, "show": {"status", "info", "inspect", "history"}, "run": {"lock", "exec"},
	"acquire": {"lock"}, "release": {"unlock"}, "break": {"unlock", "kill"}, "forget": {"reset", "rm", "delete"},
	"once": {"cron"}, "extend": {"renew"}, "doctor": {"check", "ping"},
}

// suggestFlag adds the nearest flags to "unknown flag".
func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	// cobra suggests only commands, so each flag poses as one.
	flags := &cobra.Command{SuggestionsMinimumDistance: 2}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flags.AddCommand(&cobra.Command{Use: flag.Name, Hidden: flag.Hidden, Run: func(*cobra.Command, []string) {}})
	})
	near := flags.SuggestionsFor(unknown.GetSpecifiedName())
	if len(near) == 0 {
		return err
	}
	return failure{fmt.Errorf("%s. Did you mean --%s?", usageText(cmd, err.Error()), strings.Join(near, " or --")), statusUsage}
}
