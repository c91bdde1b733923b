package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

// Watch signals whenever one of the paths may lead to another device than
// before: a name came or went on the way to it, or the kernel announced a
// device. It stops with ctx. Look after calling it, so that no change is missed.
func Watch(ctx context.Context, paths []string) (<-chan struct{}, error) {
	names, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch for devices: %w", err)
	}
	kernel, err := uevents()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen for device events: %w", err), names.Close())
	}
	changed := make(chan struct{}, 1)
	signal := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	follow := func() {
		for _, path := range paths {
			watchNearest(names, path)
			if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
				watchNearest(names, target)
			}
		}
	}
	follow()
	go func() {
		buf := make([]byte, 8192)
		for {
			if _, err := kernel.Read(buf); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			signal()
		}
	}()
	go func() {
		defer func() { _, _ = kernel.Close(), names.Close() }()
		for {
			select {
			case <-ctx.Done():
				return
			case <-names.Errors:
				signal()
			case e := <-names.Events:
				if e.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) {
					follow()
					signal()
				}
			}
		}
	}()
	return changed, nil
}

// watchNearest watches the deepest directory that exists on the way to path:
// udev makes /dev/disk/by-id only with its first link.
func watchNearest(w *fsnotify.Watcher, path string) {
	for dir := filepath.Dir(path); w.Add(dir) != nil && dir != filepath.Dir(dir); {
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
