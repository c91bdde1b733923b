package blockdev

import (
	"path/filepath"
	"slices"
	"strings"
)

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
