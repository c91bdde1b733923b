package kmount

import (
	"os"
	"path/filepath"
	"strconv"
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

// MountsBelow lists the mounts that lie strictly below dir.
func MountsBelow(dir string) (paths []string, _ error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		if m.Mountpoint != dir {
			paths = append(paths, m.Mountpoint)
		}
	}
	return paths, err
}

// Place is where a path lies.
type Place struct {
	Mountpoint     string
	Device         uint64
	Inside         string // the path from the root of its filesystem
	FSType, Source string
}

// Table is the mounts that one process sees.
type Table []*mountinfo.Info

// TableOf reads the mount table of a process, or of this one if pid is 0.
// procfs does not serve: it leaves the escapes in a path, such as \040 for a space.
func TableOf(pid int) (Table, error) {
	process := "self"
	if pid != 0 {
		process = strconv.Itoa(pid)
	}
	f, err := os.Open("/proc/" + process + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return mountinfo.GetMountsFromReader(f, nil)
}

// PlaceOf finds the deepest mount that holds a path with no link in it. The path need not exist.
func (t Table) PlaceOf(path string) (p Place) {
	for _, m := range t {
		if rest, ok := Below(m.Mountpoint, path); ok && len(m.Mountpoint) >= len(p.Mountpoint) {
			p = Place{Mountpoint: m.Mountpoint, Device: number(m), Inside: filepath.Join(m.Root, rest), FSType: m.FSType, Source: m.Source}
		}
	}
	return p
}

// PlaceOf is that of this process's table, for a path that may have links. It is zero if the table cannot be read.
func PlaceOf(path string) Place {
	table, _ := TableOf(0)
	return table.PlaceOf(Resolve(path))
}

// PathOf returns the most direct path to a place, or "" if no mount shows it.
func (t Table) PathOf(p Place) (path string) {
	deepest := ""
	for _, m := range t {
		if rest, ok := Below(m.Root, p.Inside); ok && number(m) == p.Device && len(m.Root) > len(deepest) {
			deepest, path = m.Root, filepath.Join(m.Mountpoint, rest)
		}
	}
	return path
}

// Below returns path relative to dir if it lies at or below it, and otherwise "".
func Below(dir, path string) (rest string, ok bool) {
	rest, err := filepath.Rel(dir, path)
	if err != nil || !filepath.IsLocal(rest) {
		return "", false
	}
	return rest, true
}
