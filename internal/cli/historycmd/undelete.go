package historycmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history/undelete"
	"github.com/mountgate/mountgate/internal/words"
)

// undeleted is the JSON of undelete. A dry run has no result.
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
	confirm := cli.AddConfirm(cmd, cli.NeedsYes)
	// kubectl mountgate shows the plan itself, and then names the one that was agreed to, or "none".
	agreed := cmd.Flags().String("agreed", "", "")
	cmd.Flags().Lookup("agreed").Hidden = true
	return reads(cmd, func(ctx context.Context, r reading) error {
		settings, err := r.home.settings(ctx)
		if err != nil {
			return fmt.Errorf("how etcd is reached is not known: %w", err)
		}
		client, err := cluster.Dial(settings, settings.OwnClientURLs()[0])
		if err != nil {
			return err
		}
		defer client.Close()
		request.Timeline = r.timeline
		live := undelete.Live{Client: client}
		plan, err := undelete.NewPlan(ctx, r.Reader, live, request)
		if err != nil {
			return err
		}
		switch {
		case *agreed == "":
			err = confirm(strings.Join(plan.Text, "\n"))
		case *agreed == "none":
			err = cli.ErrDryRun
		case *agreed != plan.Digest:
			err = errors.New("other keys are missing now than the plan has shown, so nothing was changed; run this again")
		}
		if r.json && errors.Is(err, cli.ErrDryRun) {
			return cli.PrintJSON(undeleted{Plan: plan})
		} else if err != nil {
			return cli.Finish(err, "")
		}
		result, err := plan.Apply(ctx, live, r.Progress)
		if err != nil {
			return err
		}
		if r.json {
			err = cli.PrintJSON(undeleted{plan, &result})
		} else {
			printUndeleted(result)
		}
		if len(result.DeletedAgain) > 0 {
			return fmt.Errorf("Kubernetes has deleted %s again, most likely because an owner is gone: %s. Put the owner back first, and then run this again", //nolint:staticcheck // it is a name
				words.Count(len(result.DeletedAgain), "key"), strings.Join(result.DeletedAgain[:min(len(result.DeletedAgain), 10)], ", "))
		}
		return err
	})
}

func printUndeleted(result undelete.Result) {
	fmt.Printf("Put %s back.\n", words.Count(len(result.PutBack), "key"))
	for _, key := range result.Existed {
		fmt.Printf("%s had been made anew meanwhile, and is left as it is.\n", key)
	}
}
