package mounter

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// The words for the verdicts of rules.go.

func wrongDisk(v Volume, rec state.Disk, d diskFacts, expected string) *Refusal {
	whose := "which mountgate did not make"
	switch {
	case d.knownAs.ID != "":
		whose = "which belongs to " + d.knownAs.Volume()
	case v.Made(d.super.UUID):
		whose = "which is another disk of this volume"
	case d.super.MadeByGate():
		whose = "which was made for another volume"
	}
	if len(d.mountedAt) > 0 && d.knownAs.ID == "" && !d.super.MadeByGate() {
		return deviceBusy(d) // adopting it is no cure
	}
	next := "Correct the device path; or, if this disk is meant for the volume, run: " + words.Command("adopt", v.ID, "--fs-uuid", d.super.UUID.String())
	if rec.FSUUID != uuid.Nil {
		// Adopting may start etcd empty, or under another member's id.
		next = "This volume's data is on the expected disk: attach that one, or correct the device path. To see what this disk holds, run: " +
			words.Command("adopt", v.ID, "--fs-uuid", d.super.UUID.String(), "--dry-run")
	}
	return &Refusal{
		Reason: WrongDisk, Expected: expected, Next: untouched + next,
		Found: fmt.Sprintf("%s holds %s filesystem %s, %s", d.path, d.super.Type, d.super.UUID, whose),
	}
}

func wrongSerial(v Volume, d diskFacts) *Refusal {
	return &Refusal{
		Reason: WrongDisk, Found: fmt.Sprintf("%s has the serial %q", d.path, d.serial), Expected: strconv.Quote(v.Serials[0]),
		Next: untouched + "Check that the volume is attached to this machine; if the link is stale, run: udevadm trigger",
	}
}

func wrongFSType(v Volume, d diskFacts) *Refusal {
	return &Refusal{
		Reason: WrongFSType, Found: fmt.Sprintf("%s holds %s", d.path, d.super.Type), Expected: v.FSType,
		Next: untouched + "Set fsType to " + d.super.Type + ", or leave it out",
	}
}

func deviceBusy(d diskFacts) *Refusal {
	r := &Refusal{
		Reason: DeviceBusy, Found: d.path + " is in use by another filesystem, a partition, RAID, LVM or a program",
		Next: untouched + "Correct the device path, or stop that use; lsblk shows it",
	}
	switch {
	case len(d.mountedAt) > 0:
		r.Found = d.path + " is mounted at " + strings.Join(d.mountedAt[:min(len(d.mountedAt), 3)], ", ")
		r.Next = untouched + "Correct the device path; or, if it is etcd's disk, stop etcd, unmount it, take it out of /etc/fstab, and adopt it"
	case len(d.holders) > 0:
		r.Found = d.path + " is held by " + strings.Join(d.holders, ", and by ")
		r.Next = untouched + "If that is a device built on this one, name it in its place; if not, correct the device path or stop that use"
	}
	return r
}

func reserved(d diskFacts) *Refusal {
	return &Refusal{
		Reason: WrongDisk, Found: d.path + " is the device of " + d.knownAs.Volume(),
		Next: untouched + "Correct the device path, or keep the pool's globs clear of that disk",
	}
}

func partitioned(d diskFacts) *Refusal {
	r := &Refusal{Reason: Unrecognized, Found: fmt.Sprintf("%s has a %s partition table", d.path, d.table), Expected: "a disk with no partitions, or one partition"}
	var names []string
	for _, p := range d.partitions {
		if p.super != nil {
			p.node += " (" + p.super.Type + ")"
		}
		names = append(names, p.node)
	}
	r.Next = untouched + "Name the partition in place of the disk, by its stable name: " + strings.Join(names, " or ")
	switch {
	case len(names) == 0:
		r.Next = untouched + "Name the partition in place of the disk. The kernel lists none yet; this adds them: partx -av " + d.path
	case d.table == "":
		r.Found = d.path + " has no partition table, but the kernel still lists partitions of it"
		r.Next += "; or, if none of them is needed, drop them: partx -d " + d.path
	}
	return r
}

func insideFilesystem(d diskFacts) *Refusal {
	return &Refusal{
		Reason: Unrecognized, Found: fmt.Sprintf("%s lies inside the %s filesystem on the whole of %s", d.path, d.wholeDisk.super.Type, d.wholeDisk.node),
		Next: untouched + "Correct the device path. This drops the stale partitions, and writes nothing: partx -d " + d.wholeDisk.node,
	}
}

func takenOver(c state.Claim) *Refusal {
	return &Refusal{
		Reason: InUse, Found: fmt.Sprintf("its filesystem %s has been adopted by %s", c.FSUUID, c.Volume()),
		Next: "Nothing was erased. To leave it to that volume, set the PV's reclaim policy to Retain, and delete the PV. If that volume is retired, run: " + words.Command("forget", c.ID),
	}
}

func unrecognized(v Volume, d diskFacts, formatAllowed bool) *Refusal {
	r := &Refusal{Reason: Unrecognized, Expected: "this volume's filesystem, or a blank disk"}
	erase := "Correct the device path; or, if the disk's contents are not needed, erase it: " + words.Erase(d.path)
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
		r.Next = "Correct the device path; or, if the disk was replaced on purpose and etcd is held back or may start empty, run: " + words.Command("forget", v.ID)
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
		r.Next += "; or, if the disk was replaced on purpose and etcd is held back or may start empty, run: " + words.Command("forget", v.ID)
	default:
		r.Expected = "a filesystem, since the volume is read-only or has format: never"
	}
	return r
}

func dataInSubdir(v Volume, members etcddir.Members) *Refusal {
	r := &Refusal{Reason: DataElsewhere, Found: fmt.Sprintf("etcd's data lies in %s on the disk, and nothing says which directory etcd was shown", members)}
	r.Next = "Another driver shows the disk's root; to do the same, set the parameter subdir: . or run: " + words.Command("adopt", v.ID, "--subdir", ".")
	if v.Layout == LayoutSubdir {
		r.Next = "Stop etcd, then run: " + words.Command("adopt", v.ID)
	}
	return r
}

func notInSubdir(v Volume, asked string, f layoutFacts) *Refusal {
	r := &Refusal{
		Reason: DataElsewhere, Found: fmt.Sprintf("the subdir %q holds no member, so etcd would start empty; its data lies in %s on the disk", asked, f.members),
		Next: "Correct the parameter subdir",
	}
	switch {
	case v.Subdir == "":
		r.Next = "Name the directory that etcd is to see: " + words.Command("adopt", v.ID, "--subdir", "DIR")
	case f.stored != "":
		r.Next += fmt.Sprintf(", or leave it out: the disk has been showing %q", f.stored)
	}
	return r
}

func dataAtRoot(v Volume) *Refusal {
	return &Refusal{
		Reason: DataElsewhere, Found: "the disk's data lies at its root", Expected: "a subdirectory",
		Next: "Stop etcd, then move the data into a subdirectory with: " + words.Command("adopt", v.ID),
	}
}

func optionsDiffer(path string) *Refusal {
	return &Refusal{
		Reason: OptionsDiffer, Found: "it is mounted at " + path + " with other flags or another access mode",
		Next: "That mount stays as it is. Restart the pod to apply the new ones",
	}
}
