package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host/recovery"
	"github.com/mountgate/mountgate/internal/procedure"
)

func rejoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rejoin VOLUME",
		Short: "Replace this node's member with a new one, which gets its data from the others",
		Long: `Remove this node's member from its cluster, set its data aside, and add a new one.
It takes the same disk or a blank new one, and returns once the member votes and
serves. It refuses unless the other members have a quorum without this one. It
needs no API server and no etcdctl. If it is interrupted, run it again.`,
		Example: "  mountgate rejoin etcd-main\n  mountgate rejoin etcd-main --endpoints https://10.0.0.2:2379",
		Args:    cli.OneArgument("volume"),
	}
	var o procedure.RejoinOptions
	which, talk := cli.AddVolumeFlags(cmd), cli.NewDialog(cli.AddConfirm(cmd, cli.NeedsYes))
	cmd.Flags().StringSliceVar(&o.Endpoints, "endpoints", nil, "other members' client `URLs`, if this node's record is lost")
	cmd.Flags().StringVar(&o.Replace, "replace", "", "take the place of the member with this `id`, which is gone for good")
	cmd.Flags().BoolVar(&o.DiscardNewerData, "discard-newer-data", false, "go on although this member has a higher revision than the others")
	cmd.Flags().StringVar(&o.ClusterID, "cluster-id", "", "join the cluster with this `id`, although this node has belonged to another")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 15*time.Minute, "how long to wait for another rejoin, for the new member to be added, and for it to serve")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if o.Timeout <= 0 {
			return fmt.Errorf("invalid --timeout %s: it must be positive", o.Timeout)
		}
		h, v, err := which.MustFindHost(args[0])
		if err != nil {
			return err
		}
		return cli.Finish(h.Do(cmd.Context(), v, recovery.Rejoin(o), *talk), "")
	}
	return cmd
}
