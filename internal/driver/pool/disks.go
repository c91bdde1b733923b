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

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Disks is the pool of dedicated disks. It keeps no table: a disk is taken when
// it is formatted, and its filesystem's UUID says by whom.
type Disks struct {
	links
	gate     *mounter.Gate
	stateDir string
	globs    []string
	reads    hang.Guard[Disk]
}

// NewDisks opens the pool of the disks that the globs match. It writes nothing.
func NewDisks(stateDir string, gate *mounter.Gate, globs []string) (*Disks, error) {
	return &Disks{links: newLinks(stateDir, "disk-"), gate: gate, stateDir: stateDir, globs: globs}, CheckGlobs(globs)
}

func holds(d Disk, id string) bool { return mounter.Volume{ID: id}.Made(d.FSUUID) }

// find returns the volume's disk, under whatever name it has now.
func (p *Disks) find(id string) (Disk, error) {
	last := p.superblock(p.target(id))
	if holds(last, id) {
		return last, nil
	}
	found := slices.DeleteFunc(p.listed(), func(d Disk) bool { return !holds(d, id) })
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return Disk{}, fmt.Errorf("both %s and %s hold volume %s; detach the copy", found[0].Path, found[1].Path, id)
	case last.State == DiskUnreadable:
		return Disk{}, &mounter.Refusal{
			Volume: id, Reason: mounter.Unreadable, Found: fmt.Sprintf("its disk %s cannot be read (%s)", last.Path, last.Why),
			Next: "See dmesg, and check the disk and the path to it",
		}
	}
	rec, err := state.RecordsIn(p.stateDir).Load(id)
	if !state.Replaceable(err) {
		return Disk{}, err
	} else if rec.FSUUID != uuid.Nil {
		return Disk{}, &mounter.Refusal{
			Volume: id, Reason: mounter.DeviceMissing, Found: "none of the listed disks holds it (see: mountgate disks)",
			Next: "Attach its disk; or, if that is gone for good, run: mountgate forget " + id,
		}
	}
	return Disk{}, fmt.Errorf("none of the listed disks holds volume %s (see: mountgate disks): %w", id, ErrNotFound)
}

// Complete shuts the idle volumes whose disks are missing. The gate cannot know
// of that, since any other idle volume's disk may be detached.
func (p *Disks) Complete(reports []mounter.Report) {
	for i, r := range reports {
		if r.State != mounter.StateIdle || !p.Owns(r.ID) {
			continue
		}
		_, err := p.find(r.ID)
		if refusal, ok := errors.AsType[*mounter.Refusal](err); ok {
			reports[i].State, reports[i].Refusal = mounter.StateShut, refusal
		}
	}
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
	disks, err := p.Survey()
	for _, d := range disks {
		if d.State == DiskFree && r.fits(d) {
			total, largest = total+d.Size, max(largest, d.Size)
		}
	}
	return total, largest, err
}

// checkIdle refuses while an earlier call is still formatting or erasing the
// volume's disk, which meanwhile shows nothing that is worth reading.
func (p *Disks) checkIdle(ctx context.Context, id string) error {
	return p.gate.Locked(ctx, id, func() error { return nil })
}

// Create formats the smallest free disk that fits.
func (p *Disks) Create(ctx context.Context, id string, r Request) (Volume, error) {
	if err := p.checkIdle(ctx, id); err != nil {
		return Volume{}, err
	}
	if v, err := p.Get(id); !errors.Is(err, ErrNotFound) {
		return v, cmp.Or(err, r.matches(v))
	}
	// A disk that an interrupted mkfs has dirtied goes first. The gate formats it
	// only if the volume's recorded intent covers it.
	_, unknown := p.gate.Inspect(ctx, id)
	disks, err := p.Survey()
	if err != nil {
		return Volume{}, err
	}
	rank := map[DiskState]int{DiskDirty: 1, DiskFree: 2}
	disks = slices.DeleteFunc(disks, func(d Disk) bool {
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

// Delete erases the volume's whole disk: etcd holds every Secret.
func (p *Disks) Delete(ctx context.Context, id string) error {
	if err := p.checkIdle(ctx, id); err != nil {
		return err
	}
	d, err := p.find(id)
	switch {
	case err == nil:
		err = p.gate.Erase(ctx, id, d.Path)
	case errors.Is(err, ErrNotFound):
		err = p.gate.Delete(ctx, id, func() error { return nil })
	default:
		err = fmt.Errorf("the disk is not here to be erased: %w", err)
	}
	if err != nil {
		return err
	}
	return durable.Remove(p.DevicePath(id))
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
