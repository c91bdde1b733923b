package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
)

// launcher is what starts one volume's etcd. kubelet is steered through the
// manifest. systemd needs no steering: the drop-in waits for a pass that opens.
type launcher struct {
	*Host
	v Volume
}

func (l launcher) Etcd() (etcd.Settings, error) {
	settings, err := l.declared()
	settings.Client = etcd.Credentials(l.v.Client)
	return settings, err
}

// declared asks the manifest, and then the units. RKE2 has both.
func (l launcher) declared() (etcd.Settings, error) {
	if l.v.Manifest == "" {
		return l.unitSettings()
	}
	settings, err := l.podSettings(l.v.Manifest, l.peek(l.v.Manifest).likeliest())
	if err != nil {
		if fromUnit, unitErr := l.unitSettings(); unitErr == nil && fromUnit.Under(l.v.ResolvedDataDir()) != "" {
			return fromUnit, nil
		}
	}
	return settings, err
}

type parsedPod struct {
	manifest []byte
	settings etcd.Settings
	at       time.Time
}

func (h *Host) podSettings(path string, content []byte) (etcd.Settings, error) {
	if content == nil {
		return etcd.Settings{}, errors.New("there is no manifest at " + path)
	}
	// A pass asks many times, and parsing is most of an idle daemon's work. The settings rest on host names too, which may change.
	if last := h.lastPod.Load(); last != nil && time.Since(last.at) < time.Second && last.settings.Source == path && bytes.Equal(last.manifest, content) {
		return last.settings, nil
	}
	onlyManifest := true
	settings, err := etcd.FromPod(path, content, func(path string) ([]byte, error) {
		onlyManifest = false
		return h.readUnlessShut(path)
	})
	if err == nil && onlyManifest {
		h.lastPod.Store(&parsedPod{content, settings, time.Now()})
	}
	return settings, err
}

// readUnlessShut keeps off a volume that is not known to work: its disk may hang, or be another's.
func (h *Host) readUnlessShut(path string) ([]byte, error) {
	for _, v := range h.volumes {
		dataDir := v.ResolvedDataDir()
		if _, inside := (etcd.Path{Host: path}).Under(dataDir); inside && !h.isOpen(v) {
			if at, err := kmount.Look(dataDir); err != nil || at.Mounted && h.standing(v).Permit != volume.NotYetOurs {
				return nil, errors.New("its volume is not open")
			}
		}
	}
	return etcd.ReadFile(path)
}

// unitSettings finds the unit whose etcd uses this volume or, failing that, the one that waits for the gate.
func (l launcher) unitSettings() (etcd.Settings, error) {
	gated := etcd.ThisHost.WithDropIn(system.DropIn)
	fallback, why := etcd.Settings{}, errors.New("no systemd unit is known to run an etcd on this volume")
	for _, name := range slices.Concat(l.found, gated, etcd.DefaultUnits) {
		settings, err := etcd.ThisHost.FromUnit(name, l.readUnlessShut)
		switch {
		case err == nil && settings.Under(l.v.ResolvedDataDir()) != "":
			return settings, nil
		case slices.Equal(gated, []string{name}) && !errors.Is(err, fs.ErrNotExist):
			fallback, why = settings, err
		}
	}
	return fallback, why
}

// movedAway is where the manual has an operator put the manifest.
func movedAway(manifest string) string {
	return filepath.Join(filepath.Dir(filepath.Dir(manifest)), filepath.Base(manifest))
}

// IsNew: a manifest is a plain file only until every gate of it has been open.
func (l launcher) IsNew() bool {
	if l.v.Manifest == "" {
		return false
	}
	m := l.peek(l.v.Manifest)
	parked, _ := readEntry(m.parkedPath(), false)
	return m.entry.kind == plain || m.entry.kind == absent && parked.kind == plain
}

// ChecksEachStart: RKE2's etcd is a pod, which kubelet restarts without the unit.
func (l launcher) ChecksEachStart() bool {
	gated := etcd.ThisHost.WithDropIn(system.DropIn)
	if len(gated) == 0 {
		return false
	}
	settings, err := l.Etcd()
	return err == nil && slices.Contains(gated, settings.Source) && settings.Embedder != etcd.RKE2
}

func (l launcher) HowToStop() string {
	if _, err := os.Lstat(l.v.Manifest); err != nil {
		return ""
	}
	return fmt.Sprintf("mv %s %s", words.Quote(l.v.Manifest), words.Quote(movedAway(l.v.Manifest)))
}

func (l launcher) Follow(ctx context.Context, s volume.Standing) error {
	l.setStanding(l.v, s)
	return l.withManifest(ctx, l.v.Manifest, (*manifest).sync)
}

// Hold keeps the manifest's lock, so that no other volume's pass links it meanwhile.
func (l launcher) Hold(ctx context.Context) (lift func(), err error) {
	m, unlock, err := l.lockManifest(ctx, l.v.Manifest, l.v.Name)
	if m != nil {
		err = m.hold()
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (l launcher) HandBack(ctx context.Context) error {
	return l.withManifest(ctx, l.v.Manifest, func(m *manifest) error {
		if len(m.volumes) > 1 {
			return nil // its other volumes still gate it
		}
		return m.makePlain()
	})
}

// Retire leaves only the plain copy of the manifest, in the state directory.
func (l launcher) Retire(ctx context.Context) error {
	err := l.withManifest(ctx, l.v.Manifest, func(m *manifest) error {
		if err := m.hold(); err != nil {
			return err
		} else if err := m.remember(m.content(), false); err != nil {
			return err
		}
		return durable.Remove(m.parkedPath())
	})
	unit := l.unit()
	if err != nil || unit == "" {
		return err
	}
	if system.SystemdRuns() {
		if err := errors.Join(system.Systemctl(ctx, "disable", unit), durable.SyncFilesystem(etcd.ThisHost[0])); err != nil {
			return err
		}
	}
	err = durable.Remove(filepath.Join(etcd.ThisHost[0], unit+".d", system.DropIn))
	_ = system.Systemctl(ctx, "daemon-reload") // there may be no systemd
	return err
}

// gates reports whether path lies in the dataDir of one of the volumes.
func (h *Host) gates(path etcd.Path) bool {
	return slices.ContainsFunc(h.volumes, func(v Volume) bool {
		_, inside := path.Under(v.ResolvedDataDir())
		return inside
	})
}
