package mounter

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/hang"
)

// Finding is a disk that Stage would take.
type Finding struct {
	Device string
	Size   int64
	// Blank means that it would be formatted. If not, it holds the volume's filesystem:
	Blank  bool
	FSType string
	FSUUID uuid.UUID
}

// Examine reads v's disk as Stage does before it mounts, and returns the refusal
// that Stage would. It changes nothing, and takes no lock on the volume. Only v's
// ID, Identity, Devices, Serials, Staging and Params count.
func (g *Gate) Examine(ctx context.Context, v Volume) (Finding, error) {
	if err := v.validate(); err != nil {
		return Finding{}, err
	}
	v.Attach = nil
	return hang.Await(ctx, func() (Finding, error) {
		d, err := g.load(ctx, v.ID).examine(v)
		_ = name(v.ID, err)
		return d, err
	})
}

func (op *operation) examine(v Volume) (Finding, error) {
	op.lockWait = time.Second
	d, err := op.openFirst(v)
	if err != nil {
		return Finding{}, err
	}
	defer d.Close()
	found := Finding{Device: d.Path, Size: d.Size}
	if found.Blank, err = op.judge(v, d); err == nil && !found.Blank {
		found.FSType, found.FSUUID = d.facts.super.Type, d.facts.super.UUID
	}
	return found, err
}
