package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt VOLUME",
		Short: "Accept an existing disk as a volume's",
		Long: `Accept the filesystem on a disk as a volume's, although mountgate did not make it
for that volume. It says what it found first, and works while the driver runs.
Adopting the disk that a volume has already acknowledges its warnings.`,
		Example: "  mountgate adopt pv-etcd-0 --fs-uuid 6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e\n" +
			"  mountgate adopt pv-etcd-0 --device /dev/disk/by-id/nvme-example --subdir etcd",
		Args: oneArgument("volume"),
	}
	var a mounter.Adoption
	dir, confirm := addStateDir(cmd), addConfirm(cmd)
	cmd.Flags().StringVar(&a.Device, "device", "", "the disk (default: the path that the volume was last asked for at)")
	cmd.Flags().TextVar(&a.FSUUID, "fs-uuid", uuid.Nil, "accept only the filesystem with this `UUID`")
	cmd.Flags().Lookup("fs-uuid").DefValue = ""
	cmd.Flags().StringVar(&a.Subdir, "subdir", "", "the directory of the disk that etcd is to see; . is its root")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.ID = args[0]
		a.Confirm = func(c mounter.Candidate) error { return confirm(adoptionPlan(a.ID, c)) }
		err := withGate(cmd.Context(), dir, func(gate *mounter.Gate) error { return gate.Adopt(cmd.Context(), a) })
		return finish(err, "Adopted.")
	}
	return cmd
}

func adoptionPlan(id string, c mounter.Candidate) string {
	plan := fmt.Sprintf("Volume %s will accept the %s filesystem %s (%s) on %s.", id, c.FSType, c.FSUUID, status.Size(c.Size), c.Device)
	if c.Replaces != uuid.Nil && c.Replaces != c.FSUUID {
		plan += fmt.Sprintf("\nIt replaces filesystem %s, which will be refused from now on.", c.Replaces)
	}
	if c.KnownAs != "" {
		plan += fmt.Sprintf("\nVolume %s has the same UUID: go on only if this disk is a clone, or is leaving that volume.", c.KnownAs)
	}
	return plan
}

func forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget VOLUME",
		Short: "Drop what this node knows of a volume's disk, after it was replaced on purpose",
		Long: `Drop what this node knows of a volume's disk. No disk is touched now, but the next
blank disk at the volume's path will be formatted. It refuses while the old disk
is mounted and works, and works while the driver runs.`,
		Example: "  mountgate forget pv-etcd-0",
		Args:    oneArgument("volume"),
	}
	dir, confirm := addStateDir(cmd), addConfirm(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := withGate(cmd.Context(), dir, func(gate *mounter.Gate) error {
			return gate.Forget(cmd.Context(), args[0], func(old uuid.UUID) error { return confirm(forgetPlan(args[0], old)) })
		})
		return finish(err, "Forgotten.")
	}
	return cmd
}

func forgetPlan(id string, old uuid.UUID) string {
	what := "its record"
	if old != uuid.Nil {
		what = "filesystem " + old.String()
	}
	return fmt.Sprintf("Volume %s will forget %s.\nA blank disk at its path will then be formatted, and etcd will start empty on it.", id, what)
}

// withGate runs work, and waits its turn if a daemon is busy with the volume.
func withGate(ctx context.Context, dir *stateDir, work func(*mounter.Gate) error) error {
	gate, err := mounter.New(mounter.Options{StateDir: dir.String()})
	if err != nil {
		return err
	}
	var notice sync.Once
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 3*time.Minute, true, func(context.Context) (bool, error) {
		err = work(gate)
		if r, ok := errors.AsType[*mounter.Refusal](err); !ok || r.Reason != mounter.InProgress {
			return true, nil
		}
		notice.Do(func() { fmt.Fprintln(os.Stderr, "Waiting for another operation on the volume to end...") })
		return false, nil
	})
	return err
}
