package mounter

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

const (
	slowProbe = 10 * time.Millisecond // etcd's guidance for WAL fsync p99
	// The p99 is taken over the last probeWindow probes, once there are minProbes.
	probeWindow, minProbes = 200, 10
)

// watch is what repeated inspections of one volume share.
type watch struct {
	turn   chan struct{}             // full while one runs
	since  atomic.Pointer[time.Time] // when that began
	probes []time.Duration
}

// turnWithin is how long an inspection may run before others stop waiting for it, and take the disk to hang.
const turnWithin = 2 * time.Second

// startWatch returns nil if the volume's last inspection does not end, so
// that a hanging disk holds one thread and no more.
func (g *Gate) startWatch(ctx context.Context, id string) *watch {
	g.mu.Lock()
	w := g.watches[id]
	if w == nil {
		w = &watch{turn: make(chan struct{}, 1)}
		g.watches[id] = w
	}
	g.mu.Unlock()
	patience := turnWithin
	if since := w.since.Load(); since != nil {
		patience -= time.Since(*since)
	}
	select {
	case w.turn <- struct{}{}:
		w.since.Store(new(time.Now()))
		return w
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return nil
}

func (w *watch) end() {
	w.since.Store(nil)
	<-w.turn
}

func (g *Gate) dropWatch(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.watches, id)
}

// p99 adds a sample. It never answers with the single slowest one, which alone
// says little about a disk.
func (w *watch) p99(took time.Duration) (time.Duration, bool) {
	w.probes = append(w.probes[max(len(w.probes)-probeWindow+1, 0):], took)
	n := len(w.probes)
	if n < minProbes {
		return 0, false
	}
	return slices.Sorted(slices.Values(w.probes))[min((n*99+99)/100, n-1)-1], true
}

// observeHealth adds what never shuts the gate to the report, and keeps in the
// record what another process could not see for itself.
func (op *operation) observeHealth(r *Report, w *watch, source *kmount.Dir, p probeResult) (err error) {
	if r.Members, err = etcddir.Find(source.Pinned()); err != nil {
		return fmt.Errorf("look for etcd's member: %w", err)
	}
	r.Member = r.Members.Likeliest()
	p99, measured := w.p99(p.took)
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
		if r.Usage = &usage; usage.FreeBytes < lowSpaceBytes {
			r.Warnings = append(r.Warnings, lowSpace(usage.FreeBytes))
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
