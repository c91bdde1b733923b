package kmount

import (
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Reading the mount table takes time in proportion to its size, so nothing in
// this file is used while staging or publishing a healthy volume.

// Layers lists the mounts at path, the lowest first.
func Layers(path string) ([]Point, error) {
	// Only the parent is resolved: the mount itself may answer no call.
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	resolved := filepath.Join(parent, filepath.Base(path))
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != resolved, false })
	points := make([]Point, len(mounts))
	for i, m := range mounts {
		points[i] = Point{Path: path, Exists: true, Mounted: true, FSType: m.FSType, Device: number(m)}
	}
	return points, err
}

// MountsOf lists where a device is mounted in this mount namespace.
func MountsOf(device uint64) ([]string, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return number(m) != device, false })
	paths := make([]string, len(mounts))
	for i, m := range mounts {
		paths[i] = m.Mountpoint
	}
	return paths, err
}

// Shared reports whether mounts made in dir propagate to other namespaces.
func Shared(dir string) (bool, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &st); err != nil {
		return false, err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == st.Mnt_id
		return !found, found
	})
	return len(mounts) == 1 && strings.Contains(mounts[0].Optional, "shared:"), err
}

func number(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }
