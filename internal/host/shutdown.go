package host

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
)

// systemd takes the gate's mounts for local ones, and stops no container, so it would
// take the network away first. To a disk behind the network that is a power cut.

// shutdownGrace is how long etcd has to exit after each signal. The unit's timeout is longer than both.
const shutdownGrace = 20 * time.Second

// releaseWithin bounds the wait for the last mount in another namespace to go.
const releaseWithin = 5 * time.Second

// SystemIsStopping reports whether systemd is shutting the machine down.
func SystemIsStopping(ctx context.Context) bool {
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // it exits 0 only for "running"
	return strings.TrimSpace(string(state)) == "stopping"
}

// Shutdown stops every etcd on the mounted volumes, and unmounts their disks. It changes no record.
func Shutdown(ctx context.Context, volumes []Volume, stateDir string) error {
	var mounted []kmount.Point
	for _, v := range volumes {
		if staging, isMounted := stagingMount(v, stateDir); isMounted {
			mounted = append(mounted, staging)
		}
	}
	// One etcd may use two volumes, so all of them are quiet before any is unmounted.
	errs := stopLockHolders(ctx, mounted)
	for _, staging := range mounted {
		errs = errors.Join(errs, unmountDisk(ctx, staging))
	}
	return errs
}

// lockHolders finds etcd by the locks on its files, in a container or not. A pid that cannot be seen is 0.
func lockHolders(mounted []kmount.Point) (pids []int) {
	for _, staging := range mounted {
		holders, _ := etcddir.HoldersOn(staging.Device) // the unmount reports what is left
		pids = append(pids, holders...)
	}
	return slices.Compact(slices.Sorted(slices.Values(pids)))
}

func stopLockHolders(ctx context.Context, mounted []kmount.Point) error {
	klog.InfoS("Stopping etcd, because the machine is shutting down", "pids", lockHolders(mounted))
	return etcd.Terminate(ctx, func() []int { return lockHolders(mounted) }, shutdownGrace, func() error {
		if left := lockHolders(mounted); len(left) > 0 {
			return fmt.Errorf("the processes %v have not exited, so the disk may hang; see dmesg", left)
		}
		return nil
	})
}

func unmountDisk(ctx context.Context, staging kmount.Point) error {
	// A container that is still there may keep the filesystem alive. Read-only, it is clean, and needs the disk no more.
	if err := unix.Mount("", staging.Path, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
		klog.ErrorS(err, "Cannot make the filesystem read-only", "path", staging.Path)
	}
	paths, errs := kmount.MountsOf(staging.Device)
	for _, path := range slices.Backward(paths) {
		// One may have gone with another, of which it was a propagated copy.
		if err := kmount.Unmount(ctx, path); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			errs = errors.Join(errs, err)
		}
	}
	// etcd drops its locks before it exits, and its container's mount goes only then.
	released := func() bool { return !blockdev.HasLiveFilesystem(staging.Device) }
	if !retry.Until(ctx, 20*time.Millisecond, releaseWithin, released) {
		klog.InfoS("Another container still has the filesystem mounted", "path", staging.Path)
	}
	return errs
}
