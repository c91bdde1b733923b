package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release {VOLUME | --all-csi}",
		Short: "Remove the gate from a volume, and keep its data",
		Long: `For a host volume: copy its data back to the disk under dataDir, leave a plain
manifest, and take the gate away. If it is interrupted, run it again.

For a CSI volume: unmount it and remove its immutable directories, for a node
whose kubelet no longer will. The data stays.

It refuses while etcd runs on the volume, or a container holds it.`,
		Example: "  mountgate release etcd-main\n  mountgate release --all-csi",
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.OnATerminal).AddWait()
	all := cmd.Flags().Bool("all-csi", false, "release every CSI volume of this node")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if *all == (len(ids) == 1) || len(ids) > 1 {
			return outcome.WrongCall.Errorf("name one volume, or give --all-csi; see: mountgate release --help")
		}
		if !*all {
			if h, v, err := which.FindHost(ids[0]); err != nil {
				return err
			} else if h != nil {
				return change.Run(v.Name, "Released. Remove the volume from the config.", func() error { return h.Do(cmd.Context(), v, install.Release(), change.Dialog) })
			} else if !which.IsCSI(ids[0]) {
				return fmt.Errorf("volume %s: %w", ids[0], mounter.ErrUnknownVolume)
			}
		}
		release := func(node *volumes.Node) (errs error) {
			if *all {
				ids, errs = node.Disks.Volumes()
			}
			if err := change.Confirm(fmt.Sprintf("These volumes will be unmounted, and their data kept: %q", ids)); err != nil {
				return err
			}
			for _, id := range ids {
				errs = errors.Join(errs, node.Release(cmd.Context(), id))
			}
			return errs
		}
		return change.Run(cmp.Or(strings.Join(ids, ""), "every CSI volume"), "Released.", func() error { return which.WithNode(release) })
	}
	return cmd
}
