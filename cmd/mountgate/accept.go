package main

import (
	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/dialog"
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
	which, confirm := cli.AddVolumeFlags(cmd), cli.AddConfirm(cmd, cli.NeedsYes)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h, v, err := which.FindHost(args[0])
		if h != nil {
			err = h.Do(cmd.Context(), v, volume.Accept, dialog.Dialog{Confirm: confirm})
		} else if err == nil {
			err = which.WithNode(func(node *volumes.Node) error { return node.Accept(cmd.Context(), args[0], confirm) })
		}
		return cli.Finish(err, "Accepted.")
	}
	return cmd
}
