package kubectl

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/version"
	"github.com/mountgate/mountgate/internal/words"
)

// Name is the program's, by which kubectl finds it.
const Name = "kubectl-mountgate"

// Main runs the command line, and returns the exit code.
func Main() int {
	ends := []os.Signal{syscall.SIGTERM, os.Interrupt}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		ends = append(ends, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), ends...)
	defer stop()
	context.AfterFunc(ctx, func() { // a second signal ends the process at once
		signal.Ignore(syscall.SIGHUP) // but a hangup comes from both the terminal and the shell
		stop()
	})
	s := &session{}
	cmd, err := outcome.Execute(ctx, s.root())
	kind := outcome.Of(err, outcome.Failed)
	if cmd.Flags().Lookup("yes") != nil && !s.agreed { // a check has said no, unless kubectl itself has failed
		kind = outcome.Of(err, outcome.Refused)
	}
	if kind == outcome.DryRun {
		err = nil
		s.say("That was a dry run. Nothing was changed.")
	}
	if kind != outcome.Done && s.json() && !s.printed {
		_ = conclude(s, outcome.Report[outcome.NoResult]{Command: cmd.Name(), Outcome: kind, Plan: s.plan, Error: outcome.ProblemOf(err)}, "") // the next line says it too
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, words.SetOff("kubectl mountgate: "+err.Error()))
	}
	return kind.ExitCode()
}

func (s *session) root() *cobra.Command {
	root := &cobra.Command{
		Use: Name, Short: "See, back up and repair an etcd that is a StatefulSet", Version: version.String(), SilenceUsage: true, SilenceErrors: true,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl mountgate"},
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&s.namespace, "namespace", "n", "", "the namespace (default: the context's)")
	flags.StringVar(&s.context, "context", "", "the kubeconfig's context to use")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "the kubeconfig `file` to use")
	flags.StringVarP(&s.output, "output", "o", "text", "text or json")
	root.AddCommand(s.statusCommand(), s.backupCommand(), s.restoreCommand(), s.rejoinCommand(), s.acceptCommand(), s.historyCommand(), s.undeleteCommand(), s.defragCommand(), s.cleanCommand())
	return root
}

// runs gives a command its work, which gets the one argument, or "". As in kubectl, that may begin with its kind.
func (s *session) runs(cmd *cobra.Command, work func(ctx context.Context, name string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		needsOne := !strings.Contains(cmd.Use, "[")
		switch {
		case len(args) > 1 || needsOne && (len(args) == 0 || args[0] == ""):
			return outcome.WrongCall.Errorf("give one name; see: %s --help", cmd.CommandPath())
		case !s.json() && !strings.EqualFold(s.output, "text"):
			return outcome.WrongCall.Errorf("invalid --output %.40q: use text or json", s.output)
		case cmd.Flags().Changed("timeout") && s.timeout <= 0:
			return outcome.WrongCall.Errorf("invalid --timeout %s: it must be positive", s.timeout)
		}
		var empty error
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if f.Value.String() == "" { // which is what a variable that is not set gives
				empty = outcome.WrongCall.Errorf("--%s is empty; give it a value, or leave it out", f.Name)
			}
		})
		if err := cmp.Or(empty, s.findNamespace(cmd.Context())); err != nil {
			return err
		}
		name := strings.Join(args, "")
		return work(cmd.Context(), name[strings.LastIndex(name, "/")+1:])
	}
	return cmd
}

func (s *session) addConfirm(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&s.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "say what would be done, and stop")
}

func (s *session) addTimeout(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&s.timeout, "timeout", 15*time.Minute, "how long to wait for the members to vote")
}

func (s *session) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status [STATEFULSET]", Short: "Show each member, its claim, gate and backups, and what to do next",
		Long:    "Show each member, its claim, gate and backups, and what to do next.\nThe exit code is 0 whatever state they are in.",
		Example: "  kubectl mountgate status\n  kubectl mountgate status -n storage etcd -o json",
	}
	return s.runs(cmd, func(ctx context.Context, name string) error {
		r, err := s.survey(ctx, name)
		if err != nil {
			return err
		}
		return conclude(s, r, r.String())
	})
}

