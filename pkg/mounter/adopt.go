package mounter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// Adoption asks the gate to accept a filesystem as a volume's.
type Adoption struct {
	ID string
	// Device is where the disk is. The default is the path last asked for.
	Device string
	// FSUUID, if set, must be the filesystem's.
	FSUUID uuid.UUID
	// Subdir, if set, is the directory that targets are to show.
	Subdir string
	// Staging, if set, is where the volume is staged. A mount there is its own, even if the record is lost.
	Staging string
}

// Candidate is a filesystem that is about to be adopted.
type Candidate struct {
	Device   string
	FSType   string
	FSUUID   uuid.UUID
	Size     int64
	KnownAs  string    // another volume that this node knows the same UUID by
	Replaces uuid.UUID // the filesystem that the volume has had, if any
}

// Candidate returns the filesystem that Adopt would accept, and changes nothing.
func (g *Gate) Candidate(ctx context.Context, a Adoption) (Candidate, error) {
	found := make(chan Candidate, 1) // the work may outlast the call
	err := g.withCandidate(ctx, a, func(_ *operation, c Candidate) error {
		found <- c
		return nil
	})
	if err != nil {
		return Candidate{}, err
	}
	return <-found, nil
}

// Adopt records a filesystem as the volume's. It only reads the disk. Adopting
// the filesystem that the volume has already acknowledges its warnings.
func (g *Gate) Adopt(ctx context.Context, a Adoption) error {
	return g.withCandidate(ctx, a, func(op *operation, c Candidate) error {
		if c.FSUUID != op.rec.FSUUID {
			// Once it is replaced, the old disk's dead mounts would look like someone else's.
			for _, path := range op.rec.Paths() {
				if _, err := op.unmount(path); err != nil {
					return err
				}
			}
			op.rec.Disk = state.Disk{SawData: true, FSUUID: c.FSUUID}
		}
		if a.Subdir != "" {
			op.rec.Subdir = filepath.Clean(a.Subdir)
		}
		op.rec.DevicePath, op.rec.Adopted, op.rec.Refusal, op.rec.Warnings = c.Device, true, nil, nil
		return op.commit()
	})
}

// withCandidate runs work if the disk may be adopted. The disk stays locked
// meanwhile, so that no erase slips in before the adoption is recorded.
func (g *Gate) withCandidate(ctx context.Context, a Adoption, work func(*operation, Candidate) error) error {
	return g.run(ctx, a.ID, func(op *operation) error {
		if errors.Is(op.recErr, state.ErrNewer) {
			return recordTooNew(a.ID, op.recErr)
		}
		asked := op.rec.DevicePath
		device := cmp.Or(a.Device, asked)
		if device == "" {
			return invalidf("request: this node has no record of volume %s; mountgate status lists the volumes; for a new CSI volume, name its disk with --device", a.ID)
		}
		v := Volume{ID: a.ID, Devices: []string{device}, Staging: a.Staging, Params: Params{Subdir: a.Subdir, Format: FormatNever}}
		if err := errors.Join(checkPath("the device path", device), v.validate()); err != nil {
			return err
		}
		d, err := op.locate(v)
		if op.rec.DevicePath = asked; err != nil {
			return err
		}
		defer d.Close()
		// The gate's own rules apply, as if the UUID had been declared.
		if v.FSUUID = a.FSUUID; v.FSUUID == uuid.Nil && d.facts.super != nil {
			v.FSUUID = d.facts.super.UUID
		}
		if _, refusal := decideDisk(v, state.Disk{}, d.facts); refusal != nil {
			if refusal.Reason == DiskBlank {
				refusal.Expected = "a filesystem to adopt"
			}
			return refusal
		}
		sb := d.facts.super
		c := Candidate{Device: d.Path, FSType: sb.Type, FSUUID: sb.UUID, Size: sb.Size, KnownAs: d.facts.knownAs.ID, Replaces: op.rec.FSUUID}
		if err := op.checkChangeable(a, c); err != nil {
			return err
		}
		return work(op, c)
	})
}

// checkChangeable refuses an adoption that would change what a working mount shows.
func (op *operation) checkChangeable(a Adoption, c Candidate) error {
	if c.FSUUID != op.rec.FSUUID {
		return op.checkNotWorking()
	}
	if s := op.rec.Staging; s != nil && a.Subdir != "" && filepath.Clean(a.Subdir) != s.Subdir {
		if mounted := op.mountedTargets(s.Device); len(mounted) > 0 {
			return inUse("it shows another directory at " + mounted[0].Path)
		}
	}
	return nil
}

// checkNotWorking refuses while the volume's present disk is mounted and alive.
func (op *operation) checkNotWorking() error {
	// All mounts share one filesystem, and staging gives the best view of it.
	for _, path := range slices.Backward(op.rec.Paths()) {
		dir, err := kmount.Open(path)
		if err != nil {
			return err
		}
		ours, dead := ownsMount(op.rec, op.observeMount(dir.Point)), op.deadRemnant(dir) != nil
		dir.Close()
		if dead {
			return nil
		} else if ours {
			return inUse("its disk is mounted at " + path + " and works")
		}
	}
	return nil
}

// Forget drops what the node knows of a volume's disk, so that a blank one is
// formatted in its place. Targets stay sealed. confirm is shown the filesystem
// that will be forgotten, with no lock held, and its error changes nothing.
func (g *Gate) Forget(ctx context.Context, id string, confirm func(fsUUID uuid.UUID) error) error {
	ifForgettable := func(work func(*operation) error) error {
		return g.run(ctx, id, func(op *operation) error {
			if errors.Is(op.recErr, fs.ErrNotExist) {
				return fmt.Errorf("volume %s: %w", id, ErrUnknownVolume)
			}
			if err := op.checkNotWorking(); err != nil {
				return err
			}
			return work(op)
		})
	}
	var shown uuid.UUID
	err := ifForgettable(func(op *operation) error {
		shown = op.rec.FSUUID
		return nil
	})
	if err == nil && confirm != nil {
		err = confirm(shown)
	}
	if err != nil {
		return err
	}
	return ifForgettable(func(op *operation) error {
		if op.rec.FSUUID != shown {
			return fmt.Errorf("volume %s has taken another disk meanwhile, and nothing was forgotten; see: mountgate status", id)
		}
		op.rec.Disk, op.rec.Refusal, op.rec.Warnings, op.recErr = state.Disk{}, nil, nil, nil
		return op.commit()
	})
}
