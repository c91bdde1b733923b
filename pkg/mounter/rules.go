package mounter

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// The rules on what is accepted, formatted, shown and unmounted. Nothing here does I/O.

// diskFacts is what a device showed, before anything was mounted.
type diskFacts struct {
	path        string
	number      uint64
	serial      string
	fingerprint string
	use         blockdev.Use
	super       *filesystem.Superblock // nil if there is none
	holders     []string               // what has claimed it, for people
	knownAs     state.Claim            // another volume that takes it for its own, if any
	// Only if there is no superblock:
	survey     filesystem.Survey
	signature  string // the contents that blkid names
	table      string // the partition table that blkid names
	partitions []overlap
	wholeDisk  overlap
	// For a filesystem other than the recorded one:
	mountedAt []string // its mounts, unless this volume is staged from it
	marked    bool     // it is staged, and carries the mark of having been accepted for this volume
}

// decideDisk settles whether a disk is the volume's, and whether to format it first.
func decideDisk(v Volume, rec state.Disk, d diskFacts) (format bool, _ *Refusal) {
	if r := decideSerial(v, d); r != nil {
		return false, r
	}
	hasFilesystem := d.super != nil && !d.super.Unfinished
	if d.use == blockdev.Claimed || d.use == blockdev.Mounted && !hasFilesystem {
		return false, deviceBusy(d)
	}
	if !hasFilesystem {
		r := decideFormat(v, rec, d)
		return r == nil, r
	}
	if r := decideIdentity(v, rec, d); r != nil {
		return false, r
	}
	if v.FSType != "" && v.FSType != d.super.Type {
		return false, wrongFSType(v, d)
	}
	return false, nil
}

// decideSerial: a different serial always refuses, and an absent one decides nothing.
func decideSerial(v Volume, d diskFacts) *Refusal {
	if len(v.Serials) > 0 && d.serial != "" && !serialNames(v, d) {
		return wrongSerial(v, d)
	}
	return nil
}

func serialNames(v Volume, d diskFacts) bool {
	return d.serial != "" && slices.ContainsFunc(v.Serials, func(s string) bool { return strings.EqualFold(s, d.serial) })
}

// decideIdentity: is this filesystem the volume's? What an operator declared
// outranks what the node remembers, which outranks what the disk says.
func decideIdentity(v Volume, rec state.Disk, d diskFacts) *Refusal {
	found := d.super.UUID
	switch {
	case rec.Adopted && rec.FSUUID == found:
	case v.FSUUID != uuid.Nil:
		if found != v.FSUUID {
			return wrongDisk(v, rec, d, "the declared fsUUID "+v.FSUUID.String())
		}
	case rec.FSUUID != uuid.Nil:
		if found != rec.FSUUID {
			return wrongDisk(v, rec, d, "filesystem "+rec.FSUUID.String()+", which this node has seen")
		}
	case !v.Made(found) && !serialNames(v, d) && !d.marked:
		return wrongDisk(v, rec, d, "a filesystem that was made for this volume")
	}
	// Someone else's mount of a filesystem that is new to us is not a container of ours.
	if len(d.mountedAt) > 0 && !v.Made(found) {
		return deviceBusy(d)
	}
	return nil
}

// decideFormat: may a disk that has no finished filesystem be formatted?
func decideFormat(v Volume, rec state.Disk, d diskFacts) *Refusal {
	allowed := !rec.SawData && v.FSUUID == uuid.Nil && v.Format != FormatNever && !v.ReadOnly
	switch {
	case d.knownAs.Configured:
		return reserved(d)
	case d.table != "" || len(d.partitions) > 0:
		return partitioned(d)
	case d.wholeDisk.super != nil:
		return insideFilesystem(d)
	case allowed && interruptedMkfs(rec.Intent, d):
		return nil
	case d.super != nil || d.survey.Spare != nil || d.signature != "":
		return unrecognized(v, d, allowed)
	case !d.survey.Zero && (!allowed || v.Format != FormatUnrecognized):
		return unrecognized(v, d, allowed)
	case !allowed:
		return diskBlank(v, rec, d)
	}
	return nil
}

// interruptedMkfs: is all that is on the disk the work of our own unfinished mkfs?
func interruptedMkfs(intent *state.Intent, d diskFacts) bool {
	spare := d.survey.Spare
	switch {
	case intent == nil:
		return false
	case d.super != nil:
		return d.super.UUID == intent.FSUUID
	case d.signature != "":
		return false
	case spare != nil:
		return spare.UUID == intent.FSUUID && spare.Unused
	default:
		return d.fingerprint == intent.Fingerprint
	}
}

// decideStaging: a mount at the staging path must be the whole filesystem on this device.
func decideStaging(at kmount.Point, d diskFacts) *Refusal {
	switch {
	case !at.Mounted:
		return nil
	case at.Device != d.number || d.super == nil:
		return occupied(StagingOccupied, at.Path, describe(at))
	case !at.Broken && at.Inode != d.super.RootInode:
		return occupied(StagingOccupied, at.Path, "only a subdirectory of the volume")
	}
	return nil
}

// decideStaged: may a publish stage the volume again? Only if it was staged
// before. If the record does not say so, a mount or a seal is the proof.
func decideStaged(rec *state.Record, staging kmount.Point, target mountFacts) *Refusal {
	if rec.Staging != nil || staging.Mounted || wasPublished(rec, target) {
		return nil
	}
	return &Refusal{Reason: NotStaged, Found: "it is not staged at " + staging.Path, Next: untouched + "Stage it first"}
}

func wasPublished(rec *state.Record, target mountFacts) bool {
	return ownsMount(rec, target) || target.Sealed && !target.othersPath
}

