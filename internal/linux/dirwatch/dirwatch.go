// Package dirwatch tells when entries of some directories come, go or are closed
// after a write. fsnotify does not serve: it would also wake for every write of etcd's.
package dirwatch

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// Event is a change to an entry.
type Event struct {
	// Watch is what Add returned for its directory, or Overflow.
	Watch int
	Name  string
	// Gone means that it was removed, or renamed away.
	Gone, IsDir bool
}

// Overflow stands for events that were lost.
const Overflow = -1

// Watcher is one inotify instance. It keeps no filesystem busy.
type Watcher struct{ fd int }

// New calls handle with each event, one at a time, until ctx ends.
func New(ctx context.Context, handle func(Event)) (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	context.AfterFunc(ctx, func() { _ = events.Close() })
	go func() {
		buffer := make([]byte, 16<<10)
		for n, err := events.Read(buffer); err == nil; n, err = events.Read(buffer) {
			for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
				watch, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
				end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
				name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
				handle(Event{Watch: int(watch), Name: string(name), Gone: mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0, IsDir: mask&unix.IN_ISDIR != 0})
				rest = rest[end:]
			}
		}
	}()
	return &Watcher{fd}, nil
}

// Add watches a directory. For one that is watched already, it returns the same number.
func (w *Watcher) Add(dir string) (int, error) {
	const mask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_CLOSE_WRITE | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	return unix.InotifyAddWatch(w.fd, dir, mask)
}

// Remove ends a watch, unless the kernel has already.
func (w *Watcher) Remove(watch int) { _, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) }
