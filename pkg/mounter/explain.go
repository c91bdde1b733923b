package mounter

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/state"
)

// The words for the verdicts of rules.go.

func wrongDisk(v Volume, d diskFacts, expected string) *Refusal {
	whose := "which mountgate did not make"
	switch {
	case d.knownAs != "":
		whose = "which belongs to volume " + d.knownAs
	case v.Made(d.super.UUID):
		whose = "which is another disk of this volume"
	case d.super.MadeByGate():
		whose = "which was made for another volume"
	}
	if len(d.mountedAt) > 0 && d.knownAs == "" && !d.super.MadeByGate() {
		return deviceBusy(d) // adopting it is no cure
	}
	return &Refusal{
		Reason: WrongDisk, Expected: expected,
		Found: fmt.Sprintf("%s holds %s filesystem %s, %s", d.path, d.super.Type, d.super.UUID, whose),
		Next: untouched + "Correct the device path; or, if this disk is meant for the volume, run: " +
			command("adopt", v.ID, "--fs-uuid", d.super.UUID.String()),
	}
}

func wrongSerial(v Volume, d diskFacts) *Refusal {
	return &Refusal{
		Reason: WrongDisk, Found: fmt.Sprintf("%s has the serial %q", d.path, d.serial), Expected: strconv.Quote(v.Serials[0]),
		Next: untouched + "Check that the volume is attached to this machine; a stale link is cured by: udevadm trigger",
	}
}

func wrongFSType(v Volume, d diskFacts) *Refusal {
	return &Refusal{
		Reason: WrongFSType, Found: fmt.Sprintf("%s holds %s", d.path, d.super.Type), Expected: v.FSType,
		Next: untouched + "Set fsType to " + d.super.Type + ", or leave it out",
	}
}

func deviceBusy(d diskFacts) *Refusal {
	found := d.path + " is in use by another filesystem, a partition, RAID, LVM or a program"
	if len(d.mountedAt) > 0 {
		found = d.path + " is mounted at " + strings.Join(d.mountedAt[:min(len(d.mountedAt), 3)], ", ")
	}
	return &Refusal{Reason: DeviceBusy, Found: found, Next: untouched + "Correct the device path, or stop that use; lsblk shows it"}
}

func unrecognized(v Volume, d diskFacts, formatAllowed bool) *Refusal {
	r := &Refusal{Reason: Unrecognized, Expected: "this volume's filesystem, or a blank disk"}
	erase := "Correct the device path; or, if the disk's contents are not needed, erase it: blkdiscard -z " + d.path
	switch spare := d.survey.Spare; {
	case d.super != nil:
		r.Found, r.Next = d.path+" holds an xfs filesystem that someone else's mkfs did not finish", erase
	case d.signature != "" && (spare == nil || spare.UUID == uuid.Nil):
		r.Found, r.Next = fmt.Sprintf("%s holds something else (%s)", d.path, d.signature), erase
	case spare != nil:
		r.Found = fmt.Sprintf("%s has no superblock, but has a trace of %s at byte %d", d.path, spare.Kind, spare.Offset)
		r.Next = spare.Recovery(d.path)
	case formatAllowed:
		r.Found = d.path + " holds no filesystem, but is not all zero"
		r.Next = erase + " (for new encrypted disks, which read as noise, set the parameter format: unrecognized)"
	default:
		r.Found = d.path + " holds no filesystem, and is not all zero"
		r.Next = "Correct the device path; or, if the disk was replaced on purpose and etcd is held back or may start empty, run: " + command("forget", v.ID)
	}
	r.Next = untouched + r.Next
	return r
}

func diskBlank(v Volume, rec state.Disk, d diskFacts) *Refusal {
	r := &Refusal{Reason: DiskBlank, Found: d.path + " is blank", Next: untouched + "Attach the right disk"}
	switch {
	case v.FSUUID != uuid.Nil:
		r.Expected = "the declared fsUUID " + v.FSUUID.String()
	case rec.SawData:
		r.Expected = "the data that this volume has held"
		r.Next += "; or, if the disk was replaced on purpose and etcd is held back or may start empty, run: " + command("forget", v.ID)
	default:
		r.Expected = "a filesystem, since the volume is read-only or has format: never"
	}
	return r
}

func dataInSubdir(v Volume, subdir string) *Refusal {
	return &Refusal{
		Reason: DataElsewhere, Found: fmt.Sprintf("etcd's data lies in the subdirectory %q, and etcd might start empty beside it", subdir),
		Next: "Set the parameter subdir to the directory that etcd should see (. is the root), or run: " + command("adopt", v.ID, "--subdir", "DIR"),
	}
}

func dataAtRoot(v Volume) *Refusal {
	return &Refusal{
		Reason: DataElsewhere, Found: "the disk's data lies at its root", Expected: "a subdirectory",
		Next: "Stop etcd, then move the data into data/ with: " + command("adopt", v.ID),
	}
}

func optionsDiffer(path string) *Refusal {
	return &Refusal{
		Reason: OptionsDiffer, Found: "it is mounted at " + path + " with other flags or another access mode",
		Next: "That mount stays as it is. Restart the pod to apply the new ones",
	}
}
