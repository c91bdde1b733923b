package driver

import (
	"context"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// monitor verifies every volume on a timer. It only reports:
// kubelet's next publish repairs.
func (d *Driver) monitor(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		volumes, err := d.members.InspectAll(ctx)
		if err != nil {
			klog.ErrorS(err, "Cannot check every volume")
		}
		d.disks.Complete(volumes)
		d.metrics.SetVolumes(volumes)
	}, d.config.CheckInterval)
}
