package host

import (
	"context"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/record"
)

// keepHistory is the daemon's job beside a volume's schedule of backups.
func (h *Host) keepHistory(ctx context.Context, v Volume) {
	recorder := capture.New(capture.Site{
		Backups: h.member(v).Backups, Remote: v.Remote(), AwaitedMount: system.AwaitedMount,
		Settings: func(ctx context.Context) (etcd.Settings, error) { return h.member(v).Settings(ctx) },
		Rebuild:  func(s etcd.Settings) ([]rebuild.File, error) { return system.RebuildFiles(v.Manifest, s) },
	})
	go recorder.Run(ctx)
	recorder.Publish(ctx, func(s summary.Status) { h.metrics.SetHistory(v.Name, s) })
}

// Backups are a volume's.
func (h *Host) Backups(ctx context.Context, v Volume) *backup.Set {
	h.setStanding(v, h.member(v).Standing(ctx)) // so that a config file on the volume may be read
	return h.member(v).Backups
}

// Settings say how a volume's etcd is reached.
func (h *Host) Settings(ctx context.Context, v Volume) (etcd.Settings, error) {
	return h.member(v).Settings(ctx)
}

// Record is what is known of a volume's member.
func (h *Host) Record(ctx context.Context, v Volume) (record.Record, error) {
	return h.member(v).Record().Load(ctx)
}
