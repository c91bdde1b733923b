package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host/retire"
	"github.com/mountgate/mountgate/internal/outcome"
)

func retireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire VOLUME",
		Short: "Take this node's member out of its cluster for good, or remove a dead one",
		Long: `Hand the leadership over, remove this node's member, stop its etcd for good, and take
the gate away. It works before or after kubeadm reset, and deletes no data.
With --member, remove another node's member that is dead, and change nothing here.

It refuses if the members that are left would have no quorum. If it is interrupted,
run it again.`,
		Example: "  mountgate retire etcd-main\n  mountgate retire etcd-main --member node3",
		Args:    cli.OneArgument("volume"),
		PreRun:  cli.LogOnlyErrors,
	}
	var o retire.Options
	which := cli.AddVolumeFlags(cmd)
	which.ConfigMayBeGone = true
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	dead := cmd.Flags().String("member", "", "remove the dead member with this `name` or id, and not this node's")
	cmd.Flags().BoolVar(&o.Local, "local", false, "only take the gate away from a stopped etcd, and ask no cluster")
	cmd.Flags().StringSliceVar(&o.Endpoints, "endpoints", nil, "also ask at these client `URLs`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *dead = strings.TrimSpace(*dead); cmd.Flags().Changed("member") && *dead == "" { // a variable that is not set must not retire this node
			return outcome.WrongCall.Errorf("--member is empty; give it a name or an id")
		} else if *dead != "" && o.Local {
			return outcome.WrongCall.Errorf("--member removes another node's member, and --local takes this node's gate away; leave one out")
		}
		o.Config, o.Packaged = *which.Config, *which.Config == cli.DefaultConfig && which.Dir.String() == cli.DefaultStateDir
		return cli.RunForResult(change, args[0], func() (removed retire.Result, _ error) {
			h, v, err := which.MustFindHost(args[0])
			if o.Result = &removed; err != nil {
				return removed, err
			} else if *dead != "" {
				return retire.Dead(cmd.Context(), h.Open(cmd.Context(), v), *dead, o.Endpoints, change.Dialog)
			}
			err = h.Retire(cmd.Context(), v, o, change.Dialog)
			return removed, err
		})
	}
	return cmd
}
