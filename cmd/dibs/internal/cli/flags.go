package cli

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

const defaultTTL = 15 * time.Second

// acquireFlags are the flags of run, once and acquire that say how to take a lock.
type acquireFlags struct {
	cmd *cobra.Command
	set *pflag.FlagSet

	nonblock, shared, exclusive bool
	verbose                     bool
	wait                        duration
	busyStatus, limit           int
	weight, priority            int
	label                       string
}

func (f *acquireFlags) addTo(cmd *cobra.Command) {
	f.cmd, f.set = cmd, cmd.Flags()
	f.set.SortFlags = false
	f.set.BoolVarP(&f.nonblock, "nonblock", "n", false, "fail at once if the lock is busy")
	f.set.VarP(&f.wait, "wait", "w", "fail if the lock is still busy, or the store still down, after this long (default: wait for the lock for ever)")
	f.set.IntVarP(&f.busyStatus, "conflict-exit-code", "E", statusBusy, "exit with `CODE` if the lock is busy; 0 also prints nothing")
	f.set.BoolVarP(&f.shared, "shared", "s", false, "hold the lock together with other shared holders")
	f.set.BoolVarP(&f.exclusive, "exclusive", "x", false, "hold the lock alone (the default)")
	f.set.IntVar(&f.limit, "limit", 0, "hold one of `N` permits")
	f.set.IntVar(&f.weight, "weight", 1, "hold `N` of the permits of --limit, all or none")
	f.set.IntVar(&f.priority, "priority", 0, "go before the waiters whose priority is below `N` (default: none, and wait in order)")
	f.set.StringVar(&f.label, "label", "", "`TEXT` that ls and show give for this holder (default: the program's name)")
	f.set.BoolVar(&f.verbose, "verbose", false, "tell of the wait on stderr, and of who is in the way")
	cmd.DisableFlagsInUseLine = true
}

func (f *acquireFlags) mode() dibs.Mode {
	switch {
	case f.shared:
		return dibs.Shared
	case f.set.Changed("limit"):
		return dibs.Permit
	}
	return dibs.Exclusive
}

// check refuses combinations of flags that the library's own checks would not see.
func (f *acquireFlags) check() error {
	limited := f.set.Changed("limit")
	switch {
	case f.nonblock && f.set.Changed("wait"):
		return usagef("-n and -w contradict each other: write only one")
	case f.shared && f.exclusive, limited && (f.shared || f.exclusive):
		return usagef("give only one of -s, -x and --limit")
	case f.busyStatus < 0 || f.busyStatus > 255:
		return usagef("-E is %d, and an exit status is from 0 to 255", f.busyStatus)
	case f.set.Changed("weight") && !limited:
		return usagef("--weight is a number of permits, so it needs --limit")
	case f.set.Changed("weight") && f.limit > 0: // any other limit has an error of its own
		return checkWeight(f.weight, f.limit)
	}
	return nil
}

func (f *acquireFlags) options(defaultLabel string) []dibs.ClientOption {
	label := f.label
	if !f.set.Changed("label") {
		label = truncateBytes(oneLine(defaultLabel), maxLabel)
	}
	opts := []dibs.ClientOption{dibs.WithLabel(label), dibs.WithObserver(recoveryNotice(f.cmd.ErrOrStderr()))}
	if f.nonblock || f.set.Changed("wait") {
		opts = append(opts, dibs.WithWait(time.Duration(f.wait)))
	}
	switch f.mode() {
	case dibs.Shared:
		opts = append(opts, dibs.WithShared())
	case dibs.Permit:
		opts = append(opts, dibs.WithLimit(f.limit), dibs.WithWeight(f.weight))
	}
	if f.set.Changed("priority") {
		opts = append(opts, dibs.WithPriority(f.priority))
	}
	return opts
}

// busyError returns the error for a busy lock, which has the status of -E, or is nil for -E 0.
func (f *acquireFlags) busyError(busy *dibs.BusyError) error {
	if f.busyStatus == 0 {
		return nil
	}
	return failure{busy, f.busyStatus}
}

// runFlags are the flags that run and once have in common.
type runFlags struct {
	acquireFlags

	ttl, grace, maxHold duration
	shellText           string
}

func addRunFlags(cmd *cobra.Command) *runFlags {
	f := &runFlags{ttl: duration(defaultTTL)}
	f.addTo(cmd)
	f.set.SetInterspersed(false) // what follows the name is the command's
	f.set.Var(&f.ttl, "ttl", "how long the lock outlives a crash; it does not limit the command")
	f.set.Var(&f.maxHold, "max-hold", "end the command and give the lock up this long after taking it (default: no limit)")
	f.set.Var(&f.grace, "grace", "time from TERM to KILL when the lock is being lost (default: a third of the TTL)")
	f.set.StringVarP(&f.shellText, "command", "c", "", "run `TEXT` in the shell, in place of COMMAND")
	f.addFlockFlags(cmd)
	return f
}

func (f *runFlags) check() error {
	if f.grace > f.ttl/2 {
		return usagef("--grace is %v, and can be at most half of the TTL of %v", &f.grace, &f.ttl)
	}
	return f.acquireFlags.check()
}

func (f *runFlags) options(defaultLabel string) []dibs.ClientOption {
	return append(f.acquireFlags.options(defaultLabel), dibs.WithTTL(time.Duration(f.ttl)), dibs.WithMaxHold(time.Duration(f.maxHold)))
}

func (f *runFlags) runOptions(lease supervise.Lease, env map[string]string) supervise.RunOptions {
	opts := supervise.RunOptions{Lease: lease, Env: env, Grace: supervise.DefaultGrace}
	if f.set.Changed("grace") {
		opts.Grace = time.Duration(f.grace)
	}
	if f.maxHold > 0 {
		opts.MaxHoldEnd = time.Now().Add(time.Duration(f.maxHold))
	}
	return opts
}
