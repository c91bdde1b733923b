package etcddir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A running etcd holds an flock on its database, wherever its WAL is, and a
// lock on its WAL, wherever its database is. Both show from any namespace.

// databaseHeld has no way to ask but to try. An etcd that starts at this very
// moment waits for the lock.
func databaseHeld(path string) (held bool, holder int, _ error) {
	f, err := os.Open(path)
	if gone(err) {
		return false, 0, nil
	} else if err != nil {
		return false, 0, err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); err == nil {
		return false, 0, unix.Flock(int(f.Fd()), unix.LOCK_UN)
	} else if !errors.Is(err, unix.EWOULDBLOCK) {
		return false, 0, &os.PathError{Op: "flock", Path: path, Err: err}
	}
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) == nil {
		if pids, _ := locksOn(deviceField(st.Dev) + fmt.Sprint(st.Ino, " ")); len(pids) > 0 {
			holder = pids[0]
		}
	}
	return true, holder, nil
}

func walHeld(f *os.File) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}

// LockedOn reports whether any process holds a lock like etcd's on the device's
// filesystem. It needs no mount of it.
func LockedOn(device uint64) (bool, error) {
	pids, err := HoldersOn(device)
	return len(pids) > 0, err
}

// HoldersOn lists the process of each such lock, maybe twice, or 0 where that cannot be seen.
func HoldersOn(device uint64) ([]int, error) { return locksOn(deviceField(device)) }

func deviceField(device uint64) string {
	return fmt.Sprintf(" %02x:%02x:", unix.Major(device), unix.Minor(device))
}

// locksOn finds exclusive locks in lines such as "7: FLOCK ADVISORY WRITE 812 07:03:15 0 EOF". procfs has no reader for them.
func locksOn(file string) (pids []int, _ error) {
	locks, err := readLocks()
	for line := range strings.Lines(locks) {
		fields := strings.Fields(line)
		if strings.Contains(line, file) && (fields[1] == "FLOCK" || fields[1] == "OFDLCK") && fields[3] == "WRITE" {
			pid, _ := strconv.Atoi(fields[4])
			pids = append(pids, max(pid, 0))
		}
	}
	return pids, err
}

// readLocks has each lock that lasts, once or twice. The kernel gives a page at most for each read, and the next read skips
// a line if an earlier lock has ended meanwhile. So a long list is read twice, and cut in other places the second time.
func readLocks() (string, error) {
	page := os.Getpagesize()
	locks, err := readInPages("/proc/locks", page)
	if err != nil || len(locks) < page/2 {
		return locks, err
	}
	again, err := readInPages("/proc/locks", page/2)
	return locks + again, err
}

// readInPages asks for so many bytes first, and then for more than a page at a time.
func readInPages(path string, first int) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var text strings.Builder
	buffer := make([]byte, 2*os.Getpagesize())
	for size := first; err == nil; size = len(buffer) {
		var n int
		n, err = f.Read(buffer[:size])
		text.Write(buffer[:n])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return text.String(), err
}

// HeldBy says, for people, what runs a member that lies below top.
func (m *Member) HeldBy(top string) string {
	text := "etcd holds its WAL or database in " + filepath.Join(top, m.Path)
	if holder, err := procfs.NewProc(m.Holder); err == nil {
		name, _ := holder.Comm() // it may just have ended
		text += fmt.Sprintf(", as process %d (%s)", m.Holder, name)
	}
	return text
}
