package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flockSpellings are the other long names that flock(1) takes.
var flockSpellings = map[string]string{"nb": "nonblock", "nonblocking": "nonblock", "timeout": "wait"}

const (
	noFork     = "dibs has to stay to renew the lock, and passes signals on: write the same without it"
	unlock     = "a lock is released when its command ends: write dibs break NAME to force a holder out"
	byteRange  = "a lock has no bytes: write a name for each range, such as data:0-4095"
	descriptor = "a lock lasts as long as a command: write dibs run NAME -c 'COMMANDS', or put them in a script and run that"
)

// flockOnly maps each flag of flock(1) that dibs cannot honour to the reason.
var flockOnly = map[string]string{
	"-F": noFork, "--no-fork": noFork,
	"-u": unlock, "--unlock": unlock,
	"--start": byteRange, "--length": byteRange,
	"--fcntl": "dibs locks a name in its store, and never the file: write the same without it",
}

// addFlockFlags adds hidden flags and spellings, so that a command line for flock(1) works as it is.
func (f *runFlags) addFlockFlags(cmd *cobra.Command) {
	f.set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(flockSpellings[name], name))
	})
	unlisted := pflag.NewFlagSet("flock", pflag.ContinueOnError)
	unlisted.BoolVarP(&f.exclusive, "e", "e", false, "") // -e means -x, but a pflag flag has only one short name
	unlisted.BoolP("close", "o", false, "")              // no effect: the command never inherits a hold on the lock
	unlisted.BoolP("version", "V", false, "")            // cobra handles this flag
	unlisted.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	f.set.AddFlagSet(unlisted)
	cmd.SetFlagErrorFunc(explainFlockOnly)
	cmd.Version = version()
	cmd.SetVersionTemplate("dibs version {{.Version}}\n")
}

// explainFlockOnly replaces "unknown flag" with the reason, for a flag in flockOnly.
func explainFlockOnly(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	flag := "--" + unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" && !strings.HasPrefix(letters, "url") {
		flag = "-" + letters[:1]
	}
	if why, ok := flockOnly[flag]; ok {
		return noCounterpart(flag, why)
	}
	return suggestFlag(cmd, err)
}

func isDescriptor(arg string) bool { return strings.Trim(arg, "0123456789") == "" }

func noCounterpart(form, why string) error {
	return usagef("flock's %s has no counterpart, since %s", form, why)
}
