package main

import (
	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/host/volume"
)

func acceptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "accept VOLUME",
		Short: "Let etcd start on what the volume holds now",
		Long: `Let etcd start on what the volume holds now, although its member is missing, stale,
foreign or damaged. It says first what that means. It also acknowledges the warnings
of a loss. With no terminal to ask on, it needs --yes.`,
		Example: "  mountgate accept etcd-main --dry-run\n  mountgate accept etcd-main",
		Args:    cli.OneArgument("volume"),
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return change.Run(args[0], "Accepted.", func() error {
			h, v, err := which.FindHost(args[0])
			if err != nil {
				return err
			} else if h != nil {
				return h.Do(cmd.Context(), v, volume.Accept, change.Dialog)
			}
			return which.WithNode(func(node *volumes.Node) error { return node.Accept(cmd.Context(), args[0], change.Confirm) })
		})
	}
	return cmd
}
