package main

import (
	"github.com/spf13/cobra"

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
		Args:    oneArgument("volume"),
	}
	which, confirm := addVolumeFlags(cmd), addConfirm(cmd, needsYes)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h, v, err := which.findHost(args[0])
		if h != nil {
			err = h.Do(cmd.Context(), v, volume.Accept, dialog.Dialog{Confirm: confirm})
		} else if err == nil {
			err = which.withNode(func(node *volumes.Node) error { return node.Accept(cmd.Context(), args[0], confirm) })
		}
		return finish(err, "Accepted.")
	}
	return cmd
}
