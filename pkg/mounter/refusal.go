package mounter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// Reason is the stable name of a kind of refusal or warning.
type Reason string

// Why the gate refuses. The manual lists each with its fix.
const (
	NotStaged        Reason = "NotStaged"
	DeviceMissing    Reason = "DeviceMissing"
	NotBlockDevice   Reason = "NotBlockDevice"
	Unreadable       Reason = "Unreadable"
	DeviceBusy       Reason = "DeviceBusy"
	WrongDisk        Reason = "WrongDisk"
	WrongFSType      Reason = "WrongFSType"
	DiskBlank        Reason = "DiskBlank"
	Unrecognized     Reason = "Unrecognized"
	FormatFailed     Reason = "FormatFailed"
	RepairFailed     Reason = "RepairFailed"
	MountFailed      Reason = "MountFailed"
	MountLost        Reason = "MountLost"
	FilesystemDead   Reason = "FilesystemDead"
	StagingOccupied  Reason = "StagingOccupied"
	TargetOccupied   Reason = "TargetOccupied"
	DataElsewhere    Reason = "DataElsewhere"
	AlreadyPublished Reason = "AlreadyPublished"
	OptionsDiffer    Reason = "OptionsDiffer"
	InUse            Reason = "InUse"
	InProgress       Reason = "InProgress"
	RecordTooNew     Reason = "RecordTooNew"
)

// Refusal is the gate saying no. Match it with errors.As, never by its text.
type Refusal struct {
	Volume   string `json:"volume"`
	Reason   Reason `json:"reason"`
	Expected string `json:"expected,omitempty"`
	Found    string `json:"found"`
	Next     string `json:"next"` // what the operator should do
	// Cluster is the end of Found, if that says how the other members stand.
	Cluster string `json:"cluster,omitempty"`
}

func (r *Refusal) Error() string {
	expected := ""
	if r.Expected != "" {
		expected = "; expected " + r.Expected
	}
	return fmt.Sprintf("volume %s refused (%s): %s%s. %s", r.Volume, r.Reason, r.Found, expected, r.Next)
}

// RefusedFor reports whether err is a refusal for one of the reasons.
func RefusedFor(err error, reasons ...Reason) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && slices.Contains(reasons, r.Reason)
}

func (r *Refusal) notice() state.Notice {
	return state.Notice{Reason: string(r.Reason), Expected: r.Expected, Found: r.Found, Next: r.Next}
}

const untouched = "Nothing was mounted or changed. "

func filesystemDead(path string, cause error) *Refusal {
	return &Refusal{
		Reason: FilesystemDead, Found: fmt.Sprintf("the filesystem at %s does not work (%v)", path, cause),
		Next: "It is mounted afresh once nothing holds it: stop what uses it, and see dmesg for the disk's fault",
	}
}

func mountLost(path string) *Refusal {
	return &Refusal{
		Reason: MountLost, Found: "nothing is mounted at " + path,
		Next: "The next publish mounts it again; find out what unmounted it",
	}
}

func occupied(reason Reason, path, found string) *Refusal {
	return &Refusal{
		Reason: reason, Found: fmt.Sprintf("%s holds %s", path, found), Expected: "this volume or nothing",
		Next: "That mount was left alone. Find out whose it is, take it out of /etc/fstab if it is there, and run: umount " + path,
	}
}

func recordTooNew(id string, cause error) *Refusal {
	return &Refusal{
		Volume: id, Reason: RecordTooNew, Found: cause.Error(),
		Next: untouched + "Run the newer release again; or drop the record, which keeps the data: " + words.Command("forget", id),
	}
}
