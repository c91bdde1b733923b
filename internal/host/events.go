package host

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
)

// events are what can wake a volume's loop before its timer.
type events struct {
	devices                    <-chan struct{}
	mounts, manifests, command chan struct{}
}

// watch returns each volume's events. However many there are, it takes three inotify instances.
func (h *Host) watch(ctx context.Context) (map[string]*events, error) {
	files, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = files.Close() })
	mounts, err := kmount.Watch(ctx)
	if err != nil {
		return nil, err
	}
	// On a full or read-only root disk these may fail, and the timer does instead.
	wakeDir := filepath.Dir(h.wakeFile())
	missed := errors.Join(durable.MkdirAll(wakeDir, 0o700), files.Add(wakeDir))
	all := map[string]*events{}
	for _, v := range h.volumes {
		on := &events{mounts: make(chan struct{}, 1), manifests: make(chan struct{}, 1), command: make(chan struct{}, 1)}
		if on.devices, err = blockdev.Watch(ctx, []string{v.Device}); err != nil {
			return nil, err
		}
		if all[v.Name] = on; v.Manifest != "" {
			// The parent tells when the directory is removed and made again.
			dir := filepath.Dir(v.Manifest)
			missed = errors.Join(missed, durable.MkdirAll(dir, 0o755), files.Add(dir), files.Add(filepath.Dir(dir)))
		}
	}
	if missed != nil {
		klog.ErrorS(missed, "Some changes will be noticed only at the next check")
	}
	go h.dispatch(ctx, files, mounts, all)
	return all, nil
}

func (h *Host) dispatch(ctx context.Context, files *fsnotify.Watcher, mounts <-chan struct{}, all map[string]*events) {
	for {
		var e fsnotify.Event
		mounted, overflowed := false, false
		select {
		case <-ctx.Done():
			return
		case <-mounts:
			mounted = true
		case <-files.Errors:
			overflowed = true
		case e = <-files.Events:
		}
		for _, v := range h.volumes {
			switch on, dir := all[v.Name], filepath.Dir(v.Manifest); {
			case mounted:
				retry.Wake(on.mounts)
			case overflowed, e.Name == h.wakeFile():
				retry.Wake(on.command)
			case v.Manifest == "":
			case e.Name == dir:
				_ = files.Add(dir)
				retry.Wake(on.manifests)
			case filepath.Dir(e.Name) == dir && !strings.HasPrefix(filepath.Base(e.Name), "."):
				retry.Wake(on.manifests)
			}
		}
	}
}
