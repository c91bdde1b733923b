package driver

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// changes are the volumes that must be looked at before the timer's next round.
type changes struct {
	mu   sync.Mutex
	ids  map[string]bool
	wake chan struct{}
}

func (c *changes) add(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids[id] = true
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *changes) take() (ids map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids, c.ids = c.ids, map[string]bool{}
	return ids
}

// monitor verifies every volume on a timer, and one at once when its member changes or its
// pod asks. It enforces a hold, and repairs nothing: kubelet's next publish does.
func (d *Driver) monitor(ctx context.Context) {
	changed := &changes{ids: map[string]bool{}, wake: make(chan struct{}, 1)}
	if err := d.members.Guard(ctx, changed.add); err != nil {
		klog.ErrorS(err, "A lost member will be noticed only at the next check")
	}
	last, all, timer := map[string]mounter.Report{}, true, time.NewTicker(d.config.CheckInterval)
	defer timer.Stop()
	for ctx.Err() == nil {
		ids, now := changed.take(), map[string]mounter.Report{}
		volumes, err := d.members.InspectAll(ctx, func(ctx context.Context, id string) (report mounter.Report, err error) {
			report, known := last[id]
			if all || ids[id] || !known {
				report, err = d.members.Enforce(ctx, id)
			}
			now[id] = report
			return report, err
		})
		if last = now; err != nil {
			klog.ErrorS(err, "Cannot check every volume")
		}
		d.disks.Complete(volumes)
		d.metrics.SetVolumes(volumes)
		select {
		case <-ctx.Done():
		case <-changed.wake:
			all = false
		case <-timer.C:
			all = true
		}
	}
}
