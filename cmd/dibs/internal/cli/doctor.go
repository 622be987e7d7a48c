package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// doctorJSON is what doctor --json prints.
type doctorJSON struct {
	Works    bool      `json:"works"` // no finding is a failure
	Findings []finding `json:"findings"`
}

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether the store is safe for locks",
		Long: `Take, renew, hand off and release a real lock, then look for whatever in the
store's set-up could void a guarantee. A check that the store does not allow reads
"unknown". The exit status is 69 if locking does not work; warnings leave it 0.`,
		Example: `  dibs doctor --url redis://localhost:6379
  dibs doctor --json | jq '.findings[] | select(.verdict != "ok")'`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		addr, err := resolveStore(cmd)
		if err != nil {
			return err
		}
		findings, err := checkStore(cmd.Context(), addr)
		if err != nil {
			return err
		}
		result := doctorJSON{Works: count(findings, verdictFailed) == 0, Findings: findings}
		if *asJSON {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), jsonLine(result))
		} else {
			err = printFindings(cmd.OutOrStdout(), result)
		}
		if err == nil && !result.Works {
			return exitStatus(statusUnavailable)
		}
		return err
	}
	return cmd
}

// checkStore runs all of doctor's checks. It returns an error only for a URL that cannot be used at all.
func checkStore(ctx context.Context, addr address) ([]finding, error) {
	findings, err := runSelfTest(ctx, addr)
	if err != nil {
		return nil, err
	}
	if connected := findings[0].Verdict == verdictOK; connected {
		findings = append(findings, diagnose(ctx, addr.url)...)
	}
	if addr.localPath != "" {
		findings = append(findings, localFinding(addr))
	}
	return findings, nil
}

func localFinding(addr address) finding {
	f := finding{Check: "local", Verdict: verdictOK, Detail: "locks cover this user on this host only, in " + addr.localPath}
	if addr.defaulted {
		f.Verdict = verdictWarning
		f.Detail = "neither --url nor DIBS_URL is set, so " + f.Detail
		f.Cure = "set DIBS_URL to a store that all hosts reach, or to \"local\" if one host is what you mean"
	}
	return f
}

func count(findings []finding, want verdict) (n int) {
	for _, f := range findings {
		if f.Verdict == want {
			n++
		}
	}
	return n
}

func printFindings(out io.Writer, result doctorJSON) error {
	table := newTable(out)
	for _, f := range result.Findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Verdict, f.Check, oneLine(f.Detail))
		if f.Cure != "" {
			fmt.Fprintf(table, "\t\tcure: %s\n", oneLine(f.Cure))
		}
	}
	if result.Works {
		fmt.Fprintf(table, "\nLocking works. Warnings: %d. Unknown: %d.\n", count(result.Findings, verdictWarning), count(result.Findings, verdictUnknown))
	} else {
		fmt.Fprintln(table, "\nLocking does not work.")
	}
	return table.Flush()
}
