package blockdev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The devices that overlap a device, or are built on it.

// Partitions returns the nodes of the partitions that the kernel lists. It goes
// on listing them after their table has been wiped.
func (d *Device) Partitions() (nodes []string, _ error) {
	dir := sysfsDir(d.Number)
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if e.IsDir() && unix.Access(filepath.Join(dir, e.Name(), "partition"), unix.F_OK) == nil {
			nodes = append(nodes, "/dev/"+e.Name())
		}
	}
	return nodes, err
}

// WholeDisk returns the node of the disk that d is a partition of, or "".
func (d *Device) WholeDisk() (string, error) {
	dir := sysfsDir(d.Number)
	if _, err := os.Stat(dir + "/partition"); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	resolved, err := filepath.EvalSymlinks(dir)
	return "/dev/" + filepath.Base(filepath.Dir(resolved)), err
}

// Holders names, for people, the devices that are built on d.
func (d *Device) Holders() (names []string) {
	kinds := map[string]string{"mpath": " (multipath)", "CRYPT": " (dm-crypt)", "LVM": " (LVM)"}
	holders, _ := filepath.Glob(sysfsDir(d.Number) + "/holders/*")
	for _, dir := range holders {
		name := "/dev/" + filepath.Base(dir)
		if mapped := attribute(dir + "/dm/name"); mapped != "" {
			kind, _, _ := strings.Cut(attribute(dir+"/dm/uuid"), "-")
			name = "/dev/mapper/" + mapped + kinds[kind]
		}
		names = append(names, name)
	}
	return names
}

// NumberAt returns the number of the block device that path leads to, or 0 if
// it leads to none. It opens no device, so it cannot hang.
func NumberAt(path string) uint64 {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0
	}
	return st.Rdev
}

// WholeNumber returns the number of the disk that a device is a partition of, or else its own.
func WholeNumber(number uint64) uint64 {
	if dir := sysfsDir(number); attribute(dir+"/partition") != "" {
		return cmp.Or(numberIn(dir+"/../dev"), number)
	}
	return number
}

// numberIn reads a file of sysfs that holds major:minor. It returns 0 if there is none.
func numberIn(path string) uint64 {
	var major, minor uint32
	_, _ = fmt.Sscanf(attribute(path), "%d:%d", &major, &minor)
	return unix.Mkdev(major, minor)
}

// What a device is built on: partitions, device-mapper and md.

// disksUnder calls visit for each whole disk that holds a part of a device, and tells whether dm-crypt lies on the way.
func disksUnder(number uint64, encrypted bool, depth int, visit func(disk uint64, encrypted bool)) {
	const maxDepth = 16
	number = WholeNumber(number)
	dir := sysfsDir(number)
	// cryptsetup also names its mappings that only check integrity.
	kind, isCrypt := strings.CutPrefix(attribute(dir+"/dm/uuid"), "CRYPT-")
	kind, _, _ = strings.Cut(kind, "-")
	encrypted = encrypted || isCrypt && !slices.Contains([]string{"INTEGRITY", "VERITY", "SUBDEV"}, kind)
	slaves, _ := filepath.Glob(dir + "/slaves/*/dev")
	if len(slaves) == 0 || depth == maxDepth {
		visit(number, encrypted)
		return
	}
	for _, slave := range slaves {
		if lower := numberIn(slave); lower != 0 {
			disksUnder(lower, encrypted, depth+1, visit)
		}
	}
}

// Encryption reports whether dm-crypt lies under some part of a device, and whether it lies under all of it.
func Encryption(number uint64) (some, all bool) {
	all = true
	disksUnder(number, false, 0, func(_ uint64, encrypted bool) { some, all = some || encrypted, all && encrypted })
	return some, some && all
}

// ShareADisk reports whether one disk holds a part of both devices.
func ShareADisk(a, b uint64) (shared bool) {
	disks := map[uint64]bool{}
	disksUnder(a, false, 0, func(disk uint64, _ bool) { disks[disk] = true })
	disksUnder(b, false, 0, func(disk uint64, _ bool) { shared = shared || disk != 0 && disks[disk] })
	return shared
}
