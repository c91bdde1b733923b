package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// DiskState says whether a listed disk can be given to a claim.
type DiskState string

// The states of a listed disk.
const (
	DiskFree       DiskState = "free"
	DiskTaken      DiskState = "taken"   // by a volume of mountgate's
	DiskForeign    DiskState = "foreign" // someone else's filesystem
	DiskDirty      DiskState = "dirty"   // no filesystem, and not blank
	DiskBusy       DiskState = "busy"
	DiskAbsent     DiskState = "absent"
	DiskUnreadable DiskState = "unreadable"
)

// Disk is a listed disk.
type Disk struct {
	Path       string    `json:"path"`
	Size       int64     `json:"size"`
	Rotational bool      `json:"rotational"`
	State      DiskState `json:"state"`
	Why        string    `json:"why"`
	FSUUID     uuid.UUID `json:"fsUUID,omitzero"`
	Volume     string    `json:"volume,omitempty"`
}

func checkGlobs(globs []string) error {
	for _, glob := range globs {
		if _, err := filepath.Match(glob, ""); err != nil || !filepath.IsAbs(glob) {
			return fmt.Errorf("invalid --disk %q: give an absolute path or pattern, such as /dev/disk/by-id/nvme-*", glob)
		}
	}
	return nil
}

// RememberGlobs lets mountgate disks show the driver's pool without being told it again.
func RememberGlobs(dir string, globs []string) error {
	if slices.Equal(LastGlobs(dir), globs) {
		return nil
	}
	return durable.WriteFile(filepath.Join(dir, "disks"), dir, []byte(strings.Join(globs, "\n")), 0o600)
}

// LastGlobs returns what RememberGlobs was last given.
func LastGlobs(dir string) []string {
	text, _ := os.ReadFile(filepath.Join(dir, "disks"))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// listed reads the superblock of each disk that the globs match, once for all its names.
func (p *Disks) listed() (disks []Disk) {
	seen := map[string]bool{}
	for _, glob := range p.globs {
		paths, _ := filepath.Glob(glob) // checked when the pool was opened
		for _, path := range paths {
			if node := kmount.Resolve(path); !seen[node] {
				seen[node], disks = true, append(disks, glance(path))
			}
		}
	}
	return disks
}

// glance leaves the state empty if the disk has no filesystem.
func glance(path string) Disk {
	device, err := blockdev.Open(path)
	if errors.Is(err, blockdev.ErrAbsent) || errors.Is(err, blockdev.ErrNotBlock) {
		return Disk{Path: path, State: DiskAbsent, Why: err.Error()}
	} else if err != nil {
		return Disk{Path: path, State: DiskUnreadable, Why: err.Error()}
	}
	defer device.Close()
	return describe(device)
}

func describe(device *blockdev.Device) Disk {
	d := Disk{Path: device.Path, Size: device.Size, Rotational: device.Rotational()}
	switch sb, err := filesystem.ReadSuperblock(device); {
	case err != nil:
		d.State, d.Why = DiskUnreadable, err.Error()
	case sb == nil || sb.Unfinished:
	case sb.MadeByGate():
		d.State, d.FSUUID, d.Why = DiskTaken, sb.UUID, "it holds a volume that this pool has not been asked for"
	default:
		d.State, d.FSUUID, d.Why = DiskForeign, sb.UUID, "it holds an "+sb.Type+" filesystem that mountgate did not make"
	}
	return d
}

// Survey says of each listed disk why it is or is not usable. It only reads.
func (p *Disks) Survey() []Disk {
	disks, known := p.listed(), p.known()
	for i := range disks {
		d := &disks[i]
		if d.State == "" {
			d.State, d.Why = blankTest(d.Path)
		} else if j := slices.IndexFunc(known, func(id string) bool { return holds(*d, id) }); j >= 0 {
			d.State, d.Volume, d.Why = DiskTaken, known[j], "it holds volume "+known[j]
		}
	}
	return disks
}

// blankTest only chooses among disks. The gate repeats it, under its lock, before it formats.
func blankTest(path string) (DiskState, string) {
	device, err := blockdev.Open(path)
	if err != nil {
		return DiskUnreadable, err.Error()
	}
	defer device.Close()
	// Asking whether it is claimed claims it for a moment, which would trip a mkfs.
	ctx, stop := context.WithTimeout(context.Background(), time.Second)
	defer stop()
	use := blockdev.Claimed
	if device.Lock(ctx) == nil {
		use, _ = device.Use()
	}
	if use != blockdev.Free {
		return DiskBusy, "it, or a partition of it, is in use"
	}
	survey, err := filesystem.TakeSurvey(device, device.Size)
	if err != nil {
		return DiskUnreadable, err.Error()
	} else if survey.Zero {
		return DiskFree, "it is blank"
	}
	why := "it is not blank"
	if signature, _ := filesystem.Signature(device.Node); signature != "" {
		why += " (" + signature + ")"
	}
	return DiskDirty, why + "; if its contents are not needed, run: blkdiscard -z " + path
}
