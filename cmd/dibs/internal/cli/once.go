package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // for containers and Windows, which have no zones

	"github.com/spf13/cobra"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

const tryCron = "for months or set times, write --cron and the job's schedule, as in --cron '0 0 1 * *'"

func newOnce() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "once (--cron EXPR | --every DUR | --for DUR) [flags] KEY [--] COMMAND...",
		Short: "Run a command unless it has already succeeded",
		Long: `Run the command unless it has succeeded under KEY, on any host: for this tick of
--cron, in this period of --every, or within the last --for.

If the key is done, once exits 0 and prints nothing. If another host is running
it, once waits for the outcome. After a failure the next host tries. Keys are apart
from the names of locks, and dibs show --once KEY tells how a key's last runs went.

Under cron, give --cron the job's own schedule. A call is then for the latest tick
that is at most 10 s ahead, however late it comes. The periods of --every are counted
from the Unix epoch, so days begin at midnight and weeks on Thursday, and they do
not fit months or uneven ticks. The command finds its tick in DIBS_PERIOD.`,
		Example: `  dibs once --cron '0 6 * * *' report ./report.sh  # in the crontab of each host
  dibs once --cron @monthly --zone Europe/Berlin invoices ./invoices.sh
  dibs once --every 1h cleanup ./cleanup.sh
  dibs once --for 30d "invoice:$ORDER" ./send.sh`,
	}
	var length periodLength
	var keep duration
	expression := cmd.Flags().String("cron", "", "run once for each tick of the cron expression `EXPR`")
	cmd.Flags().Var(&length, "every", "run once in each period of this length")
	zoneName := cmd.Flags().String("zone", "", "go by the clock in the zone `NAME` (default: the host's for --cron, and UTC for --every)")
	cmd.Flags().Var(&keep, "for", "how long a success counts, from the end of its run")
	flags := addRunFlags(cmd)
	_ = cmd.Flags().MarkHidden("shared")
	_ = cmd.Flags().MarkHidden("limit")
	_ = cmd.Flags().MarkHidden("weight")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		given := cmd.Flags().Changed
		kinds := slices.DeleteFunc([]string{"cron", "every", "for"}, func(name string) bool { return !given(name) })
		key, cmdline, err := flags.split("key", args)
		switch {
		case len(kinds) > 1:
			return usagef("--%s and --%s contradict each other: write only one", kinds[0], kinds[1])
		case err != nil:
			return err
		case !given("cron") && !given("every") && keep == 0:
			return usagef("--for must say how long a success counts, such as --for 24h, or else --cron or --every when the job is due")
		case given("for") && given("zone"):
			return usagef("--zone is the clock for --cron and --every, and means nothing with --for")
		case flags.mode() != dibs.Exclusive || given("weight"):
			return usagef("once runs alone, so it takes neither -s nor --limit nor --weight")
		}
		var zone *time.Location
		if given("zone") {
			if zone, err = loadZone(*zoneName); err != nil {
				return err
			}
		}
		j := &job{runFlags: flags, key: key}
		j.names = []string{onceName(key)}
		switch kinds[0] {
		case "cron":
			return j.onceAt(*expression, zone, cmdline)
		case "every":
			return j.oncePer(time.Duration(length.duration), cmp.Or(zone, time.UTC), cmdline)
		}
		return j.superviseKey(cmdline, "", func(ctx context.Context) (bool, error) {
			result, err := j.client.Once(ctx, key, time.Duration(keep), func(ctx context.Context) ([]byte, error) { return nil, j.work(ctx) })
			return !result.Replayed, err
		})
	}
	return cmd
}

// periodLength is the flag --every. People try "1mo", "monthly" or a cron expression there, so its error
// points to --cron.
type periodLength struct{ duration }

func (p *periodLength) Set(text string) error {
	if err := p.duration.Set(text); err != nil {
		return fmt.Errorf("%w; %s", err, tryCron)
	}
	return nil
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(strings.TrimSpace(name))
	if err != nil || strings.TrimSpace(name) == "" {
		return nil, invalidf("the time zone %q is unknown: write one such as Europe/Berlin, America/New_York or UTC", name)
	}
	return zone, nil
}

func (j *job) onceAt(expression string, zone *time.Location, cmdline commandLine) error {
	now := time.Now()
	tick, err := cronTick(expression, zone, systemZone(), now)
	if err != nil {
		return err
	}
	return j.superviseKey(cmdline, " for the tick of "+tick.Start.Format(time.RFC3339), func(ctx context.Context) (bool, error) {
		return j.client.OnceAt(ctx, j.key, tick.Start, tick.Keep(now), func(ctx context.Context) error {
			return j.workFor(ctx, tick.Start)
		}, withNextTick(tick.End))
	})
}

func (j *job) oncePer(length time.Duration, zone *time.Location, cmdline commandLine) error {
	if err := checkPeriod(length); err != nil {
		return err
	}
	if err := checkZone(length, zone); err != nil {
		return fmt.Errorf("%w: leave out --zone, or %s", err, tryCron)
	}
	return j.superviseKey(cmdline, " in this period (if its ticks are uneven or late, use --cron)", func(ctx context.Context) (bool, error) {
		return j.client.OncePer(ctx, j.key, length, j.workFor, dibs.WithLocation(zone))
	})
}

// work runs the command under the key's lease in ctx.
func (j *job) work(ctx context.Context) error {
	locks := locksOf([]*dibs.Lease{dibs.FromContext(ctx, j.names[0])})
	locks[0].name = j.names[0]
	return j.execute(locks)
}

// workFor runs the command for a tick, and tells the key's history how it failed.
func (j *job) workFor(ctx context.Context, tick time.Time) error {
	j.period = tick.Format(time.RFC3339Nano)
	err := j.work(ctx)
	if err == nil {
		return nil
	}
	exit := runExit{Status: statusFailed, Reason: "dibs was interrupted before the command started"}
	if status, ok := errors.AsType[exitStatus](err); ok {
		exit = runExit{Status: int(status)}
	} else if startErr, ok := errors.AsType[*supervise.StartError](err); ok {
		exit = runExit{Status: startErr.Status(), Reason: "the command could not be started"}
	} else if errors.Is(err, supervise.ErrMaxHold) {
		exit = runExit{Status: supervise.StatusLost, Reason: "it was ended at its --max-hold"}
	} else if j.lost != nil {
		exit = runExit{Status: supervise.StatusLost, Reason: "it lost its lock"}
	}
	return historyError{err, exit}
}

// historyError is an error with its entry for the history.
type historyError struct {
	error
	exit runExit
}

func (n historyError) Unwrap() []error { return []error{n.error, n.exit} }

// superviseKey is supervise for a key. If the key is done, --verbose says so, with when after "is done".
func (j *job) superviseKey(cmdline commandLine, when string, attempt func(context.Context) (ran bool, _ error)) error {
	return j.supervise(cmdline, func(ctx context.Context) error {
		switch outer, err := j.findOuter(ctx, j.names[0]); {
		case err != nil:
			return err
		case outer != nil:
			return fmt.Errorf("%w: an enclosing dibs once is running the key %q", dibs.ErrDeadlock, j.key)
		}
		ran, err := attempt(ctx)
		if !ran && err == nil {
			j.verbosef("the key %q is done%s, so nothing ran", j.key, when)
		}
		return err
	})
}
