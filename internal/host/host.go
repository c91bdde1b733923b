// Package host gates the etcd under a cluster's own API server: a static pod or
// a systemd service, which cannot use CSI. It reads the config, waits for events
// and keeps the manifest. What a volume does next is package volume's decision.
package host

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Volume is one entry of the config.
type Volume = config.Volume

// Host is the gate of a machine's own etcd volumes.
type Host struct {
	stateDir  string
	dir       string // the host gate's part of that
	volumes   []Volume
	node      *gate.Node
	metrics   *metrics.Metrics
	log       *audit.Log
	manifests state.Store[manifestRecord, *manifestRecord]
	// found has the unit that setup has found, which has no drop-in yet.
	found []string

	lastPod atomic.Pointer[parsedPod]
	backups sync.Map // a *backup.Set for each volume

	mu        sync.Mutex
	standings map[string]volume.Standing // what each volume's last pass found
}

// New opens the host gate. With no volumes given, it takes those that it has
// served before.
func New(stateDir string, volumes []Volume, m *metrics.Metrics) (*Host, error) {
	return open(stateDir, volumes, m, false)
}

// NewReadOnly opens the volumes that it has served, for a command that writes no record.
func NewReadOnly(stateDir string) (*Host, error) { return open(stateDir, nil, nil, true) }

func open(stateDir string, volumes []Volume, m *metrics.Metrics, readOnly bool) (*Host, error) {
	dir := state.HostDir(stateDir)
	if isOutOfSight(stateDir) {
		return nil, ErrInPod
	}
	h := &Host{stateDir: stateDir, dir: dir, volumes: volumes, log: audit.In(stateDir), metrics: cmp.Or(m, metrics.New(nil)), standings: map[string]volume.Standing{}}
	h.manifests.Dir = filepath.Join(dir, "manifests")
	var err error
	if h.node, err = gate.NewNode(mounter.Options{StateDir: dir, ReadOnly: readOnly, OnRefusal: h.metrics.Refused, OnProbe: h.metrics.Probed}); err != nil {
		return nil, err
	}
	if volumes == nil {
		entries, err := state.HostRecordsIn(dir).List()
		for _, e := range entries {
			if e.Err == nil { // Reports names the others
				h.volumes = append(h.volumes, Volume(e.Value.Config))
			}
		}
		slices.SortFunc(h.volumes, func(a, b Volume) int { return cmp.Compare(a.Name, b.Name) })
		return h, err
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

func (h *Host) member(v Volume) *volume.Volume {
	onLoss, _ := record.ParseHostOnLoss(v.Params) // checked with the config
	m := &volume.Volume{Node: h.node, Config: state.HostConfig(v), Request: v.Request(h.stateDir), OnLoss: onLoss, Launcher: launcher{h, v}, Refused: h.metrics.Refused, Log: h.log}
	set, _ := h.backups.LoadOrStore(v.Name, &backup.Set{
		Volume: v.Name, Identity: m.Request.Identity, Schedule: v.Backups(), MemberName: m.MemberName,
		StateDir: h.node.Records.StateDir, ReadOnly: h.node.Records.ReadOnly,
		Command: func(verb string, flags ...string) string { return words.Command(verb, v.Name, flags...) },
	})
	m.Backups = set.(*backup.Set)
	return m
}

func (h *Host) standing(v Volume) volume.Standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.standings[v.Name]
}

func (h *Host) setStanding(v Volume, s volume.Standing) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.standings[v.Name] = s
}

func (h *Host) isOpen(v Volume) bool { return h.standing(v).Permit == volume.MayStart }

// Do carries out a procedure on a volume.
func (h *Host) Do(ctx context.Context, v Volume, planner volume.Procedure, d dialog.Dialog) error {
	defer h.wake()
	h.lookAtAll(ctx)
	return h.member(v).Run(ctx, planner, d)
}

// SetPaused stops or resumes all repair and withdrawal for a volume.
func (h *Host) SetPaused(ctx context.Context, v Volume, paused bool) error {
	defer h.wake()
	err := h.member(v).SetPaused(ctx, paused)
	if err == nil && paths.IsThere(h.stoppedFile()) && h.needsListener(v) {
		return h.node.Shut(ctx, v.Name)
	}
	return err
}

// Forget drops what the node knows of the volume's disk. The manifest's copy stays, to seed the next.
func (h *Host) Forget(ctx context.Context, v Volume, confirm func(uuid.UUID) error) error {
	defer h.wake()
	return h.member(v).Forget(ctx, confirm)
}

// HoldsWhenEmpty reports whether etcd would be kept off an empty disk.
func (h *Host) HoldsWhenEmpty(ctx context.Context, v Volume) bool {
	return h.node.HoldsWhenEmpty(ctx, v.Name, h.member(v).Policy)
}

// Released lists the volumes of the config that are no longer gated.
func (h *Host) Released() (names []string) {
	for _, v := range h.volumes {
		if phase, _ := h.member(v).Recorded(); phase == volume.Released { // a pass reports the error
			names = append(names, v.Name)
		}
	}
	return names
}

// wakeFile is touched by a command, so that a running daemon looks again at once.
func (h *Host) wakeFile() string { return filepath.Join(h.dir, "wake", "up") }

func (h *Host) wake() {
	_ = os.WriteFile(h.wakeFile(), []byte("\n"), 0o600) // without it, the timer does
}

// Setup puts this node's etcd under the gate.
func Setup(ctx context.Context, o install.Options, d dialog.Dialog) error {
	in, volumes, v, err := install.NewInstaller(o)
	if err != nil {
		return err
	}
	h, err := New(o.StateDir, volumes, nil)
	if err != nil {
		return err
	}
	if in.Unit != "" {
		h.found = []string{strings.TrimSuffix(in.Unit, ".service") + ".service"}
	}
	settings, _ := launcher{h, v}.Etcd() // there may be none yet
	if err := in.UseUnit(v, launcher{h, v}.unit(), settings); err != nil {
		return err
	}
	return h.Do(ctx, v, install.Setup(in), d)
}

// ErrInPod means that the host gate's records can be seen from here, and none of what they speak of.
var ErrInPod = errors.New("this node has host volumes too, which cannot be seen from a pod; for those, run mountgate on the node itself")

// isOutOfSight is true in the CSI driver's pod, which has the node's state directory, and not the mounts beside it.
func isOutOfSight(stateDir string) bool {
	records, _ := state.HostRecordsIn(state.HostDir(stateDir)).List() // Reports has the error
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && len(records) > 0 && !paths.IsThere(filepath.Dir(Volume{Name: "any"}.Staging(stateDir)))
}

// Open returns a volume for a command, once every gate has been looked at.
func (h *Host) Open(ctx context.Context, v Volume) *volume.Volume {
	h.lookAtAll(ctx)
	return h.member(v)
}
