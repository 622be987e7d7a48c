package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

// target is the lock that show or break is about.
type target struct {
	client   *connection
	lockName string
	isKey    bool
	dibs.Status
	candidates []candidate // only for show
}

func (t target) asJSON() lockJSON {
	lock := newLockJSON(t.Status)
	for _, c := range t.candidates {
		lock.Priorities = append(lock.Priorities, candidateJSON{c.priority, c.Host, c.PID, c.Label, c.Age.Milliseconds()})
	}
	return lock
}

func (t target) printClaims(out io.Writer) error {
	return cmp.Or(printClaims(out, t.Holders, t.Waiters), printCandidates(out, t.candidates))
}

// withLockArg makes cmd take a lock's name, inspect that lock, and call act with the result.
func withLockArg(cmd *cobra.Command, act func(target) error) *cobra.Command {
	once := cmd.Flags().Bool("once", false, "NAME is a key of dibs once")
	cmd.Args = oneArg("the name of one lock")
	cmd.ValidArgsFunction = completeName(cobra.ShellCompDirectiveNoFileComp)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := checkName("name", args[0]); err != nil {
			return err
		}
		t := target{lockName: args[0], isKey: *once}
		if *once {
			t.lockName = onceName(args[0])
		}
		if t.client, err = openStore(cmd.Context(), cmd, readOnly); err != nil {
			return err
		}
		defer t.client.Close()
		if t.Status, err = t.client.Inspect(cmd.Context(), t.lockName); err != nil {
			return err
		}
		t.Name = args[0]
		return act(t)
	}
	return cmd
}

func newShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show NAME",
		Short: "Show who holds a lock and who waits for it",
		Example: `  dibs show deploy
  dibs show deploy --json | jq -r '.holders[].host'
  dibs show leader --watch
  dibs show --once report      # whether it is done, and how its last runs went`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	watch := cmd.Flags().Bool("watch", false, "show it again when its holders change, until interrupted")
	return withLockArg(cmd, func(t target) error {
		if len(t.Holders)+len(t.Waiters) == 0 {
			t.hintAtKey(cmd, true)
		}
		if !*watch {
			return t.show(cmd, *asJSON)
		}
		for status, err := range t.client.Watch(cmd.Context(), t.lockName) {
			if err == nil {
				t.Holders, t.Waiters = status.Holders, status.Waiters
				err = t.show(cmd, *asJSON)
			}
			if err != nil && !errors.Is(err, dibs.ErrUnavailable) {
				return err
			}
			report(cmd, err)
		}
		return nil
	})
}

func (t target) show(cmd *cobra.Command, asJSON bool) (err error) {
	if len(t.Holders)+len(t.Waiters) > 0 {
		if t.candidates, err = candidatesFor(cmd.Context(), t.client, t.lockName); err != nil {
			return err
		}
	}
	switch out := cmd.OutOrStdout(); {
	case t.isKey:
		err = t.showKey(cmd, asJSON)
	case asJSON:
		_, err = fmt.Fprintln(out, jsonLine(t.asJSON()))
	case len(t.Holders)+len(t.Waiters) == 0:
		_, err = fmt.Fprintln(out, safeText(t.Name), "is free")
	default:
		err = t.printClaims(out)
	}
	return err
}
