package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/retry"
)

// hub serves every Watch of the process from one inotify instance, of which a
// user has only 128 by default. It is open while anyone watches.
var hub struct {
	sync.Mutex
	names    *fsnotify.Watcher
	kernel   *os.File
	watchers map[chan struct{}][]string // the paths that each cares for
}

// Watch signals whenever one of the paths may lead to another device than
// before: a name came or went on the way to it, or the kernel announced a
// device. It stops with ctx. Look after calling it, so that no change is missed.
func Watch(ctx context.Context, paths []string) (<-chan struct{}, error) {
	hub.Lock()
	defer hub.Unlock()
	if len(hub.watchers) == 0 {
		if err := openHub(); err != nil {
			return nil, err
		}
	}
	changed := make(chan struct{}, 1)
	hub.watchers[changed] = paths
	follow(paths)
	context.AfterFunc(ctx, func() {
		hub.Lock()
		defer hub.Unlock()
		if delete(hub.watchers, changed); len(hub.watchers) == 0 {
			_, _ = hub.kernel.Close(), hub.names.Close()
		}
	})
	return changed, nil
}

func openHub() error {
	names, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch for devices: %w", err)
	}
	kernel, err := uevents()
	if err != nil {
		return errors.Join(fmt.Errorf("listen for device events: %w", err), names.Close())
	}
	hub.names, hub.kernel, hub.watchers = names, kernel, map[chan struct{}][]string{}
	go func() {
		buf := make([]byte, 8192)
		for {
			if _, err := kernel.Read(buf); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			signalAll()
		}
	}()
	go func() {
		for range names.Errors {
			signalAll()
		}
	}()
	go func() {
		for e := range names.Events {
			if e.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) {
				signalAll()
			}
		}
	}()
	return nil
}

func signalAll() {
	hub.Lock()
	defer hub.Unlock()
	for changed, paths := range hub.watchers {
		follow(paths)
		retry.Wake(changed)
	}
}

func follow(paths []string) {
	for _, path := range paths {
		watchNearest(path)
		if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
			watchNearest(target)
		}
	}
}

// watchNearest watches the deepest directory that exists on the way to path:
// udev makes /dev/disk/by-id only with its first link.
func watchNearest(path string) {
	for dir := filepath.Dir(path); hub.names.Add(dir) != nil && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
	}
}

func uevents() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "uevents")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1}); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
