package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host/install"
)

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move VOLUME --device PATH",
		Short: "Move this node's member to another disk",
		Long: `Format a blank disk, stop etcd, copy and compare its data, change the config, and
return once etcd serves from the new disk. It works for a cluster of one too.
The old disk is not written to, and keeps every Secret until you erase it.

Do one node at a time. If it is interrupted, run it again. To give an interrupted
move up, name the old disk.`,
		Example: "  mountgate move etcd-main --device /dev/disk/by-id/nvme-larger",
		Args:    cli.OneArgument("volume"),
		PreRun:  cli.LogOnlyErrors,
	}
	var o install.MoveOptions
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	cmd.Flags().StringVar(&o.Device, "device", "", "the new disk's `path`; its stable name is recorded, if it has one")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 5*time.Minute, "how long to wait for etcd to serve again")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("device") {
			o.Device, err = cli.Absolute("--device", o.Device)
		}
		if err := cmp.Or(err, cli.Positive("--timeout", o.Timeout)); err != nil {
			return err
		}
		o.Config, o.StateDir = *which.Config, which.Dir.String()
		return cli.RunForResult(change, args[0], func() (moved install.Moved, _ error) {
			h, v, err := which.MustFindHost(args[0])
			if err == nil {
				err = h.Do(cmd.Context(), v, install.Move(o, &moved), change.Dialog)
			}
			return moved, err
		})
	}
	return cmd
}
