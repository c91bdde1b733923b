package host

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// events are what can wake a volume's loop before its timer.
type events struct {
	devices, mounts    <-chan struct{}
	manifests, command chan struct{}
}

func (h *Host) watch(ctx context.Context, v Volume) (*events, error) {
	on := &events{manifests: make(chan struct{}, 1), command: make(chan struct{}, 1)}
	var deviceErr, mountErr error
	on.devices, deviceErr = blockdev.Watch(ctx, []string{v.Device})
	on.mounts, mountErr = kmount.Watch(ctx)
	files, err := fsnotify.NewWatcher()
	if err := errors.Join(err, deviceErr, mountErr); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = files.Close() })
	wakeDir, manifests := filepath.Dir(h.wakeFile()), filepath.Dir(v.Manifest)
	// On a full root disk this may fail, and commands then wait for the timer.
	_ = errors.Join(durable.MkdirAll(wakeDir, 0o700), files.Add(wakeDir))
	if v.Manifest != "" {
		// The parent tells when the directory is removed and made again.
		if err := errors.Join(durable.MkdirAll(manifests, 0o755), files.Add(manifests), files.Add(filepath.Dir(manifests))); err != nil {
			return nil, err
		}
	}
	go func() {
		for {
			to := on.manifests
			select {
			case <-ctx.Done():
				return
			case <-files.Errors:
			case e := <-files.Events:
				switch {
				case e.Name == h.wakeFile():
					to = on.command
				case e.Name == manifests:
					_ = files.Add(manifests)
				case filepath.Dir(e.Name) != manifests || strings.HasPrefix(filepath.Base(e.Name), "."):
					continue
				}
			}
			select {
			case to <- struct{}{}:
			default:
			}
		}
	}()
	return on, nil
}
