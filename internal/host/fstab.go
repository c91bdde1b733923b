package host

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
)

// The system's own mount of etcd's disk, which a setup retires.

const fstab = "/etc/fstab"

func mountUnit(mountpoint string) string { return unit.UnitNamePathEscape(mountpoint) + ".mount" }

func (in *installer) AwaitedMount(dir string) string {
	table, _ := etcd.ReadFile(fstab) // there may be none
	mountpoints := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		mountpoints[mountpointOf(line)] = true
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if at, _ := kmount.Look(dir); at.Mounted {
			break
		} else if mountpoints[dir] || isThere(filepath.Join(etcd.ThisHost[0], mountUnit(dir))) {
			return dir
		}
	}
	return ""
}

func (in *installer) NeedsMount(mountpoint string) string {
	if name := mountUnit(mountpoint); in.Unit != "" && slices.Contains(etcd.ThisHost.Required(in.Unit), name) {
		return name
	}
	return ""
}

func (in *installer) RetireMount(ctx context.Context, mountpoint string) error {
	table, err := etcd.ReadFile(fstab)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if retired := retireIn(string(table), mountpoint); retired != string(table) {
		if err := rewrite(fstab, []byte(retired)); err != nil {
			return err
		}
	}
	for _, kind := range []string{".automount", ".mount"} {
		name := unit.UnitNamePathEscape(mountpoint) + kind
		for _, dir := range etcd.ThisHost {
			// Disabling is not enough: any unit that needs the directory would pull it in.
			if path := filepath.Join(dir, name); isThere(path) {
				_ = systemctl(ctx, "disable", name) // a link that leads nowhere does nothing
				if err := durable.Rename(path, path+".before-mountgate"); err != nil {
					return err
				}
			}
		}
	}
	if systemdRuns() {
		return systemctl(ctx, "daemon-reload")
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
