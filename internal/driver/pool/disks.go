package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Disks is the pool of dedicated disks. It keeps no table: a disk is taken when
// it is formatted, and its filesystem's UUID says by whom.
type Disks struct {
	links
	gate  *mounter.Gate
	globs []string
}

// NewDisks opens the pool of the disks that the globs match.
func NewDisks(dir string, gate *mounter.Gate, globs []string) (*Disks, error) {
	if err := checkGlobs(globs); err != nil {
		return nil, err
	}
	l, err := newLinks(dir, "disk-")
	return &Disks{links: l, gate: gate, globs: globs}, err
}

func holds(d Disk, id string) bool { return mounter.Volume{ID: id}.Made(d.FSUUID) }

// find returns the volume's disk, under whatever name it has now.
func (p *Disks) find(id string) (Disk, error) {
	if d := glance(p.target(id)); holds(d, id) {
		return d, nil
	}
	found := slices.DeleteFunc(p.listed(), func(d Disk) bool { return !holds(d, id) })
	switch len(found) {
	case 0:
		return Disk{}, fmt.Errorf("none of the listed disks holds volume %s (see: mountgate disks): %w", id, ErrNotFound)
	case 1:
		return found[0], nil
	}
	return Disk{}, fmt.Errorf("both %s and %s hold volume %s; detach the copy", found[0].Path, found[1].Path, id)
}

// Get returns a volume, or ErrNotFound.
func (p *Disks) Get(id string) (Volume, error) {
	d, err := p.find(id)
	return Volume{ID: id, Size: d.Size}, err
}

// known lists the ids of this pool that the node has met. A UUID holds only an id's hash.
func (p *Disks) known() []string {
	ids, _ := p.gate.Volumes()
	entries, _ := os.ReadDir(p.dir)
	for _, e := range entries {
		ids = append(ids, e.Name())
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return !p.Owns(id) })
}

// List returns the known volumes whose disks are here.
func (p *Disks) List() (volumes []Volume, _ error) {
	for _, id := range p.known() {
		if v, err := p.Get(id); err == nil {
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

// Attach points the volume's device path at its disk.
func (p *Disks) Attach(id string) error {
	d, err := p.find(id)
	if err != nil {
		return err
	}
	return p.point(id, d.Path)
}

// Detach has nothing to undo.
func (*Disks) Detach(string) error { return nil }

// Grow has nothing to give: a volume has its whole disk.
func (*Disks) Grow(string, int64) error { return nil }

func (r Request) fits(d Disk) bool {
	return r.accepts(d.Size) && d.Size >= filesystem.MinSize(r.FSType) && (!r.SolidState || !d.Rotational)
}

// Capacity returns the size of all free disks that suit r, and of the largest.
func (p *Disks) Capacity(r Request) (total, largest int64, _ error) {
	for _, d := range p.Survey() {
		if d.State == DiskFree && r.fits(d) {
			total, largest = total+d.Size, max(largest, d.Size)
		}
	}
	return total, largest, nil
}

// Create formats the smallest free disk that fits.
func (p *Disks) Create(ctx context.Context, id string, r Request) (Volume, error) {
	if v, err := p.Get(id); !errors.Is(err, ErrNotFound) {
		return v, cmp.Or(err, r.matches(v))
	}
	// A disk that an interrupted mkfs has dirtied goes first. The gate formats it
	// only if the volume's recorded intent covers it.
	_, unknown := p.gate.Inspect(ctx, id)
	rank := map[DiskState]int{DiskDirty: 1, DiskFree: 2}
	disks := slices.DeleteFunc(p.Survey(), func(d Disk) bool {
		return rank[d.State] == 0 || !r.fits(d) || d.State == DiskDirty && unknown != nil
	})
	slices.SortStableFunc(disks, func(a, b Disk) int { return cmp.Or(rank[a.State]-rank[b.State], cmp.Compare(a.Size, b.Size)) })
	for _, d := range disks {
		err := p.gate.Format(ctx, mounter.Volume{ID: id, Devices: []string{d.Path}, Params: mounter.Params{FSType: r.FSType}})
		if err == nil {
			return Volume{ID: id, Size: d.Size}, p.point(id, d.Path)
		}
		// Another claim may have been quicker.
		if !mounter.RefusedFor(err, mounter.WrongDisk, mounter.DeviceBusy, mounter.Unrecognized) {
			return Volume{}, err
		}
	}
	return Volume{}, fmt.Errorf("%w: no free disk fits the claim; mountgate disks shows why each is not usable", ErrNoSpace)
}

// head holds the superblock. It is erased last, so that a disk counts as the
// volume's, and is offered to nobody, until all else is gone.
const head = 4096

// Delete erases the volume's whole disk: etcd holds every Secret.
func (p *Disks) Delete(ctx context.Context, id string) error {
	report, _ := p.gate.Inspect(ctx, id)
	err := p.gate.Delete(ctx, id, func() error {
		err := p.erase(id, head, -1)
		if errors.Is(err, ErrNotFound) && report.FSUUID != uuid.Nil {
			return fmt.Errorf("the disk of volume %s is not here to be erased; attach it or, if it is gone for good, run: mountgate forget %[1]s", id)
		}
		return ignoreNotFound(err)
	})
	if err != nil {
		return err
	}
	return p.gate.Locked(ctx, id, func() error {
		if err := ignoreNotFound(p.erase(id, 0, head)); err != nil {
			return err
		}
		return durable.Remove(p.DevicePath(id))
	})
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// erase zeroes a range of the volume's disk; a negative end is the disk's.
func (p *Disks) erase(id string, start, end int64) error {
	d, err := p.find(id)
	if err != nil {
		return err
	}
	device, err := blockdev.Open(d.Path)
	if err != nil {
		return err
	}
	defer device.Close()
	// The name may have passed to another disk since it was looked at.
	if !holds(describe(device), id) {
		return fmt.Errorf("%s changed meanwhile", d.Path)
	}
	if end < 0 {
		end = device.Size
	}
	return device.Zero(start, end-start)
}

// Problem says what is wrong with the pool as a whole, or "".
func (p *Disks) Problem() string {
	var failing []string
	for _, d := range p.listed() {
		if d.State == DiskUnreadable {
			failing = append(failing, d.Path+": "+d.Why)
		}
	}
	return strings.Join(failing, "; ")
}
