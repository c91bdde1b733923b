package mounter

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/room"
)

const (
	slowProbe = 10 * time.Millisecond // etcd's guidance for WAL fsync p99
	// The p99 is taken over the last probeWindow probes, once there are minProbes.
	probeWindow, minProbes = 200, 10
)

// turnWithin is how long an inspection may run before others stop waiting for it, and take the disk to hang.
const turnWithin = 2 * time.Second

// p99 adds a sample to a volume's. It never answers with the single slowest one, which alone
// says little about a disk.
func (g *Gate) p99(id string, took time.Duration) (time.Duration, bool) {
	stored, _ := g.probes.Load(id)
	probes, _ := stored.([]time.Duration)
	probes = append(probes[max(len(probes)-probeWindow+1, 0):], took)
	g.probes.Store(id, probes)
	n := len(probes)
	if n < minProbes {
		return 0, false
	}
	return slices.Sorted(slices.Values(probes))[min((n*99+99)/100, n-1)-1], true
}

// observeHealth adds what never shuts the gate to the report, and keeps in the
// record what another process could not see for itself.
func (op *operation) observeHealth(r *Report, source *kmount.Dir, p probeResult) (err error) {
	if r.Members, err = etcddir.Find(source.Pinned()); err != nil {
		return fmt.Errorf("look for etcd's member: %w", err)
	}
	r.Member = r.Members.Likeliest()
	p99, measured := op.p99(r.ID, p.took)
	if unlock, err := op.records.LockFile(r.ID); err == nil {
		if now := op.load(op.ctx, r.ID); !now.lost() && now.rec.FSUUID == op.rec.FSUUID {
			now.sawStamp(p)
			if measured && p99 > slowProbe && !r.Warns(SlowDisk) {
				now.warn(slowDisk(p99))
			} else if measured && p99 <= slowProbe {
				now.dropWarning(SlowDisk)
			}
			now.note()
			r.Warnings = now.recordedReport().Warnings
		}
		unlock()
	}
	if usage, err := usageOf(source); err == nil {
		if r.Usage = &usage; usage.FreeBytes < room.Low {
			r.Warnings = append(r.Warnings, lowSpace(usage))
		}
	}
	if len(r.Targets) > 0 {
		dir := filepath.Dir(r.Targets[0])
		if shared, err := kmount.Shared(dir); err == nil && !shared {
			r.Warnings = append(r.Warnings, notShared(dir))
		}
	}
	return nil
}
