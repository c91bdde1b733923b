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

// Released lists the volumes of the config that are no longer gated.
func (h *Host) Released() (names []string) {
	for _, v := range h.volumes {
		if rec, _ := h.records.Load(v.Name); rec.Released {
			names = append(names, v.Name)
		}
	}
	return names
}
