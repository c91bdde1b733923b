package mounter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/state"
)

// Format does what Stage does before it mounts, for a caller that wants a disk
// marked as the volume's at once. Only v's ID, Identity, Devices, Serials and
// Params count.
func (g *Gate) Format(ctx context.Context, v Volume) error {
	if err := v.validate(); err != nil {
		return err
	}
	return g.run(ctx, v.ID, func(op *operation) error {
		d, err := op.locate(v)
		if err != nil {
			return err
		}
		defer d.Close()
		format, err := op.judge(v, d)
		if err == nil && format {
			err = op.format(v, d)
		}
		if err != nil {
			return err
		}
		return op.accept(d)
	})
}

// toolContext lets mkfs and e2fsck outlast the call. If they were killed at
// each deadline, a large disk would never be done.
func (op *operation) toolContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(op.ctx), time.Hour)
}

// judge applies decideDisk, and remembers a damaged disk that was the volume's.
func (op *operation) judge(v Volume, d *disk) (format bool, _ error) {
	format, refusal := decideDisk(v, op.rec.Disk, d.facts)
	if refusal == nil {
		return format, nil
	}
	if spare := d.facts.survey.Spare; spare != nil && v.Made(spare.UUID) && !spare.Unused {
		op.rec.SawData = true
	}
	return false, refusal
}

// format makes a filesystem on a disk that decideDisk gave up for it.
func (op *operation) format(v Volume, d *disk) error {
	fsType := cmp.Or(v.FSType, filesystem.Ext4)
	if d.Size < filesystem.MinSize(fsType) {
		return &Refusal{
			Reason: FormatFailed, Found: fmt.Sprintf("%s has %d MiB", d.Path, d.Size>>20),
			Expected: fmt.Sprintf("at least %d MiB for %s", filesystem.MinSize(fsType)>>20, fsType), Next: untouched + "Use a larger disk",
		}
	}
	if err := op.ctx.Err(); err != nil {
		return err
	}
	// A second attempt keeps the UUID, so that the first one's traces stay ours.
	if !interruptedMkfs(op.rec.Intent, d.facts) {
		op.rec.Intent = &state.Intent{FSUUID: v.newUUID()}
	}
	op.rec.Intent.Fingerprint = d.Fingerprint()
	if err := op.commit(); err != nil {
		return err
	}
	ctx, stop := op.toolContext()
	defer stop()
	klog.FromContext(ctx).Info("Formatting", "volume", v.ID, "device", d.Path, "fsType", fsType, "fsUUID", op.rec.Intent.FSUUID)
	err := filesystem.Make(ctx, fsType, d.Node, d.Size, op.rec.Intent.FSUUID)
	if err == nil {
		err = op.observe(v, d)
	}
	if sb := d.facts.super; err == nil && (sb == nil || sb.Unfinished || sb.UUID != op.rec.Intent.FSUUID) {
		err = errors.New("mkfs succeeded, but its filesystem is not on the disk")
	}
	if err != nil {
		return &Refusal{Reason: FormatFailed, Found: err.Error(), Next: "Nothing was mounted. Fix the cause; the next attempt formats again"}
	}
	return nil
}

// accept records the disk as the volume's. No intent may survive into a mount.
func (op *operation) accept(d *disk) error {
	found := d.facts.super.UUID
	if op.rec.FSUUID == found && op.rec.Intent == nil {
		return nil
	}
	hadIntent := op.rec.Intent != nil
	op.rec.Disk = state.Disk{SawData: true, FSUUID: found}
	if hadIntent {
		return op.commit()
	}
	op.note()
	return nil
}

// repair runs e2fsck -p if the superblock asks for it and nothing holds the filesystem.
func (op *operation) repair(v Volume, d *disk) error {
	if !d.facts.super.NeedsCheck || d.facts.use != blockdev.Free || v.ReadOnly {
		return nil
	}
	ctx, stop := op.toolContext()
	defer stop()
	klog.FromContext(ctx).Info("Checking the filesystem", "volume", v.ID, "device", d.Path)
	if err := filesystem.Preen(ctx, d.Node); err != nil {
		return &Refusal{Reason: RepairFailed, Found: err.Error(), Next: "Nothing was mounted. Copy the disk, then repair it by hand: e2fsck " + d.Path}
	}
	return nil
}
