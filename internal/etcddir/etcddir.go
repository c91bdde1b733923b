// Package etcddir looks at etcd's data directories. It writes nothing, takes no
// lock and never opens the database.
package etcddir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// segments lists the WAL files of a data directory, or of a directory that is
// given over to the WAL, the oldest first.
func segments(dir string) []string {
	var paths []string
	for _, wal := range []string{filepath.Join(dir, "member", "wal"), filepath.Join(dir, "wal"), dir} {
		entries, _ := os.ReadDir(wal)
		for _, e := range entries {
			if e.Type().IsRegular() && strings.HasSuffix(e.Name(), ".wal") {
				paths = append(paths, filepath.Join(wal, e.Name()))
			}
		}
	}
	return paths
}

// HasMember reports whether dir holds a member's WAL or database.
func HasMember(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "member", "snap", "db"))
	return err == nil || len(segments(dir)) > 0
}

// Running reports whether an etcd holds the WAL in dir, from any namespace.
func Running(dir string) bool {
	for _, path := range segments(dir) {
		f, err := os.Open(path)
		if err != nil {
			continue
		}
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		err = unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock)
		_ = f.Close()
		if err == nil && lock.Type != unix.F_UNLCK {
			return true
		}
	}
	return false
}

// LockedOn reports whether any process holds a lock like the WAL's on the
// device's filesystem. It needs no mount of it.
func LockedOn(device uint64) bool {
	locks, _ := os.ReadFile("/proc/locks")
	file := fmt.Sprintf(" %02x:%02x:", unix.Major(device), unix.Minor(device))
	for line := range strings.Lines(string(locks)) {
		if strings.Contains(line, "OFDLCK") && strings.Contains(line, file) {
			return true
		}
	}
	return false
}

// Find lists the directories under root that hold a member, relative to root,
// the shallowest first. It looks at no more than 2,000 directories, 5 deep.
func Find(root string) []string {
	const maxDirs, maxDepth = 2000, 5
	var found []string
	queue := []string{"."}
	for i := 0; i < len(queue) && i < maxDirs; i++ {
		dir := queue[i]
		if HasMember(filepath.Join(root, dir)) {
			found = append(found, dir)
			continue
		}
		if strings.Count(dir, "/") >= maxDepth-1 {
			continue
		}
		entries, _ := os.ReadDir(filepath.Join(root, dir))
		for _, e := range entries {
			if e.IsDir() && e.Name() != "lost+found" {
				queue = append(queue, filepath.Join(dir, e.Name()))
			}
		}
	}
	return found
}
