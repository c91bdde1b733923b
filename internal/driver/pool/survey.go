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
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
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

// CheckGlobs refuses a pattern that no disk could match.
func CheckGlobs(globs []string) error {
	for _, glob := range globs {
		if _, err := filepath.Match(glob, ""); err != nil || !filepath.IsAbs(glob) {
			return fmt.Errorf("invalid --disk %q: give an absolute path or pattern, such as /dev/disk/by-id/nvme-*", glob)
		}
	}
	return nil
}

// RememberGlobs lets mountgate disks show the driver's pool without being told it again.
func RememberGlobs(stateDir string, globs []string) error {
	dir := Dir(stateDir)
	if slices.Equal(LastGlobs(stateDir), globs) {
		return nil
	}
	return durable.WriteFile(filepath.Join(dir, "disks"), dir, []byte(strings.Join(globs, "\n")), 0o600)
}

// LastGlobs returns what RememberGlobs was last given.
func LastGlobs(stateDir string) []string {
	text, _ := os.ReadFile(filepath.Join(Dir(stateDir), "disks"))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// listed reads the superblock of each disk that the globs match, once for all its names.
func (p *Disks) listed() (disks []Disk) {
	seen := map[string]bool{}
	for _, glob := range p.globs {
		paths, _ := filepath.Glob(glob) // checked when the pool was opened
		for _, path := range paths {
			if node := kmount.Resolve(path); !seen[node] {
				seen[node], disks = true, append(disks, p.superblock(path))
			}
		}
	}
	return disks
}

// readTimeout is how long a listed disk may take to answer before the pool goes on without it.
const readTimeout = 5 * time.Second

// read is the only way in which the pool reads a disk.
func (p *Disks) read(path string, work func() Disk) Disk {
	ctx, stop := context.WithTimeout(context.Background(), readTimeout)
	defer stop()
	d, err := p.reads.Do(ctx, kmount.Resolve(path), readTimeout, func() (Disk, error) { return work(), nil })
	if err != nil {
		return Disk{Path: path, State: DiskUnreadable, Why: "it does not answer; see dmesg"}
	}
	return d
}

// superblock leaves the state empty if the disk has no filesystem.
func (p *Disks) superblock(path string) Disk {
	return p.read(path, func() Disk { return describe(path) })
}

func describe(path string) Disk {
	device, err := blockdev.Open(path)
	if errors.Is(err, blockdev.ErrAbsent) || errors.Is(err, blockdev.ErrNotBlock) {
		return Disk{Path: path, State: DiskAbsent, Why: err.Error()}
	} else if err != nil {
		return Disk{Path: path, State: DiskUnreadable, Why: err.Error()}
	}
	defer device.Close()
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
func (p *Disks) Survey() ([]Disk, error) {
	claims, err := state.OtherClaims(p.stateDir, "")
	if !state.OnlyDamage(err) {
		return nil, fmt.Errorf("cannot tell which disks are taken: %w", err)
	}
	// The pool's own volumes go by their filesystems' UUIDs, not by paths.
	claims = slices.DeleteFunc(claims, func(c state.Claim) bool { return !c.Host && p.Owns(c.ID) })
	disks, known := p.listed(), p.known()
	for i, d := range disks {
		other := slices.IndexFunc(claims, d.isClaimedBy)
		own := slices.IndexFunc(known, func(id string) bool { return holds(d, id) })
		switch {
		case other >= 0:
			d.State, d.Volume, d.Why = DiskTaken, claims[other].ID, "it is the disk of "+claims[other].Volume()
		case own >= 0:
			d.State, d.Volume, d.Why = DiskTaken, known[own], "it holds volume "+known[own]
		}
		if disks[i] = d; d.State == "" {
			disks[i] = p.read(d.Path, func() Disk { return p.blankTest(d) })
		}
	}
	return disks, nil
}

func (d Disk) isClaimedBy(c state.Claim) bool {
	if d.State == "" {
		return blockdev.NumberAt(c.Device) == blockdev.NumberAt(d.Path)
	}
	return d.FSUUID != uuid.Nil && d.FSUUID == c.FSUUID
}

// blankTest asks the gate what it would say to a new volume on a disk with no filesystem.
func (p *Disks) blankTest(d Disk) Disk {
	found, err := p.gate.Examine(context.Background(), mounter.Volume{ID: p.ID(""), Devices: []string{d.Path}})
	refusal, refused := errors.AsType[*mounter.Refusal](err)
	switch {
	case err == nil && found.Blank:
		d.State, d.Why = DiskFree, "it is blank"
	case !refused:
		d.State, d.Why = DiskUnreadable, fmt.Sprint(err)
	case refusal.Reason == mounter.Unrecognized:
		d.State, d.Why = DiskDirty, "it is not blank: "+refusal.Found+". "+refusal.Next
	case refusal.Reason == mounter.DeviceBusy, refusal.Reason == mounter.WrongDisk:
		d.State, d.Why = DiskBusy, refusal.Found
	default:
		d.State, d.Why = DiskUnreadable, refusal.Found
	}
	return d
}
