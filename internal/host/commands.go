package host

import (
	"context"

	"github.com/google/uuid"
)

// SetPaused stops or resumes all repair and withdrawal for a volume.
func (h *Host) SetPaused(ctx context.Context, v Volume, paused bool) error {
	defer h.wake()
	return h.withVolume(ctx, v, func(rec *volumeRecord) error {
		rec.Paused = paused
		return h.records.Save(rec)
	})
}

// Forget drops what the node knows of the volume's disk. The manifest's copy stays, to seed the next.
func (h *Host) Forget(ctx context.Context, v Volume, confirm func(uuid.UUID) error) error {
	defer h.wake()
	return h.withVolume(ctx, v, func(*volumeRecord) error { return h.gate.Forget(ctx, v.Name, confirm) })
}

// Dialog is how a long command talks to its operator.
type Dialog struct {
	// Confirm is told the plan. Its error changes nothing.
	Confirm  func(plan string) error
	Progress func(step string, done, total int64)
}

// move runs a command that moves a volume's data, and then makes a pass, so
// that it needs no daemon.
func (h *Host) move(ctx context.Context, v Volume, work func(*volumeRecord) error) error {
	defer h.wake()
	h.lookAtAll(ctx)
	if err := h.withVolume(ctx, v, work); err != nil {
		return err
	}
	_, err := h.pass(ctx, v)
	return err
}
