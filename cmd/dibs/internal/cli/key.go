package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
)

// maxShownResult is how many bytes of a result are printed without --json.
const maxShownResult = 1000

// keyJSON is what show --once --json prints.
type keyJSON struct {
	lockJSON
	Running     bool     `json:"running"`
	Done        bool     `json:"done"`
	RemainingMS int64    `json:"remaining_ms"`
	Result      []byte   `json:"result"`
	LastSuccess *runJSON `json:"last_success,omitempty"`
	LastFailure *runJSON `json:"last_failure,omitempty"`
}

// keyState is what the store knows of a key.
type keyState struct {
	dibs.Result
	history
	done  bool
	mark  time.Time // the instant that a scheduled key's record holds for its last success
	until time.Time // when that success stops counting, or zero if that is unknown
}

// readKey reads a key's history, its lock and its record. The record comes last, or a run that ends between
// the reads would be missed.
func (t target) readKey(ctx context.Context) (k keyState, err error) {
	stored, _, err := t.client.Recall(ctx, historyKey(t.Name))
	if err != nil {
		return k, err
	}
	if k.history, err = parseHistory(stored.Value); err != nil {
		return k, err
	}
	holders := t.Holders
	if k.Running != nil { // inspect again, or a run that began after t was read would look dead
		status, err := t.client.Inspect(ctx, t.lockName)
		if err != nil {
			return k, err
		}
		holders = slices.Concat(holders, status.Holders)
	}
	k.Result, k.done, err = t.client.Recall(ctx, t.Name)
	if tooLarge := k.done && errors.Is(err, dibs.ErrInvalid); err != nil && !tooLarge {
		return k, err
	}
	k.mark, err = time.Parse(markLayout, string(k.Value))
	if k.done && err != nil {
		return keyState{Result: k.Result, done: true}, nil // a result of Once
	}
	runHasEnded := k.Running != nil && (k.Running.Mark.Equal(k.mark) || !slices.ContainsFunc(holders, k.isRunner))
	if runHasEnded {
		k.Settle(k.mark)
	}
	if k.done {
		now := time.Now()
		k.done, k.until = k.Done(k.mark, now.Add(k.Remaining), now)
	}
	return k, nil
}

func (k keyState) isRunner(c dibs.Claim) bool {
	return c.Host == k.Running.Host && c.PID == k.Running.PID
}

func (t target) showKey(cmd *cobra.Command, asJSON bool) error {
	k, err := t.readKey(cmd.Context())
	if err != nil {
		return err
	}
	running := len(t.Holders) > 0
	var text strings.Builder
	if asJSON {
		fmt.Fprintln(&text, jsonLine(keyJSON{
			t.asJSON(), running, k.done, k.Remaining.Milliseconds(), append([]byte{}, k.Value...), newRunJSON(k.Success), newRunJSON(k.Failure),
		}))
	} else {
		if k.done || !running {
			fmt.Fprintln(&text, safeText(t.Name), k.summary())
		}
		if running {
			fmt.Fprintln(&text, safeText(t.Name), "is running")
			_ = t.printClaims(&text)
		}
		k.printResult(&text)
		printHistory(&text, k.history)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), text.String())
	return err
}

func (k keyState) summary() string {
	switch {
	case k.done && !k.until.IsZero():
		return "is done until " + formatTime(k.until)
	case k.done:
		return "is done, and kept for another " + formatCoarse(k.Remaining)
	case k.lastRunFailed():
		return "is not done: its last run failed"
	case !k.until.IsZero():
		return "is not done: nothing has run since its period ended at " + formatTime(k.until)
	case k.Success != nil || !k.mark.IsZero():
		return "is not done: its last success no longer counts"
	}
	return "is free: neither done nor running"
}

func (k keyState) lastRunFailed() bool {
	if k.Failure == nil || !k.Failure.Tick.After(k.mark) {
		return false
	}
	return k.Success == nil || k.Failure.Token > k.Success.Token || k.Failure.Tick.After(k.Success.Tick)
}

// printResult prints the stored result. A scheduled key's result is only an instant, so it is left out if the
// history shows that success.
func (k keyState) printResult(out io.Writer) {
	switch n := len(k.Value); {
	case k.Success != nil && k.Success.Mark.Equal(k.mark):
	case n > maxShownResult:
		fmt.Fprintf(out, "result: %s... (--json has all %d bytes)\n", safeText(string(k.Value[:maxShownResult])), n)
	case n > 0:
		fmt.Fprintln(out, "result:", safeText(string(k.Value)))
	}
}

// hintAtKey tells a user who asked about a free lock that there is a key of the same name. It is only a hint,
// so it ignores errors.
func (t target) hintAtKey(cmd *cobra.Command, alsoIfIdle bool) {
	if t.isKey {
		return
	}
	hint := func(state string) {
		cmd.PrintErrf("dibs: a dibs once %s under the key %s, which is apart from this lock: use %s --once\n", state, safeText(t.Name), cmd.CommandPath())
	}
	t.lockName = onceName(t.Name)
	if status, _ := t.client.Inspect(cmd.Context(), t.lockName); len(status.Holders) > 0 {
		hint("is running")
	} else if alsoIfIdle {
		if k, _ := t.readKey(cmd.Context()); k.done || k.Success != nil || k.Failure != nil {
			hint("has run")
		}
	}
}

func newForget() *cobra.Command {
	return &cobra.Command{
		Use:     "forget KEY",
		Short:   "Let a key of dibs once run again",
		Long:    "Remove what is recorded under KEY, and its history, so that it runs again. A run in progress goes on, and is recorded.",
		Example: "  dibs show --once payment:1042\n  dibs forget payment:1042",
		Args:    oneArg("one key"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkName("key", args[0]); err != nil {
				return err
			}
			client, err := openStore(cmd.Context(), cmd, openOptions{})
			if err != nil {
				return err
			}
			defer client.Close()
			switch found, err := client.Forget(cmd.Context(), args[0]); {
			case err != nil:
				return err
			case found:
				fmt.Fprintln(cmd.OutOrStdout(), "forgot", safeText(args[0]))
			default:
				fmt.Fprintln(cmd.OutOrStdout(), safeText(args[0]), "is not recorded")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
}
