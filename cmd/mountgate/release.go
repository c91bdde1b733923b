package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/pkg/mounter"
)

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release {VOLUME | --all-csi}",
		Short: "Take a volume out of the gate's hands",
		Long: `Unmount a CSI volume and remove its immutable directories, for a node whose
kubelet no longer will: before kubeadm reset, or after the driver was removed.
The data stays. It refuses while etcd runs on the volume.`,
		Example: "  mountgate release pv-etcd-0\n  mountgate release --all-csi",
	}
	dir, confirm := addStateDir(cmd), addConfirm(cmd)
	all := cmd.Flags().Bool("all-csi", false, "release every CSI volume of this node")
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if *all == (len(ids) == 1) || len(ids) > 1 {
			return errors.New("name one volume, or give --all-csi; see: mountgate release --help")
		}
		err := withGate(cmd.Context(), dir, func(gate *mounter.Gate) (errs error) {
			if *all {
				ids, errs = gate.Volumes()
			} else if _, err := gate.Inspect(cmd.Context(), ids[0]); errors.Is(err, mounter.ErrUnknownVolume) {
				return err
			}
			if err := confirm(fmt.Sprintf("These volumes will be unmounted, and their data kept: %q", ids)); err != nil {
				return err
			}
			for _, id := range ids {
				errs = errors.Join(errs, gate.Release(cmd.Context(), id))
			}
			return errs
		})
		return finish(err, "Released.")
	}
	return cmd
}
