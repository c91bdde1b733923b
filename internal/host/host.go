package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Host is the gate of a machine's own etcd volumes.
type Host struct {
	stateDir  string
	volumes   []Volume
	gate      *mounter.Gate
	metrics   *metrics.Metrics
	records   state.Store[volumeRecord, *volumeRecord]
	manifests state.Store[manifestRecord, *manifestRecord]

	mu    sync.Mutex
	views map[string]view // what each volume's last pass found
}

type volumeRecord = state.HostRecord

// New opens the host gate. With no volumes given, it takes those that it has
// served before.
func New(stateDir string, volumes []Volume, m *metrics.Metrics) (*Host, error) {
	dir := filepath.Join(stateDir, "host")
	h := &Host{stateDir: stateDir, volumes: volumes, metrics: cmp.Or(m, metrics.New(nil)), views: map[string]view{}}
	h.records.Dir, h.manifests.Dir = filepath.Join(dir, "configs"), filepath.Join(dir, "manifests")
	// A directory of its own keeps a host volume's name apart from the CSI ids.
	var err error
	if h.gate, err = mounter.New(mounter.Options{StateDir: dir, OnRefusal: h.metrics.Refused, OnProbe: h.metrics.Probed}); err != nil {
		return nil, err
	}
	if volumes == nil {
		entries, _ := h.records.List() // Reports names those that cannot be read
		for _, e := range entries {
			if e.Err == nil {
				h.volumes = append(h.volumes, Volume(e.Value.Config))
			}
		}
		slices.SortFunc(h.volumes, func(a, b Volume) int { return cmp.Compare(a.Name, b.Name) })
	}
	return h, nil
}

// Find returns the volume with this name.
func (h *Host) Find(name string) (Volume, bool) {
	if i := slices.IndexFunc(h.volumes, func(v Volume) bool { return v.Name == name }); i >= 0 {
		return h.volumes[i], true
	}
	return Volume{}, false
}

// identity has the hostname in it, because every member uses the same name.
func (v Volume) identity() string {
	hostname, _ := os.Hostname()
	return cmp.Or(v.ID, hostname+"/"+v.Name)
}

// staging lies beside the state directory, so that removing that cannot reach etcd's data.
func (v Volume) staging(stateDir string) string { return filepath.Join(stateDir+"-mnt", v.Name) }

func (v Volume) request(stateDir string) mounter.Volume {
	params, _, _ := mounter.ParseParams(v.Params) // checked with the config
	return mounter.Volume{
		ID: v.Name, Identity: v.identity(), Devices: []string{v.Device}, Staging: v.staging(stateDir),
		MountFlags: v.MountOptions, Layout: mounter.LayoutSubdir, Params: params,
	}
}

// lockPatiently waits its turn behind another process or goroutine.
func lockPatiently(ctx context.Context, lock func(id string) (func(), error), id string) (unlock func(), err error) {
	err = wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (done bool, err error) {
		if unlock, err = lock(id); errors.Is(err, state.ErrLocked) {
			return false, nil
		}
		return true, err
	})
	return unlock, err
}

// withVolume runs work under the volume's lock. A damaged record starts afresh.
func (h *Host) withVolume(ctx context.Context, v Volume, work func(*volumeRecord) error) error {
	unlock, err := lockPatiently(ctx, h.records.Lock, v.Name)
	if err != nil {
		return err
	}
	defer unlock()
	rec, err := h.records.Load(v.Name)
	if !state.Replaceable(err) {
		return fmt.Errorf("%w; cure that, or delete the file", err)
	}
	rec.Config = state.HostConfig(v)
	return work(rec)
}

// wakeFile is touched by a command, so that a running daemon looks again at once.
func (h *Host) wakeFile() string { return filepath.Join(h.stateDir, "host", "wake", "up") }

func (h *Host) wake() {
	_ = os.WriteFile(h.wakeFile(), []byte("\n"), 0o600) // without it, the timer does
}
