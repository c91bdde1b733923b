package main

import (
	"fmt"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt VOLUME",
		Short: "Accept an existing disk as a volume's",
		Long: `Accept the filesystem on a disk as a volume's, although mountgate did not make it
for that volume. It says what it found first, and works while the driver runs.
Adopting the disk that a volume has already acknowledges its warnings.

For a host volume it also brings etcd's data into place, while etcd is stopped:
from the disk's root into a subdirectory, or from dataDir on the root disk to the
volume. Every path that etcd used shows the same files afterwards; where that is
not certain, it refuses and names the --subdir that settles it. If it is
interrupted, run it again.`,
		Example: "  mountgate adopt pv-etcd-0 --fs-uuid 6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e\n" +
			"  mountgate adopt pv-etcd-0 --device /dev/disk/by-id/nvme-example --subdir etcd\n  mountgate adopt etcd-main",
		Args: cli.OneArgument("volume"),
	}
	var a mounter.Adoption
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.OnATerminal).AddWait()
	cmd.Flags().StringVar(&a.Device, "device", "", "a CSI volume's disk (default: the path that the volume was last asked for at)")
	cmd.Flags().TextVar(&a.FSUUID, "fs-uuid", uuid.Nil, "accept only the filesystem with this `UUID`")
	cmd.Flags().Lookup("fs-uuid").DefValue = ""
	cmd.Flags().StringVar(&a.Subdir, "subdir", "", "the directory of the disk that etcd is to see at its mount; . is the disk's root")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return change.Run(args[0], "Adopted.", func() error {
			h, v, err := which.FindHost(args[0])
			switch {
			case err != nil:
				return err
			case h != nil && a.Device != "" && a.Device != v.Device:
				return outcome.WrongCall.Errorf("a host volume's device is the one in its config; change it there")
			case h != nil:
				return h.Do(cmd.Context(), v, install.Adopt(a), change.Dialog)
			}
			a.ID = args[0]
			return which.WithNode(func(node *volumes.Node) error { return node.Adopt(cmd.Context(), a, change.Confirm) })
		})
	}
	return cmd
}

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget VOLUME",
		Short: "Drop what this node knows of a volume's disk, after it was replaced on purpose",
		Long: `Drop what this node knows of a volume's disk. No disk is touched now, but the next
blank disk at the volume's path will be formatted. It refuses while the old disk
is mounted and works, and works while the driver runs.`,
		Example: "  mountgate forget pv-etcd-0",
		Args:    cli.OneArgument("volume"),
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.OnATerminal)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ask := func(holds bool) func(uuid.UUID) error {
			return func(old uuid.UUID) error { return change.Confirm(forgetPlan(args[0], old, holds)) }
		}
		return change.Run(args[0], "Forgotten.", func() error {
			h, v, err := which.FindHost(args[0])
			if err != nil {
				return err
			} else if h != nil {
				return h.Forget(cmd.Context(), v, ask(h.HoldsWhenEmpty(cmd.Context(), v)))
			}
			return which.WithNode(func(node *volumes.Node) error {
				return node.Forget(cmd.Context(), args[0], ask(node.HoldsWhenEmpty(cmd.Context(), args[0], node.Policy)))
			})
		})
	}
	return cmd
}

func forgetPlan(id string, old uuid.UUID, holds bool) string {
	what := "its record"
	if old != uuid.Nil {
		what = "filesystem " + old.String()
	}
	then := "etcd will start EMPTY on it, also after a reboot, unless you have disabled kubelet or its unit"
	if holds {
		then = "etcd will be held down as MemberMissing; mountgate status then names the next step"
	}
	return fmt.Sprintf("Volume %s will forget %s.\nA blank disk at its path will then be formatted, and %s.", id, what, then)
}
