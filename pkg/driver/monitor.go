package driver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/retry"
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
	retry.Wake(c.wake)
}

func (c *changes) take() (ids map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids, c.ids = c.ids, map[string]bool{}
	return ids
}

// guard has each start of an etcd wait for its verdict, and monitors the volumes until ctx ends. After stop, none starts.
func (d *Driver) guard(ctx context.Context) (stop func()) {
	changed := &changes{ids: map[string]bool{}, wake: make(chan struct{}, 1)}
	starts := d.members.Listen(ctx, gate.Hooks{Changed: changed.add, MayStart: func(id string, _ int) bool { return d.members.MayStart(ctx, id) }})
	go d.monitor(ctx, changed)
	return func() {
		if err := d.members.ShutAll(context.WithoutCancel(ctx)); err != nil {
			klog.ErrorS(err, "Cannot keep etcd from starting while the driver is stopped")
		}
		starts.Close()
	}
}

// monitor verifies every volume on a timer, and one at once when its member changes or its
// pod asks. It enforces a hold, and repairs nothing: kubelet's next publish does.
func (d *Driver) monitor(ctx context.Context, changed *changes) {
	last, all, timer := map[string]mounter.Report{}, true, time.NewTicker(d.config.CheckInterval)
	defer timer.Stop()
	announce, log := d.startAnnouncing(ctx), audit.In(d.config.StateDir)
	for ctx.Err() == nil {
		ids, now := changed.take(), map[string]mounter.Report{}
		reports, err := d.members.CheckAll(ctx, func(ctx context.Context, id string) (report mounter.Report, err error) {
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
		d.disks.Complete(reports)
		d.metrics.SetVolumes(reports)
		announce(reports)
		noteHolds(log, reports)
		select {
		case <-ctx.Done():
		case <-changed.wake:
			all = false
		case <-timer.C:
			all = true
		}
	}
}

func noteHolds(log *audit.Log, reports []mounter.Report) {
	for _, r := range reports {
		if r.State == mounter.StateShut && r.Refusal != nil {
			log.NoteGate(r.ID, string(r.Refusal.Reason), r.Refusal.Found)
		} else if r.State == mounter.StateOpen {
			log.NoteGate(r.ID, "", "")
		}
	}
}

// startAnnouncing returns a function that hands the newest reports over, and does not wait for the API server.
func (d *Driver) startAnnouncing(ctx context.Context) func([]mounter.Report) {
	if d.members.API == nil {
		return func([]mounter.Report) {}
	}
	var newest atomic.Pointer[[]mounter.Report]
	wake, announcer := make(chan struct{}, 1), volumes.Announcer{Node: d.members}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-wake:
			}
			if err := announcer.Announce(ctx, *newest.Load()); err != nil {
				klog.ErrorS(err, "Cannot tell the API server which claims hold members")
				retry.Sleep(ctx, 5*time.Second)
				retry.Wake(wake)
			}
		}
	}()
	return func(reports []mounter.Report) {
		newest.Store(&reports)
		retry.Wake(wake)
	}
}
