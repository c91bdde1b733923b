package volume

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The words for the verdicts of next.go and loss.go.

// The reasons that this package adds to the gate's.
const (
	// Refusals.
	DataOnRootDisk mounter.Reason = "DataOnRootDisk"
	LeftoverMount  mounter.Reason = "LeftoverMount"
	DanglingLink   mounter.Reason = "DanglingLink"
	MoveUnfinished mounter.Reason = "MoveUnfinished"
	GateFailed     mounter.Reason = "GateFailed"
	// Warnings.
	PausedWarning mounter.Reason = "Paused"
	OriginalKept  mounter.Reason = "OriginalKept"
	DeviceMoved   mounter.Reason = "DeviceMoved"
	HiddenFiles   mounter.Reason = "HiddenFiles"
	SealKept      mounter.Reason = "SealKept"
	CheckFailed   mounter.Reason = "CheckFailed"
)

const untouched = "Nothing was changed. "

func (f Facts) refusal(reason mounter.Reason, found, next string) *mounter.Refusal {
	return &mounter.Refusal{Volume: f.Name, Reason: reason, Found: found, Next: next}
}

func moveUnfinished(volume, command string) *mounter.Refusal {
	what := "move of its data"
	if command != adoptCommand && command != releaseCommand {
		what = command
	}
	return Facts{Name: volume}.refusal(MoveUnfinished, "a "+what+" has not finished", "Nothing is lost. Run it again: "+words.Command(command, volume))
}

func howToFinish(command, volume string) string {
	return "Cure that, and then finish with: " + words.Command(command, volume)
}

func notMounted(f Facts, paused bool) *mounter.Refusal {
	if paused {
		return f.refusal(mounter.MountLost, "the volume is paused, and is not mounted at "+f.DataDir, "When you are done, run: "+words.Command("resume", f.Name))
	}
	return f.refusal(mounter.MountLost, "the volume is not mounted at "+f.DataDir, "The daemon mounts it; see that it runs: systemctl status mountgate")
}

func stillFrozen(f Facts) *mounter.Refusal {
	return f.refusal(GateFailed, "etcd's directory in "+f.DataDir+" is immutable, although nothing speaks against its member", "The daemon clears that; see that it runs: systemctl status mountgate")
}

func formerInUse(f Facts) *mounter.Refusal {
	return f.refusal(GateFailed, "dataDir has changed, but etcd still uses "+f.Former, "Stop etcd and point it at "+f.DataDir+", or change dataDir back")
}

func danglingLink(f Facts) *mounter.Refusal {
	return f.refusal(DanglingLink, fmt.Sprintf("dataDir leads through the link %s to %s, which does not exist", f.Dangling, f.DataDir),
		"Mount the filesystem that holds it. If that was etcd's own disk, leave it unmounted and run: "+words.Command("adopt", f.Name))
}

func leftoverMount(f Facts) *mounter.Refusal {
	next := "If that disk is etcd's alone, stop etcd, take the mount out of /etc/fstab or its unit, and run: umount " + words.Quote(f.Leftover)
	if !f.adopted() {
		next += " && " + words.Command("adopt", f.Name, "--subdir", f.LeftoverSubdir)
	}
	return f.refusal(LeftoverMount, fmt.Sprintf("%s is also mounted at %s, so %s is the disk's own directory %q", f.Device, f.Leftover, f.DataDir, f.LeftoverSubdir),
		untouched+next+". If it is not, correct the device path")
}

func (f Facts) ungatedPath() string { return filepath.Join(f.DataDir, f.Ungated.Likeliest().Path) }

func dataOnRootDisk(f Facts) *mounter.Refusal {
	next := "Stop etcd, then move the data to the disk with: " + words.Command("adopt", f.Name)
	if len(f.Report.Targets) > 0 {
		next = "The disk may hold another copy. Stop etcd; this compares the two, and picks neither: " + words.Command("adopt", f.Name)
	}
	return f.refusal(DataOnRootDisk, f.ungatedPath()+" already holds etcd's data, which a mount would hide", untouched+next)
}

func dataOnOtherDisk(f Facts) *mounter.Refusal {
	return f.refusal(mounter.TargetOccupied, fmt.Sprintf("%s holds etcd's data on a mount that is not %s", f.ungatedPath(), f.Device),
		untouched+"Unmounting it would leave etcd with nothing. Make that disk the volume's device, and adopt it")
}

func misplaced(f Facts) *mounter.Refusal {
	return f.refusal(mounter.DataElsewhere, fmt.Sprintf("subdir or dataDir has changed, and etcd would no longer find its member, which lies in %q on the disk", f.Misplaced),
		"Change the config back, or point etcd at where its member now shows")
}

// nameRejoin gives the gate's refusal of a lost disk the cure that a host volume's member has.
func (v *Volume) nameRejoin(err error) error {
	refusal, refused := errors.AsType[*mounter.Refusal](err)
	if !refused || !mounter.RefusedFor(err, mounter.DiskBlank, mounter.DeviceMissing) || v.Request.FSUUID != uuid.Nil {
		return err
	}
	m, _ := v.marks.Load(v.Config.Name)
	if settings, unknown := v.etcd(false); m.Member == nil || unknown != nil || settings.Embedder != "" {
		return err
	}
	cure := "run: " + words.Command(rejoinCommand, v.Config.Name) + " (with too few other members left, it names the restore)"
	if refusal.Reason == mounter.DiskBlank {
		refusal.Next = untouched + "Attach the right disk; or, if this one replaces it, " + cure
	} else {
		refusal.Next = untouched + "Attach the disk, or correct the device path. If it is dead, make a blank one the config's device, restart mountgate, and " + cure
	}
	return err
}

func checkFailed(cause string) mounter.Warning {
	return mounter.Warning{Reason: CheckFailed, Found: cause, Next: "Cure the cause; it is tried again"}
}

func dataWiped(id, found string) mounter.Warning {
	return mounter.Warning{
		Reason: mounter.DataWiped, Found: found,
		Next: fmt.Sprintf("If that was not on purpose, replace the member (for a host volume: %s), or restore a snapshot. To acknowledge, run: %s",
			words.Command(rejoinCommand, id), words.Command(adoptCommand, id)),
	}
}

func describeLoss(known *sighting, now *etcddir.Member) string {
	had := fmt.Sprintf("the volume held %s", nameOf(known.MemberID, known.ClusterID))
	if known.Path != "" && known.Path != "." {
		had += " in " + known.Path
	}
	if now == nil {
		return had + ", which is gone"
	}
	return fmt.Sprintf("%s, but %q is a new directory: etcd has started empty, or on a copy or a restore", had, filepath.Join(now.Path, "member"))
}

func nameOf(member, cluster string) string {
	if member == "" {
		return "an etcd member"
	}
	return "member " + member + " of cluster " + cmp.Or(cluster, "unknown")
}