func (s *session) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup [STATEFULSET]", Short: "Save a verified snapshot now",
		Long:    "Save one ordinary etcd snapshot on a member's claim for backups. It needs no quorum.",
		Example: "  kubectl mountgate backup etcd --to etcd.db\n  kubectl mountgate backup etcd --list",
	}
	var o backupOptions
	cmd.Flags().StringVar(&o.to, "to", "", "also copy it to this new `file`, on this machine")
	cmd.Flags().BoolVar(&o.list, "list", false, "only list the backups that there are")
	cmd.Flags().BoolVar(&o.acceptHistory, "accept-history", false, "count the backups of a cluster that began again, or was rolled back, from now on; the earlier ones are kept")
	cmd.MarkFlagsMutuallyExclusive("to", "list")
	cmd.MarkFlagsMutuallyExclusive("accept-history", "list")
	return s.runs(cmd, func(ctx context.Context, name string) error { return s.backUp(ctx, name, o) })
}

func (s *session) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore [STATEFULSET]", Short: "Restore every member, from the last survivor, the history or a backup",
		Long: `Stop every member, restore one, and have the others set their data aside and join it.
With no flag it is for a cluster that has lost its quorum, and takes the newest data:
that of a member that survives, or else the last change that was kept. If it is interrupted, run it again.`,
		Example: "  kubectl mountgate restore etcd\n  kubectl mountgate restore etcd --at \"10m ago\"\n  kubectl mountgate restore etcd --backup latest\n  kubectl mountgate restore etcd --file etcd.db",
	}
	var o restoreOptions
	cmd.Flags().StringVar(&o.backup, "backup", "", "restore the backup with this `name`, or the latest, even if the cluster serves")
	cmd.Flags().StringVar(&o.file, "file", "", "restore this snapshot `file`, which is on this machine")
	cmd.Flags().BoolVar(&o.peersLost, "peers-lost", false, "go on although some pods do not answer: they are lost, or stopped")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "give up a restore that has not replaced a member yet")
	cmd.Flags().BoolVar(&o.noChecksum, "no-checksum", false, "take a --file that has no checksum, such as a copy of a member's db")
	o.history = addHistoryFlags(cmd, addAt)
	for _, ofHistory := range []string{"at", "from", "timeline"} {
		cmd.MarkFlagsMutuallyExclusive("backup", "file", "cancel", ofHistory)
	}
	s.addConfirm(cmd)
	s.addTimeout(cmd)
	return s.runs(cmd, func(ctx context.Context, name string) error { return s.restore(ctx, name, o) })
}

func (s *session) rejoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rejoin POD", Short: "Replace a pod's member with a new one, which gets its data from the others",
		Long:    "Remove a pod's member, set its data aside, and add a new one on the same claim.\nIt refuses unless the other members have a quorum without this one.",
		Example: "  kubectl mountgate rejoin etcd-1",
	}
	var request statefulset.Rejoin
	cmd.Flags().BoolVar(&request.DiscardNewerData, "discard-newer-data", false, "go on although this member has a higher revision than the others")
	cmd.Flags().StringVar(&request.ClusterID, "cluster-id", "", "join the cluster with this `id`, although the claim has belonged to another")
	s.addConfirm(cmd)
	s.addTimeout(cmd)
	return s.runs(cmd, func(ctx context.Context, pod string) error { return s.rejoin(ctx, pod, request) })
}

func (s *session) acceptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "accept {STATEFULSET | POD | CLAIM}", Short: "Let etcd start on what the held claims have now, even if that is nothing",
		Long:    "End the hold of a claim, of a pod, or of every pod of a StatefulSet. It says first what that means.\nAfter the loss of every claim, this starts an EMPTY cluster.",
		Example: "  kubectl mountgate accept etcd --dry-run\n  kubectl mountgate accept etcd",
	}
	s.addConfirm(cmd)
	return s.runs(cmd, s.accept)
}
