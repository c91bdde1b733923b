package main

import (
	"cmp"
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
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	cmd.Flags().StringSliceVar(&o.Endpoints, "endpoints", nil, "other members' client `URLs`, if this node's record is lost")
	cmd.Flags().StringVar(&o.Replace, "replace", "", "take the place of the member with this `id`, which is gone for good")
	cmd.Flags().BoolVar(&o.DiscardNewerData, "discard-newer-data", false, "go on although this member has a higher revision than the others")
	cmd.Flags().StringVar(&o.ClusterID, "cluster-id", "", "join the cluster with this `id`, although this node has belonged to another")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 15*time.Minute, "how long to wait for another rejoin, for the new member to be added, and for it to serve")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return cli.RunForResult(change, args[0], func() (none cli.Member, _ error) {
			h, v, err := which.MustFindHost(args[0])
			if err := cmp.Or(cli.Positive("--timeout", o.Timeout), err); err != nil {
				return none, err
			} else if err := h.Do(cmd.Context(), v, recovery.Rejoin(o), change.Dialog); err != nil {
				return none, err
			}
			return cli.MemberOf(cmd.Context(), h, v), nil
		})
	}
	return cmd
}
