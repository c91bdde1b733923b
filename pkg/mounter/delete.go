package mounter

import (
	"context"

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
// the volume is in use.
func (g *Gate) Delete(ctx context.Context, id string, destroy func() error) error {
	return g.run(ctx, id, func(op *operation) error {
		if err := op.checkUnused(); err != nil {
			return err
		}
		if err := destroy(); err != nil {
			return err
		}
		*op.rec, op.recErr = state.Record{Header: op.rec.Header}, nil
		return op.commit()
	})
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
