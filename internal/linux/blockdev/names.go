package blockdev

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// The names of this machine's disks.

// StableName returns a name that outlives a reboot, if path is a bare one such as /dev/sdb and the disk has another.
func StableName(path string) string {
	if filepath.Dir(path) != "/dev" {
		return path
	}
	return cmp.Or(stableNames()[NumberAt(path)], path)
}

// NameOf returns a device's stable name, or else the kernel's.
func NameOf(number uint64) string {
	name, _ := kernelName(number) // it may be gone
	return cmp.Or(stableNames()[number], "/dev/"+cmp.Or(name, "block/"+FormatNumber(number)))
}

// stableNames returns the first link to each device, by the device's number.
func stableNames() map[uint64]string {
	names := map[uint64]string{}
	links, _ := filepath.Glob("/dev/disk/by-id/*")
	for _, link := range links {
		// LVM's name is in what the disk holds, and goes with it.
		if number := NumberAt(link); number != 0 && !strings.HasPrefix(filepath.Base(link), "lvm-pv-uuid-") {
			names[number] = cmp.Or(names[number], link)
		}
	}
	return names
}

// All returns the stable name of every disk and partition that has a medium, and does not lie in memory.
func All() (paths []string) {
	const dir = "/sys/class/block/"
	entries, _ := os.ReadDir(dir)
	stable := stableNames()
	for _, e := range entries {
		if name := e.Name(); attribute(dir+name+"/size") != "0" && !strings.HasPrefix(strings.TrimPrefix(name, "z"), "ram") {
			paths = append(paths, cmp.Or(stable[NumberAt("/dev/"+name)], "/dev/"+name))
		}
	}
	return paths
}
