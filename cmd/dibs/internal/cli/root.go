// Package cli is the dibs command.
package cli

import "github.com/spf13/cobra"

// Main runs the command line of this process and returns its exit status.
func Main() int {
	silenceClientLogs()
	cmd, err := NewRoot().ExecuteC()
	return report(cmd, err)
}

// NewRoot returns the tree of commands.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "dibs",
		Short: "Run commands under a lock that several hosts share",
		Long: `Run commands under a lock that several hosts share.

The store is --url, or else DIBS_URL:
  local                                 a SQLite file in your state folder; this host only
  sqlite:///var/lib/app/locks.db        likewise, in a file that you choose
  redis://host:6379                     also rediss, redis+sentinel and redis+cluster
  redlock://host1,host2,host3
  postgres://user:password@host/database
  mysql://user:password@host/database
  zk://host1,host2,host3/root
  etcd://host1,host2,host3/prefix
  k8s:///namespace                      Leases, by your kubeconfig or the pod's account
  nats://host:4222/bucket
  s3://bucket/prefix                    with the credentials that the aws command finds
  dynamodb://table                      likewise
  mongodb://user:password@host/database also mongodb+srv

Exit status: 64 usage, 69 store unavailable, 75 busy, 76 lock lost, or else the command's own.`,
		Example: `  export DIBS_URL=redis://localhost:6379
  dibs run deploy ./deploy.sh
  dibs once --cron @daily report ./report.sh
  dibs ls`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("url", "", "the store's `URL`, or \"local\" (default $DIBS_URL)")
	cobra.EnableCommandSorting = false
	addGroup(root, "Work under a lock:", newRun(), newOnce(), newHold())
	addGroup(root, "Keep a lock across steps or reboots:", newAcquire(), newExtend(), newRelease())
	addGroup(root, "Look and repair:", newLs(), newShow(), newBreak(), newForget(), newDoctor())
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(suggestFlag)

	// By default, cobra answers a missing or unknown subcommand with help and status 0.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(dibs completion bash)"
	completion.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.PrintErr(cmd.UsageString())
		return exitStatus(statusUsage)
	}
	return root
}

// oneArg is cobra.ExactArgs(1) with a message that says what the argument is.
func oneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usagef("%s takes %s, and was given %d", cmd.Name(), what, len(args))
		}
		return nil
	}
}
