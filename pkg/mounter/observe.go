package mounter

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// observe gathers the facts that decideDisk needs, and writes nothing.
func (op *operation) observe(v Volume, d *disk) (err error) {
	d.facts = diskFacts{path: d.Path, number: d.Number, serial: d.facts.serial}
	f := &d.facts
	if f.use, err = d.Use(); err != nil {
		return unreadable(d.Path, err)
	}
	if f.use == blockdev.Claimed {
		f.holders = holdersOf(d.Device)
	}
	if f.super, err = filesystem.ReadSuperblock(d); err != nil {
		return unreadable(d.Path, err)
	}
	if f.super != nil && f.super.UUID == op.rec.FSUUID {
		return nil
	}
	claims, err := op.otherClaims()
	if !state.OnlyDamage(err) {
		return fmt.Errorf("cannot tell whether %s is another volume's: %w", d.Path, err)
	}
	if f.super == nil {
		if i := slices.IndexFunc(claims, func(c state.Claim) bool { return c.Configured && blockdev.NumberAt(c.Device) == d.Number }); i >= 0 {
			f.knownAs = claims[i]
		}
		if err := f.takeBlankTest(d.Device); err != nil {
			return unreadable(d.Path, err)
		}
		return nil
	}
	if i := slices.IndexFunc(claims, func(c state.Claim) bool { return c.FSUUID == f.super.UUID }); i >= 0 {
		f.knownAs = claims[i]
	}
	f.marked = f.use == blockdev.Mounted && hasMark(v, d.Number)
	if f.use == blockdev.Mounted && !op.mountedFrom(d.Number, append(op.rec.Paths(), v.Staging)) {
		f.mountedAt, err = kmount.MountsOf(d.Number)
		return err
	}
	return nil
}

func (op *operation) otherClaims() ([]state.Claim, error) {
	return state.OtherClaims(filepath.Clean(op.options.StateDir), op.rec.ID)
}

// takeBlankTest reads all that could show that a disk with no superblock is not blank.
func (f *diskFacts) takeBlankTest(d *blockdev.Device) (err error) {
	f.fingerprint = d.Fingerprint()
	if f.survey, err = filesystem.TakeSurvey(d, d.Size); err != nil {
		return err
	}
	if !f.survey.Zero {
		if f.signature, f.table, err = filesystem.Signature(d.Node); err != nil {
			return fmt.Errorf("blkid: %w", err)
		}
	}
	f.partitions, f.wholeDisk, err = overlapping(d)
	return err
}

// overlap is a device that shares sectors with another.
type overlap struct {
	node  string
	super *filesystem.Superblock // nil if there is none
}

// overlapping reads a disk's partitions, or a partition's whole disk.
func overlapping(d *blockdev.Device) (partitions []overlap, whole overlap, err error) {
	nodes, err := d.Partitions()
	for _, node := range nodes {
		super, readErr := superblockAt(node)
		partitions, err = append(partitions, overlap{node, super}), errors.Join(err, readErr)
	}
	if err != nil {
		return nil, whole, err
	}
	if whole.node, err = d.WholeDisk(); err == nil {
		whole.super, err = superblockAt(whole.node)
	}
	return partitions, whole, err
}

// superblockAt returns nil if there is no device at path, or no filesystem on it.
func superblockAt(path string) (*filesystem.Superblock, error) {
	device, err := blockdev.Open(path)
	if errors.Is(err, blockdev.ErrAbsent) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer device.Close()
	return filesystem.ReadSuperblock(device)
}

// holdersOf names, as far as it can, what has claimed a disk or its partitions.
func holdersOf(d *blockdev.Device) []string {
	holders := d.Holders()
	if paths, _ := kmount.MountsOf(d.Number); len(paths) > 0 {
		holders = append(holders, "a mount at "+paths[0])
	}
	partitions, _ := d.Partitions()
	for _, node := range partitions {
		if partition, err := blockdev.Open(node); err == nil {
			if names := holdersOf(partition); len(names) > 0 {
				holders = append(holders, strings.Join(names, ", ")+" on its partition "+node)
			}
			partition.Close()
		}
	}
	return holders
}

func (op *operation) mountedFrom(device uint64, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		at, err := kmount.Look(path)
		return err == nil && at.Mounted && at.Device == device
	})
}

func (op *operation) observeMount(at kmount.Point) mountFacts {
	m := mountFacts{Point: at}
	if (at.Mounted || at.Sealed) && !slices.Contains(op.rec.Paths(), at.Path) {
		m.othersPath = op.othersPath(at.Path)
	}
	if !at.Mounted {
		return m
	}
	var err error
	if m.fsUUID, err = fsUUIDOn(at.Device); !errors.Is(err, blockdev.ErrAbsent) && !provesDead(err) {
		m.readErr = err
	}
	return m
}

// othersPath reports whether another volume's record lists the path, or cannot be read just now.
func (op *operation) othersPath(path string) bool {
	entries, err := op.records.List()
	return err != nil || slices.ContainsFunc(entries, func(e state.Entry[*state.Record]) bool {
		return !state.OnlyDamage(e.Err) || e.Err == nil && e.Value.ID != op.rec.ID && slices.Contains(e.Value.Paths(), path)
	})
}

// fsUUIDOn returns Nil if the device holds no filesystem.
func fsUUIDOn(number uint64) (uuid.UUID, error) {
	device, err := blockdev.OpenNumber(number)
	if err != nil {
		return uuid.Nil, err
	}
	defer device.Close()
	sb, err := filesystem.ReadSuperblock(device)
	if sb == nil {
		return uuid.Nil, err
	}
	return sb.UUID, nil
}
