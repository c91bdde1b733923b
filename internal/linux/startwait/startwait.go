// Package startwait makes whoever opens a file right inside some directories wait for an answer.
// It uses fanotify's permission events. A mark keeps no filesystem busy, and ends with the last descriptor of its Group.
package startwait

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

const (
	events     = unix.FAN_OPEN_PERM | unix.FAN_EVENT_ON_CHILD
	ignore     = unix.FAN_MARK_IGNORED_MASK | unix.FAN_MARK_IGNORED_SURV_MODIFY | unix.FAN_MARK_DONT_FOLLOW
	maxIgnored = 256
)

// Group is one fanotify instance.
type Group struct {
	file *os.File
	fd   int
}

// Open is a process that waits.
type Open struct {
	// Name is the file's in its directory, and Device has its filesystem.
	Name   string
	Device uint64
	// PID is 0 if the process cannot be seen from here.
	PID int
}

func newGroup() (*Group, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_UNLIMITED_QUEUE|unix.FAN_UNLIMITED_MARKS, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	return &Group{os.NewFile(uintptr(fd), "fanotify"), fd}, nil
}

// Supported returns why this kernel has no such events, or nil.
var Supported = sync.OnceValue(func() error {
	g, err := newGroup()
	if err != nil {
		return err
	}
	defer g.Close()
	// The kernel checks the mask before it finds that there is no such mark.
	if err := unix.FanotifyMark(g.fd, unix.FAN_MARK_REMOVE, events, unix.AT_FDCWD, "/"); !errors.Is(err, unix.ENOENT) {
		return os.NewSyscallError("fanotify_mark", err)
	}
	return nil
})

// New calls allow for each open, in a goroutine of its own. One that is denied fails with EPERM.
func New(allow func(Open) bool) (*Group, error) {
	if err := Supported(); err != nil {
		return nil, err
	}
	g, err := newGroup()
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			var event unix.FanotifyEventMetadata
			// Any other error is one event's, which the kernel has denied.
			if err := binary.Read(g.file, binary.NativeEndian, &event); errors.Is(err, os.ErrClosed) {
				return
			} else if err == nil && event.Fd >= 0 {
				go g.answer(event, allow)
			}
		}
	}()
	return g, nil
}

func (g *Group) answer(event unix.FanotifyEventMetadata, allow func(Open) bool) {
	// The number is the event's name, so the descriptor stays open until the answer.
	defer unix.Close(int(event.Fd))
	var st unix.Stat_t
	_ = unix.Fstat(int(event.Fd), &st) // no volume has device 0
	path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", event.Fd))
	response := unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_DENY}
	if allow(Open{Name: filepath.Base(path), Device: st.Dev, PID: int(event.Pid)}) {
		response.Response = unix.FAN_ALLOW
	}
	_ = binary.Write(g.file, binary.NativeEndian, response) // the process may have been killed
}

// SetMarked marks a directory, or ends its mark. Of the files that it has now, only the one called waitsFor stays marked.
func (g *Group) SetMarked(dir *kmount.Dir, marked bool, waitsFor string) error {
	verb := uint(unix.FAN_MARK_REMOVE)
	if marked {
		verb = unix.FAN_MARK_ADD
		entries, _ := dir.File.ReadDir(maxIgnored) // any that is missed only waits
		for _, e := range entries {
			if e.Type().IsRegular() && e.Name() != waitsFor {
				_ = unix.FanotifyMark(g.fd, verb|ignore, unix.FAN_OPEN_PERM, dir.Fd(), e.Name())
			}
		}
	}
	if err := unix.FanotifyMark(g.fd, verb, events, dir.Fd(), "."); !errors.Is(err, unix.ENOENT) {
		return os.NewSyscallError("fanotify_mark", err)
	}
	return nil
}

// Fd is for a process that is to keep the marks alive.
func (g *Group) Fd() int { return g.fd }

// Close lets whoever waits go on, unless another process has the descriptor.
func (g *Group) Close() {
	if g != nil {
		_ = g.file.Close()
	}
}
