package system

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
)

// The system's own mount of etcd's disk, which a setup retires.

const fstab = "/etc/fstab"

func mountUnit(mountpoint string) string { return unit.UnitNamePathEscape(mountpoint) + ".mount" }

// AwaitedMount names a directory, at or above dir, that the system is set to mount and has not. It is "" if there is none.
func AwaitedMount(dir string) string {
	table, _ := etcd.ReadFile(fstab) // there may be none
	mountpoints := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		mountpoints[mountpointOf(line)] = true
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if at, _ := kmount.Look(dir); at.Mounted {
			break
		} else if mountpoints[dir] || paths.IsThere(filepath.Join(etcd.ThisHost[0], mountUnit(dir))) {
			return dir
		}
	}
	return ""
}

// NeedsMount names the mount unit of a directory, if a service would not start without that.
func NeedsMount(service, mountpoint string) string {
	if name := mountUnit(mountpoint); service != "" && slices.Contains(etcd.ThisHost.Required(service), name) {
		return name
	}
	return ""
}

// RetireMount keeps the system from mounting anything on a directory again.
func RetireMount(ctx context.Context, mountpoint string) error {
	table, err := etcd.ReadFile(fstab)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if retired := retireIn(string(table), mountpoint); retired != string(table) {
		if err := Rewrite(fstab, []byte(retired)); err != nil {
			return err
		}
	}
	for _, kind := range []string{".automount", ".mount"} {
		name := unit.UnitNamePathEscape(mountpoint) + kind
		for _, dir := range etcd.ThisHost {
			// Disabling is not enough: any unit that needs the directory would pull it in.
			if path := filepath.Join(dir, name); paths.IsThere(path) {
				_ = Systemctl(ctx, "disable", name) // a link that leads nowhere does nothing
				if err := durable.Rename(path, path+".before-mountgate"); err != nil {
					return err
				}
			}
		}
	}
	if SystemdRuns() {
		return Systemctl(ctx, "daemon-reload")
	}
	return nil
}

// retireIn comments out the lines of an fstab that mount something on a directory.
func retireIn(table, mountpoint string) string {
	var retired strings.Builder
	for line := range strings.Lines(table) {
		if mountpointOf(line) == mountpoint {
			retired.WriteString("# mountgate mounts this now: ")
		}
		retired.WriteString(line)
	}
	return retired.String()
}

// mountpointOf returns the directory that a line of an fstab mounts something on, or "".
func mountpointOf(line string) string {
	fields := strings.Fields(strings.TrimPrefix(line, "\uFEFF"))
	if len(fields) < 2 || strings.HasPrefix(fields[0], "#") || !filepath.IsAbs(fields[1]) {
		return ""
	}
	return kmount.Resolve(strings.ReplaceAll(fields[1], `\040`, " "))
}
