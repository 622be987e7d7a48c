package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/cmd/dibs/internal/supervise"
)

const defaultTTL = 15 * time.Second

// acquireFlags are the flags of run, once, hold and acquire that say how to take a lock.
type acquireFlags struct {
	nameFlags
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

// terms is how a call takes its locks, in so far as helper locks follow that.
type terms struct {
	mode    dibs.Mode
	label   string
	pid     int
	ttl     time.Duration
	maxHold time.Duration
	wait    time.Duration // 0 for one attempt, or forever
	began   time.Time     // from when wait counts
}

// waitLeft never turns a wait into a single attempt, which would wait out a recovery.
func (t terms) waitLeft() time.Duration {
	if t.wait == 0 || t.wait == forever {
		return t.wait
	}
	return max(t.wait-time.Since(t.began), time.Millisecond)
}

func (f *acquireFlags) terms(defaultLabel string, pid int) terms {
	t := terms{mode: f.mode(), label: f.label, pid: pid, ttl: defaultTTL, wait: forever}
	if !f.set.Changed("label") {
		t.label = truncateBytes(oneLine(defaultLabel), maxLabel)
	}
	if f.nonblock || f.set.Changed("wait") {
		t.wait = time.Duration(f.wait)
	}
	return t
}

func (f *acquireFlags) options(t terms) []dibs.ClientOption {
	opts := []dibs.ClientOption{
		dibs.WithLabel(t.label), withPID(t.pid), dibs.WithTTL(t.ttl), dibs.WithMaxHold(t.maxHold), dibs.WithWait(t.wait),
		dibs.WithObserver(recoveryNotice(f.cmd.ErrOrStderr())),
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

// waitError gives a wait that ended without the lock its exit status. A refusal has that of -E, or is nil for -E 0.
func (f *acquireFlags) waitError(err error) error {
	switch {
	case errors.Is(err, context.Canceled): // a signal ended the wait, and the signal decides the exit status
		return exitStatus(statusFailed)
	case !isRefusal(err):
		return err
	}
	if busy, ok := errors.AsType[*dibs.BusyError](err); ok {
		err = busy
	}
	if f.busyStatus != 0 {
		return failure{err, f.busyStatus}
	}
	f.verbosef("%s", errorText(err))
	return nil
}

// verbosef prints a line on stderr under --verbose.
func (f *acquireFlags) verbosef(format string, args ...any) {
	if f.verbose {
		f.cmd.PrintErrf("dibs: "+format+"\n", args...)
	}
}

// runFlags are the flags that run, once and hold have in common.
type runFlags struct {
	acquireFlags

	ttl, grace, maxHold duration
	shellText           string
}

func addLeaseFlags(cmd *cobra.Command) *runFlags {
	f := &runFlags{ttl: duration(defaultTTL)}
	f.addTo(cmd)
	f.set.Var(&f.ttl, "ttl", "how long the lock outlives a crash; it does not limit the command")
	f.set.Var(&f.maxHold, "max-hold", "end the command and give the lock up this long after taking it (default: no limit)")
	f.set.Var(&f.grace, "grace", "time from TERM to KILL when the lock is being lost (default: a third of the TTL)")
	return f
}

func addRunFlags(cmd *cobra.Command) *runFlags {
	f := addLeaseFlags(cmd)
	f.set.SetInterspersed(false) // what follows the name is the command's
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

func (f *runFlags) terms(defaultLabel string, pid int) terms {
	t := f.acquireFlags.terms(defaultLabel, pid)
	t.ttl = time.Duration(f.ttl)
	if f.and == nil { // or one lock's time would run during the wait for the next; the watchdog keeps the limit too
		t.maxHold = time.Duration(f.maxHold)
	}
	return t
}

func (f *runFlags) runOptions(lease supervise.Lease) supervise.RunOptions {
	opts := supervise.RunOptions{Lease: lease, Grace: supervise.DefaultGrace}
	if f.set.Changed("grace") {
		opts.Grace = time.Duration(f.grace)
	}
	if f.maxHold > 0 {
		opts.MaxHoldEnd = time.Now().Add(time.Duration(f.maxHold))
	}
	return opts
}
