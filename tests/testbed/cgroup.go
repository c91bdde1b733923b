package testbed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchies maps each cgroup v1 hierarchy to this process's place in it. It is empty under v2.
func hierarchies() map[string]string {
	own, _ := os.ReadFile("/proc/self/cgroup")
	places := map[string]string{}
	for line := range strings.Lines(string(own)) {
		if parts := strings.SplitN(strings.TrimSpace(line), ":", 3); parts[1] != "" {
			places[parts[1]] = parts[2]
		}
	}
	return places
}

func hierarchyDir(controllers string) string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="))
}

// MakeCgroups makes a child of our own cgroup in each hierarchy. Under v2 a
// cgroup that has processes cannot hand down controllers, so it goes at the top.
func MakeCgroups(name string) (dirs []string, err error) {
	for controllers, own := range hierarchies() {
		dirs = append(dirs, filepath.Join(hierarchyDir(controllers), own, name))
	}
	if len(dirs) == 0 {
		dirs = []string{filepath.Join(cgroupRoot, name)}
	}
	for _, dir := range dirs {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, _ := os.ReadFile(filepath.Join(dir, "..", file)); len(value) > 0 {
				err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), value, 0))
			}
		}
	}
	return dirs, err
}

// InCgroups wraps a command line. A cgroup namespace is rooted where its maker is, so it joins first.
func InCgroups(dirs, argv []string) []string {
	const script = `until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; exec unshare --cgroup --ipc "$@"`
	return slices.Concat([]string{"sh", "-c", script, "sh"}, dirs, []string{"--"}, argv)
}

// RemoveCgroups removes what MakeCgroups made, with all below it.
func RemoveCgroups(dirs []string) (err error) {
	for range 100 {
		var all []string
		for _, dir := range dirs {
			_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
				if err == nil && d.IsDir() {
					all = append(all, path)
				}
				return nil
			})
		}
		err = nil
		for _, dir := range slices.Backward(all) {
			err = errors.Join(err, os.Remove(dir))
		}
		if err == nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

// MountCgroups mounts the hierarchies of this cgroup namespace below root, and reports whether they are v2's.
func MountCgroups(root string) (unified bool, err error) {
	top := filepath.Join(root, cgroupRoot)
	if len(hierarchies()) == 0 {
		return true, unix.Mount("cgroup2", top, "cgroup2", 0, "")
	}
	err = unix.Mount("tmpfs", top, "tmpfs", 0, "")
	for controllers := range hierarchies() {
		dir, options := filepath.Join(root, hierarchyDir(controllers)), controllers
		if strings.HasPrefix(controllers, "name=") {
			options = "none," + controllers
		}
		err = errors.Join(err, os.Mkdir(dir, 0o755), unix.Mount("cgroup", dir, "cgroup", 0, options))
	}
	return false, err
}

// enterCgroups mounts the sandbox's own cgroups. Under v2 it moves aside, so that they can hand down controllers.
func enterCgroups() error {
	if err := unix.Mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	unified, err := MountCgroups("/")
	if !unified {
		return err
	}
	err = errors.Join(err, os.Mkdir(cgroupRoot+"/init", 0o755), os.WriteFile(cgroupRoot+"/init/cgroup.procs", []byte("1"), 0))
	controllers, _ := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	for _, c := range strings.Fields(string(controllers)) {
		err = errors.Join(err, os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+"+c), 0))
	}
	return err
}
