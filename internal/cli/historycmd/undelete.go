package historycmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history/undelete"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// undeleted is the result of undelete. A dry run has only the plan.
type undeleted struct {
	*undelete.Plan
	*undelete.Result
}

func undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undelete VOLUME", Short: "Put deleted keys, or a deleted namespace, back into the cluster while it runs",
		Long: `Put deleted keys back from the history, each as it was before its deletion began.
It writes only keys that are absent, and stops nothing. For Kubernetes it writes
owners before what they own, and leaves out what controllers make anew.
If it is interrupted, run it again.`,
		Example: "  mountgate undelete etcd-main --namespace shop\n  mountgate undelete etcd-main --prefix /registry/secrets/shop/tls --since \"1h ago\"",
		Args:    cli.OneArgument("volume"),
	}
	var request undelete.Request
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "put back the keys that begin with this")
	cmd.Flags().StringVar(&request.Namespace, "namespace", "", "put back this namespace of Kubernetes, and all that was in it")
	cmd.Flags().Var(&request.Since, "since", "leave out what was deleted before this")
	addAt(cmd, &request.At, "each key as it was before its deletion began")
	addRegistry(cmd, &request.Registry)
	cmd.MarkFlagsOneRequired("prefix", "namespace")
	cmd.MarkFlagsMutuallyExclusive("prefix", "namespace")
	cmd.MarkFlagsMutuallyExclusive("at", "since")
	flags := addStoreFlags(cli.AddVolumeFlags(cmd))
	change := cli.AddChange(cmd, flags.Dir, cli.Always)
	// kubectl mountgate shows the plan itself, and then names the one that was agreed to, or "none".
	agreed := cmd.Flags().String("agreed", "", "")
	cmd.Flags().Lookup("agreed").Hidden = true
	confirm := func(plan *undelete.Plan) error {
		switch *agreed {
		case "":
			return change.Confirm(strings.Join(plan.Text, "\n"))
		case "none":
			change.Conclude = func(...string) {} // the plugin has yet to show the plan
			return outcome.ErrDryRun
		case plan.Digest:
			return nil
		}
		return outcome.Refused.Errorf("%s, so nothing was changed", statefulset.OtherKeysMissing)
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return cli.RunForResult(change, args[0], func() (result undeleted, err error) {
			err = flags.read(args, func(ctx context.Context, r reading) (err error) {
				result, err = putBack(ctx, r, request, confirm)
				return err
			})
			if result.Result != nil {
				change.Conclude(describeUndeleted(*result.Result)...)
			}
			return result, err
		})
	}
	return cmd
}

func putBack(ctx context.Context, r reading, request undelete.Request, confirm func(*undelete.Plan) error) (done undeleted, _ error) {
	settings, err := r.home.settings(ctx)
	if err != nil {
		return done, fmt.Errorf("how etcd is reached is not known: %w", err)
	}
	client, err := cluster.Dial(settings, settings.OwnClientURLs()[0])
	if err != nil {
		return done, err
	}
	defer client.Close()
	request.Timeline = r.timeline
	live := undelete.Live{Client: client}
	if done.Plan, err = undelete.NewPlan(ctx, r.Reader, live, request); err != nil {
		return done, err
	} else if err := confirm(done.Plan); err != nil {
		return done, err
	}
	result, err := done.Apply(ctx, live, r.Progress)
	if err != nil {
		return done, outcome.Unfinished.Mark(err)
	}
	if done.Result = &result; len(result.DeletedAgain) > 0 {
		return done, outcome.Failed.Errorf("Kubernetes has deleted %s again, most likely because an owner is gone: %s. Put the owner back first, and then run this again",
			words.Count(len(result.DeletedAgain), "key"), strings.Join(result.DeletedAgain[:min(len(result.DeletedAgain), 10)], ", "))
	}
	return done, nil
}

func describeUndeleted(result undelete.Result) []string {
	lines := []string{fmt.Sprintf("Put %s back.", words.Count(len(result.PutBack), "key"))}
	for _, key := range result.Existed {
		lines = append(lines, key+" had been created again meanwhile, and is left as it is.")
	}
	return lines
}
