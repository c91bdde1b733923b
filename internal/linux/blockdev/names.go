package blockdev

import (
	"os"
	"path/filepath"
	"strings"
)

// The names of this machine's disks.

// StableName returns a name that outlives a reboot, if path is a bare one such as /dev/sdb and the disk has another.
func StableName(path string) string {
	links, _ := filepath.Glob("/dev/disk/by-id/*")
	for _, link := range links {
		// That one is in what the disk holds, and goes with it.
		if filepath.Dir(path) == "/dev" && NumberAt(link) == NumberAt(path) && !strings.HasPrefix(filepath.Base(link), "lvm-pv-uuid-") {
			return link
		}
	}
	return path
}

// All returns the stable name of every disk and partition that has a medium, and does not lie in memory.
func All() (paths []string) {
	const dir = "/sys/class/block/"
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if name := e.Name(); attribute(dir+name+"/size") != "0" && !strings.HasPrefix(strings.TrimPrefix(name, "z"), "ram") {
			paths = append(paths, StableName("/dev/"+name))
		}
	}
	return paths
}
