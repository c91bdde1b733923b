package driver

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

// monitor verifies every volume on a timer, and at once when a member that is to be
// held changes. It enforces a hold, and repairs nothing: kubelet's next publish does.
func (d *Driver) monitor(ctx context.Context) {
	changed := make(chan struct{}, 1)
	err := d.members.Guard(ctx, func(string) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		klog.ErrorS(err, "A lost member will be noticed only at the next check")
	}
	for ctx.Err() == nil {
		volumes, err := d.members.InspectAll(ctx, d.members.Enforce)
		if err != nil {
			klog.ErrorS(err, "Cannot check every volume")
		}
		d.disks.Complete(volumes)
		d.metrics.SetVolumes(volumes)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(d.config.CheckInterval):
		}
	}
}
