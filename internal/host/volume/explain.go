package volume

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The words for the verdicts of next.go.

// The reasons that this package adds to the gate's.
const (
	// Refusals.
	DataOnRootDisk mounter.Reason = "DataOnRootDisk"
	LeftoverMount  mounter.Reason = "LeftoverMount"
	DanglingLink   mounter.Reason = "DanglingLink"
	MoveUnfinished mounter.Reason = "MoveUnfinished"
	GateFailed     mounter.Reason = "GateFailed"
	GateStopped    mounter.Reason = "GateStopped"
	// Warnings.
	PausedWarning      mounter.Reason = "Paused"
	OriginalKept       mounter.Reason = "OriginalKept"
	OldDiskKept        mounter.Reason = "OldDiskKept"
	DeviceMoved        mounter.Reason = "DeviceMoved"
	HiddenFiles        mounter.Reason = "HiddenFiles"
	SealKept           mounter.Reason = "SealKept"
	RecoveryUnfinished mounter.Reason = "RecoveryUnfinished"
)

const untouched = "Nothing was changed. "

// Refusal is one of this volume.
func (f Facts) Refusal(reason mounter.Reason, found, next string) *mounter.Refusal {
	return &mounter.Refusal{Volume: f.Name, Reason: reason, Found: found, Next: next}
}

// UnfinishedMove refuses while an intent is on record.
func (f Facts) UnfinishedMove() *mounter.Refusal {
	return f.Refusal(MoveUnfinished, "mountgate "+f.Finisher+" has not finished", "Nothing is lost. Run it again: "+words.Command(f.Finisher, f.Name))
}

// HowToFinish is the last line of a command that has failed half way.
func HowToFinish(command, volume string) string {
	return "Fix the cause, if there is one, and finish with: " + words.Command(command, volume)
}

func notMounted(f Facts, paused bool) *mounter.Refusal {
	if paused {
		return f.Refusal(mounter.MountLost, "the volume is paused, and is not mounted at "+f.DataDir, "When you are done, run: "+words.Command("resume", f.Name))
	}
	return f.Refusal(mounter.MountLost, "the volume is not mounted at "+f.DataDir, "The daemon mounts it; see that it runs: systemctl status mountgate")
}

func stillFrozen(f Facts) *mounter.Refusal {
	return f.Refusal(GateStopped, "etcd's directory in "+f.DataDir+" is immutable, as the daemon leaves it when it stops. No problem was found with the member",
		"An etcd that runs goes on. To let one start, run: systemctl start mountgate")
}

func formerInUse(f Facts) *mounter.Refusal {
	return f.Refusal(GateFailed, "dataDir has changed, but etcd still uses "+f.Former, "Stop etcd and point it at "+f.DataDir+", or change dataDir back")
}

func danglingLink(f Facts) *mounter.Refusal {
	return f.Refusal(DanglingLink, fmt.Sprintf("dataDir leads through the link %s to %s, which does not exist", f.Dangling, f.DataDir),
		"Mount the filesystem that holds it. If that was etcd's own disk, leave it unmounted and run: "+words.Command("adopt", f.Name))
}

// LeftoverMount refuses a disk that is mounted above dataDir.
func (f Facts) LeftoverMount() *mounter.Refusal {
	next := "If that disk is etcd's alone, stop etcd, take the mount out of /etc/fstab or its unit, and run: umount " + words.Quote(f.Leftover)
	if !f.Adopted() {
		next += " && " + words.Command("adopt", f.Name, "--subdir", f.LeftoverSubdir)
	}
	return f.Refusal(LeftoverMount, fmt.Sprintf("%s is also mounted at %s, so %s is the disk's own directory %q", f.Device, f.Leftover, f.DataDir, f.LeftoverSubdir),
		untouched+next+". If it is not, correct the device path")
}

func (f Facts) ungatedPath() string { return filepath.Join(f.DataDir, f.Ungated.Likeliest().Path) }

func dataOnRootDisk(f Facts) *mounter.Refusal {
	next := "Stop etcd, then move the data to the disk with: " + words.Command("adopt", f.Name)
	if len(f.Report.Targets) > 0 {
		next = "The disk may hold another copy. Stop etcd; this compares the two, and picks neither: " + words.Command("adopt", f.Name)
	}
	return f.Refusal(DataOnRootDisk, f.ungatedPath()+" already holds etcd's data, which a mount would hide", untouched+next)
}

// DataOnOtherDisk refuses to take the mount from under etcd.
func (f Facts) DataOnOtherDisk() *mounter.Refusal {
	return f.Refusal(mounter.TargetOccupied, fmt.Sprintf("%s holds etcd's data on a mount that is not %s", f.ungatedPath(), f.Device),
		untouched+"Unmounting it would leave etcd with nothing. Make that disk the volume's device, and adopt it")
}

func misplaced(f Facts) *mounter.Refusal {
	return f.Refusal(mounter.DataElsewhere, fmt.Sprintf("subdir or dataDir has changed, and etcd would no longer find its member, which lies in %q on the disk", f.Misplaced),
		"Change the config back, or point etcd at where its member now shows")
}

// NameRejoin gives the gate's refusal of a lost disk the cure that a host volume's member has.
func (v *Volume) NameRejoin(ctx context.Context, err error) error {
	refusal, refused := errors.AsType[*mounter.Refusal](err)
	if !refused || !mounter.RefusedFor(err, mounter.DiskBlank, mounter.DeviceMissing) || v.Request.FSUUID != uuid.Nil {
		return err
	}
	r, loadErr := v.Record().Load(ctx)
	if settings, unknown := v.Etcd(r, false); r.Known().Place == (etcddir.Place{}) || unknown != nil || settings.Embedder != "" {
		return errors.Join(err, loadErr)
	}
	cure := "run: " + words.Command(procedure.RejoinCommand, v.Config.Name) + ". If most members are lost, it refuses, and says how to restore"
	if refusal.Reason == mounter.DiskBlank {
		refusal.Next = untouched + "Attach the right disk; or, if this one replaces it, " + cure
	} else {
		refusal.Next = untouched + "Attach the disk, or correct the device path. If it is dead, make a blank one the config's device, restart mountgate, and " + cure
	}
	return err
}