// layoutFacts is what the root of a mounted filesystem shows.
type layoutFacts struct {
	stored string // the subdirectory that the disk names
	// Gathered only if it names none, or another is asked for:
	fresh   bool // a gate formatted it, and it is empty
	members etcddir.Members
}

// askedSubdir is the directory that an operator has chosen, or "".
func askedSubdir(v Volume, rec state.Disk) string { return cmp.Or(v.Subdir, rec.Subdir) }

// decideSubdir: which directory do targets show? Never a new one that has no
// member, while the disk holds one elsewhere.
func decideSubdir(v Volume, rec state.Disk, f layoutFacts) (string, *Refusal) {
	subdir, asked := ".", askedSubdir(v, rec)
	switch {
	case asked != "" && len(f.members) > 0 && len(f.members.Under(asked)) == 0:
		return "", notInSubdir(v, asked, f)
	case asked != "":
		subdir = asked
	case f.stored != "":
		subdir = f.stored
	case f.members.AtTop():
	case len(f.members) > 0:
		return "", dataInSubdir(v, f.members)
	case v.Layout == LayoutSubdir, v.Layout == LayoutDefault && f.fresh:
		subdir = dataDir
	}
	if subdir == "." && v.Layout == LayoutSubdir {
		return "", dataAtRoot(v)
	}
	return subdir, nil
}

// decideStore: should the disk name this directory from now on? It keeps its own
// choice against a parameter, until etcd is shown its data right there.
func decideStore(subdir string, rec state.Disk, f layoutFacts, publishing bool) bool {
	return subdir != f.stored && (f.stored == "" || subdir == rec.Subdir || publishing && f.members.At(subdir) != nil)
}

// decideCause: which refusal explains a volume that fails a check? Why it could
// not be mounted again says more than that its mount is lost or dead.
func decideCause(lastAttempt, check *Refusal) *Refusal {
	switch {
	case lastAttempt == nil:
		return check
	case check.Reason == MountLost:
		return lastAttempt
	case check.Reason == FilesystemDead && RefusedFor(lastAttempt, DeviceMissing, NotBlockDevice, Unreadable, DeviceBusy, WrongDisk, DiskBlank, Unrecognized):
		return lastAttempt
	}
	return check
}

// decideRestage: a mounted volume is not staged again in another way.
func decideRestage(old *state.Staging, r *request, at kmount.Point) *Refusal {
	mounted := old != nil && old.Path == r.Staging && at.Mounted && at.Device == old.Device
	if mounted && (old.Options != r.digest() || old.ReadOnly != r.ReadOnly || r.FSType != "" && r.FSType != at.FSType) {
		return optionsDiffer(old.Path)
	}
	return nil
}

// decideTarget: a mount at the target must be the verified directory. One whose
// directory was deleted from the volume is ours, and stale.
func decideTarget(at, source kmount.Point) (stale bool, _ *Refusal) {
	switch {
	case !at.Mounted || at.Device == source.Device && at.Inode == source.Inode && !at.Deleted:
		return false, nil
	case at.Device != source.Device:
		return false, occupied(TargetOccupied, at.Path, describe(at))
	case at.Deleted:
		return true, nil
	}
	return false, occupied(TargetOccupied, at.Path, "another directory of the volume")
}

// decideSharing: may this target join those that are mounted?
func decideSharing(want state.Target, mounted []state.Target) *Refusal {
	for _, t := range mounted {
		if t.Path == want.Path && (t.Options != want.Options || t.ReadOnly != want.ReadOnly || t.Exclusive != want.Exclusive) {
			return optionsDiffer(t.Path)
		}
		if t.Path != want.Path && (t.Exclusive || want.Exclusive) {
			return &Refusal{
				Reason: AlreadyPublished, Found: "it has a single writer, and is published at " + t.Path,
				Next: untouched + "Stop the other pod first",
			}
		}
	}
	return nil
}

// mountFacts is what is known of a mount at one of the volume's paths.
type mountFacts struct {
	kmount.Point
	fsUUID     uuid.UUID // Nil if its disk is gone or cannot be read
	readErr    error     // why it cannot be read, if that is no fault of the disk
	othersPath bool      // another volume's record lists the path, or may
}

// ownsMount: is the mount the volume's, so that it may be unmounted? Unpublish
// and unstage name no disk, so with no record the path must speak for it.
func ownsMount(rec *state.Record, m mountFacts) bool {
	if proven, ours := proveMount(rec, m); proven {
		return ours
	}
	return !m.othersPath && rec.Refusal == nil
}

// proveMount settles whose a mount is, if the disk or the record can.
func proveMount(rec *state.Record, m mountFacts) (proven, ours bool) {
	switch {
	case !m.Mounted || m.FSType != filesystem.Ext4 && m.FSType != filesystem.XFS:
		return true, false
	case m.fsUUID != uuid.Nil && (m.fsUUID == rec.FSUUID || Volume{ID: rec.ID}.Made(m.fsUUID)):
		return true, true
	case m.fsUUID != uuid.Nil && rec.FSUUID != uuid.Nil:
		return true, false
	case rec.Staging != nil:
		return true, m.Device == rec.Staging.Device
	}
	return false, false
}

// claimFacts is another volume's claim on a filesystem that is about to be destroyed.
type claimFacts struct {
	state.Claim
	hasOwnCopy bool // its own device is another disk, with a clone of the filesystem
}

// decideDestroy: a filesystem that another volume has taken over is never destroyed.
func decideDestroy(claims []claimFacts) *Refusal {
	for _, c := range claims {
		if !c.hasOwnCopy {
			return takenOver(c.Claim)
		}
	}
	return nil
}

func describe(at kmount.Point) string {
	return fmt.Sprintf("another mount (%s on device %s)", at.FSType, blockdev.FormatNumber(at.Device))
}
