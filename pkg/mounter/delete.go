package mounter

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// Detach runs detach under the volume's lock, unless the volume is in use.
func (g *Gate) Detach(ctx context.Context, id string, detach func() error) error {
	return g.run(ctx, id, func(op *operation) error {
		if err := op.checkUnused(); err != nil {
			return err
		}
		return detach()
	})
}

// Delete runs destroy under the volume's lock and then drops the record, unless
// the volume is in use, or another volume has adopted its filesystem.
func (g *Gate) Delete(ctx context.Context, id string, destroy func() error) error {
	return g.run(ctx, id, func(op *operation) error {
		if err := op.checkDestroyable(blockdev.NumberAt(op.rec.DevicePath), op.rec.FSUUID); err != nil {
			return err
		}
		if err := destroy(); err != nil {
			return err
		}
		return op.dropRecord()
	})
}

// Erase is Delete for a volume that has a disk of its own, which it overwrites
// with zeros. It refuses any disk that a gate did not format for this volume.
func (g *Gate) Erase(ctx context.Context, id, device string) error {
	return g.run(ctx, id, func(op *operation) error {
		v := Volume{ID: id, Devices: []string{device}}
		d, err := op.openFirst(v)
		if err != nil {
			return err
		}
		defer d.Close()
		if d.facts.super == nil || !v.Made(d.facts.super.UUID) {
			return &Refusal{Reason: WrongDisk, Found: device + " does not hold this volume", Next: "Nothing was erased. Try again"}
		}
		partitions, whole, err := overlapping(d.Device)
		if err != nil {
			return unreadable(device, err)
		}
		doomed := []uuid.UUID{d.facts.super.UUID}
		for _, other := range append(partitions, whole) {
			if other.super != nil {
				doomed = append(doomed, other.super.UUID)
			}
		}
		if err := op.checkDestroyable(d.Number, doomed...); err != nil {
			return err
		}
		// The superblock goes last, so that the disk counts as the volume's, and is
		// offered to nobody, until all else is gone.
		const head = 4096
		if err := d.Zero(head, d.Size-head); err != nil {
			return err
		}
		if err := op.dropRecord(); err != nil {
			return err
		}
		return d.Zero(0, head)
	})
}

func (op *operation) dropRecord() error {
	*op.rec, op.recErr = state.Record{Header: op.rec.Header}, nil
	return op.commit()
}

// checkDestroyable guards the volume's own filesystem, which is on the device
// own if that is known, and the others that would go with it.
func (op *operation) checkDestroyable(own uint64, doomed ...uuid.UUID) error {
	if err := op.checkUnused(); err != nil {
		return err
	}
	claims, err := op.otherClaims()
	if err != nil {
		return fmt.Errorf("cannot tell whether another volume has adopted the disk, so nothing was erased: %w; see: mountgate status", err)
	}
	var facts []claimFacts
	for _, c := range claims {
		madeForUs := Volume{ID: op.rec.ID}.Made(c.FSUUID)
		if madeForUs || c.FSUUID != uuid.Nil && slices.Contains(doomed, c.FSUUID) {
			facts = append(facts, claimFacts{Claim: c, hasOwnCopy: madeForUs && hasOwnCopy(c, own)})
		}
	}
	if refusal := decideDestroy(facts); refusal != nil {
		return refusal
	}
	return nil
}

// hasOwnCopy reports whether it is certain that a claim is on a clone.
func hasOwnCopy(c state.Claim, own uint64) bool {
	holds := func(number uint64) bool {
		id, _ := fsUUIDOn(number)
		return id == c.FSUUID
	}
	theirs := blockdev.NumberAt(c.Device)
	// If we have no device, a loop device may be serving our very file.
	return holds(theirs) && theirs != own && (holds(own) || !blockdev.IsLoop(theirs))
}

// checkUnused counts a target that has lost its mount: its pod is still there.
func (op *operation) checkUnused() error {
	for _, path := range op.rec.Paths() {
		at, err := kmount.Look(path)
		if err != nil {
			return err
		}
		if at.Exists && op.rec.Target(path) != nil || ownsMount(op.rec, op.observeMount(at)) {
			return inUse("it is in use at " + path)
		}
	}
	return nil
}
