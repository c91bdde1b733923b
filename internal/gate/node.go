package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Node is the gate of a machine's host volumes, or of its CSI volumes: their disks, and the members on them.
type Node struct {
	Gate
	Disks   *mounter.Gate
	Records record.Dir
}

// NewNode opens the one that the options describe.
func NewNode(options mounter.Options) (*Node, error) {
	disks, err := mounter.New(options)
	return &Node{Disks: disks, Records: record.Dir{StateDir: options.StateDir, ReadOnly: options.ReadOnly}}, err
}

// InspectWithin is how long the check of one disk may take before it counts as hanging.
const InspectWithin = 5 * time.Second

// Inspect verifies a volume's disk.
func (n *Node) Inspect(ctx context.Context, id string) (mounter.Report, error) {
	ctx, stop := context.WithTimeout(ctx, InspectWithin)
	defer stop()
	report, err := n.Disks.Inspect(ctx, id)
	if report.Usage == nil {
		n.readings.Delete(id) // anything may happen to a disk that is not mounted
	}
	return report, err
}

// Shut is for a daemon that has ended. It freezes the directory of a volume's member: an etcd that runs goes on, and none starts.
func (n *Node) Shut(ctx context.Context, id string) error {
	disk, diskErr := state.RecordsIn(n.Records.StateDir).Load(id)
	r, err := n.Records.Of(id).Load(ctx)
	if disk.Staging == nil && state.Replaceable(diskErr) || r.Known().Data == "" && err == nil {
		return nil
	} else if err := cmp.Or(diskErr, err); err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, InspectWithin)
	defer stop()
	dirs := Dirs{Staging: disk.Staging.Path, Subdir: disk.Staging.Subdir, Device: disk.Staging.Device, Place: r.Member.Place}
	return hang.Run(ctx, func() error {
		if at, err := kmount.Look(dirs.Staging); !at.Mounted { // the seal holds etcd
			return err
		}
		return dirs.Freeze()
	})
}

// AcknowledgeRollback ends that warning. It waits for its turn: kubelet keeps trying to publish a volume that is held.
func (n *Node) AcknowledgeRollback(ctx context.Context, id string) error {
	return retry.While(ctx, 5*time.Millisecond, retry.Forever, state.IsLocked, func() error { return n.Disks.Acknowledge(id, mounter.Rollback) })
}

// Forget drops what the node knows of a volume's disk, and keeps what it knows of the member.
func (n *Node) Forget(ctx context.Context, id string, confirm func(uuid.UUID) error) error {
	return n.Disks.Forget(ctx, id, func(old uuid.UUID) error {
		if err := confirm(old); err != nil {
			return err
		}
		// This migrates what format 1 kept with the disk. A newer record is for accept to drop.
		if err := record.Update(ctx, n.Records.Of(id), func(*record.Record) {}); !errors.Is(err, state.ErrNewer) {
			return err
		}
		return nil
	})
}

// HoldsWhenEmpty reports whether etcd would be kept off an empty disk. A record that cannot be read holds it too.
func (n *Node) HoldsWhenEmpty(ctx context.Context, id string, policy func(record.Record) record.OnLoss) bool {
	r, err := n.Records.Of(id).Load(ctx)
	return err != nil || policy(r) != record.Warn && verdict.Decide(r.Mark, verdict.Files{}, verdict.Peers{}, verdict.Site{}).Reason != ""
}

// Adopted is for a disk that the operator has named, which ends the warning of a loss. found is its member, or nil.
// That counts as the volume's from now on, unless the policy holds etcd, and the record has a mark to judge it by.
func (n *Node) Adopted(ctx context.Context, id string, found *etcddir.Member, policy func(record.Record) record.OnLoss) error {
	return record.Update(ctx, n.Records.Of(id), func(r *record.Record) {
		switch r.Tolerated = nil; {
		case found != nil && (policy(*r) == record.Warn || r.Known().Place == etcddir.Place{}):
			r.Reset(record.WithIDs(found))
		case policy(*r) == record.Warn && r.Lost:
			r.Reset(nil)
		}
	})
}

// EndRollback drops that warning from the record and from a report, unless the volume is busy.
func (n *Node) EndRollback(report *mounter.Report) {
	if report.Warns(mounter.Rollback) && n.Disks.Acknowledge(report.ID, mounter.Rollback) == nil {
		report.DropWarning(mounter.Rollback)
	}
}

// CheckFailed is the reason of a CheckFailure.
const CheckFailed mounter.Reason = "CheckFailed"

// CheckFailure warns of a check that has proved nothing.
func CheckFailure(cause string) mounter.Warning {
	return mounter.Warning{Reason: CheckFailed, Found: cause, Next: "Fix the cause; it is retried automatically"}
}

// Drop forgets the member of a volume that has been deleted.
func (n *Node) Drop(id string) error {
	n.readings.Delete(id)
	n.listener.Load().watch(watch{volume: id}, false, Etcd{})
	return n.Records.Of(id).Delete()
}
