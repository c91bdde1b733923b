package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/host/recovery"
	"github.com/mountgate/mountgate/internal/procedure"
)

// The commands that bring a host volume's member back.

func rejoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rejoin VOLUME",
		Short: "Replace this node's member with a new one, which gets its data from the others",
		Long: `Remove this node's member from its cluster, set its data aside, and add a new one.
It takes the same disk or a blank new one, and returns once the member votes and
serves. It refuses unless the other members have a quorum without this one. It
needs no API server and no etcdctl. If it is interrupted, run it again.`,
		Example: "  mountgate rejoin etcd-main\n  mountgate rejoin etcd-main --endpoints https://10.0.0.2:2379",
		Args:    oneArgument("volume"),
	}
	var o procedure.RejoinOptions
	which, talk := addVolumeFlags(cmd), newDialog(addConfirm(cmd, needsYes))
	cmd.Flags().StringSliceVar(&o.Endpoints, "endpoints", nil, "other members' client `URLs`, if this node's record is lost")
	cmd.Flags().StringVar(&o.Replace, "replace", "", "take the place of the member with this `id`, which is gone for good")
	cmd.Flags().BoolVar(&o.DiscardNewerData, "discard-newer-data", false, "go on although this member has a higher revision than the others")
	cmd.Flags().StringVar(&o.ClusterID, "cluster-id", "", "join the cluster with this `id`, although this node has belonged to another")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 15*time.Minute, "how long to wait for another rejoin, for the new member to be added, and for it to serve")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if o.Timeout <= 0 {
			return fmt.Errorf("invalid --timeout %s: it must be positive", o.Timeout)
		}
		h, v, err := which.mustFindHost(args[0])
		if err != nil {
			return err
		}
		return finish(h.Do(cmd.Context(), v, recovery.Rejoin(o), *talk), "")
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore VOLUME",
		Short: "Bring back a cluster that has lost its quorum for good, from a snapshot",
		Long: `Verify a snapshot, set this node's member aside, and start one of a new cluster
that has the snapshot's data. Whatever was written after the snapshot is lost.
It takes the same disk or a blank new one, and a snapshot of mountgate's or of
etcdctl's. Run it on one node: it prints the command for the others, and does not
wait for them. If it is interrupted, run it again.`,
		Example: "  mountgate restore etcd-main\n  mountgate restore etcd-main --snapshot /backup/etcd.db --peers-lost",
		Args:    oneArgument("volume"),
	}
	var o procedure.RestoreOptions
	which, talk, flags := addVolumeFlags(cmd), newDialog(addConfirm(cmd, needsYes)), cmd.Flags()
	flags.StringVar(&o.Snapshot, "snapshot", "", "the `file`, the same on every node (default for a lone member: its newest good backup)")
	flags.BoolVar(&o.PeersLost, "peers-lost", false, "go on although other members are silent: they are lost, or stopped")
	flags.BoolVar(&o.NoChecksum, "no-checksum", false, "take a member's db file, which has no checksum, and lacks what is only in its WAL")
	flags.StringVar(&o.ID, "restore-id", "", "the `word` that names this restore on every node (default: a new one)")
	flags.Uint64Var(&o.Bump, "bump-revision", 0, "how far to raise the revision (default: 1000000000; with no --restore-id, more if this node has seen more)")
	flags.StringVar(&o.InitialCluster, "initial-cluster", "", "NAME=PEER_URL of every member, with commas (default: those that this node has recorded, or else the snapshot's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("bump-revision") && o.Bump == 0 {
			return errors.New("invalid --bump-revision 0: without a bump, Kubernetes goes on listing objects that are gone")
		}
		h, v, err := which.mustFindHost(args[0])
		if err == nil && flags.Changed("snapshot") {
			o.Snapshot, err = absolute("--snapshot", o.Snapshot)
		}
		if err != nil {
			return err
		}
		return finish(h.Do(cmd.Context(), v, recovery.Restore(o), *talk), "")
	}
	return cmd
}

// absolute refuses an empty path, which is what a variable that is not set gives.
func absolute(flag, path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("%s needs a path", flag)
	}
	return filepath.Abs(path)
}
