package volume

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// ManifestsDir is at a host volume's root, outside what an operator wipes.
const ManifestsDir = "mountgate-manifests"

// Volume is a host volume.
type Volume struct {
	*Node
	Config state.HostConfig
	// Request is what the gate is asked for.
	Request  mounter.Volume
	OnLoss   OnLoss
	Backups  BackupPolicy
	Launcher Launcher

	hearing *hearing
}

// Launcher is whatever starts a volume's etcd: kubelet from a manifest, or systemd.
type Launcher interface {
	// Etcd returns the settings that it would start etcd with.
	Etcd() (etcd.Settings, error)
	// IsNew reports whether someone has just written what would start etcd.
	IsNew() bool
	// HowToStop says what an operator must do before etcd stays down, or is "" if that is done or not known.
	HowToStop() string
	// Follow lets etcd start, or keeps it from starting.
	Follow(context.Context, Standing) error
	// Hold keeps etcd from starting until lift is called. Follow then takes over again.
	Hold(context.Context) (lift func(), err error)
	// HandBack lets etcd start with no gate from now on.
	HandBack(context.Context) error
	Starter
}

// Starter is what a Launcher does for a procedure that gives etcd a new member.
type Starter interface {
	// VolumeOf returns the gated volume that holds one of etcd's directories, or nil.
	VolumeOf(etcd.Path) *Volume
	// Stop asks whatever runs etcd to stop it, and to leave it stopped. A unit may have been waiting for the gate.
	Stop(context.Context) (wasWaiting bool)
	// CanJoin returns the error that Join would, and changes nothing.
	CanJoin(etcd.Roster) error
	// Join sets etcd to join a cluster, and Joined takes back what must not stay of that.
	Join(context.Context, etcd.Roster) error
	Joined(context.Context) error
	// Ready comes before the gate opens, and Start after it. Between them nothing starts etcd.
	// After a restore, Ready also ends what has cached the old cluster's objects.
	Ready(ctx context.Context, restored bool) error
	// Start returns what the operator must do instead, if anything.
	Start(context.Context) (byHand string)
	// Wake ends kubelet's backoff, if a part of the control plane is down.
	Wake(context.Context)
}

// Standing is what a Launcher needs to know of a volume.
type Standing struct {
	Permit  Permit
	Running bool
	// Opened means that the gate has stood open on this node before.
	Opened bool
	// Device is the number of the staged disk, and DataDir where it is published.
	Device  uint64
	DataDir string
}

func standingOf(d Decision, f Facts) Standing {
	return Standing{Permit: d.Permit, Running: f.Running, Opened: len(f.Report.Targets) > 0, Device: f.Report.Device, DataDir: f.DataDir}
}

// load reads the record. A damaged one starts afresh.
func (v *Volume) load() (*state.HostRecord, error) {
	rec, err := v.records.Load(v.Config.Name)
	if !state.Replaceable(err) {
		return rec, fmt.Errorf("%w; cure that, or delete the file", err)
	}
	return rec, nil
}

// locked runs work under the volume's lock.
func (v *Volume) locked(ctx context.Context, work func(*state.HostRecord) error) error {
	unlock, err := state.Patiently(ctx, v.records.Lock, v.Config.Name)
	if err != nil {
		return err
	}
	defer unlock()
	rec, err := v.load()
	if err != nil {
		return err
	}
	// With its links followed, as every release expects it in a record.
	rec.Config = v.Config
	if resolved, dangling, err := kmount.Follow(v.Config.DataDir); dangling == "" && err == nil {
		rec.Config.DataDir = resolved
	}
	return work(rec)
}

// Recorded returns the phase that a command has put the volume in, or "".
func (v *Volume) Recorded() (Phase, error) {
	rec, err := v.load()
	return recordedPhase(rec), err
}

// SetPaused stops or resumes all repair and withdrawal.
func (v *Volume) SetPaused(ctx context.Context, paused bool) error {
	return v.locked(ctx, func(rec *state.HostRecord) error {
		rec.Paused = paused
		return v.records.Save(rec)
	})
}

// Thaw clears the flag of a paused volume now, so that the operator's next command finds it gone.
func (v *Volume) Thaw(ctx context.Context) error {
	return v.locked(ctx, func(rec *state.HostRecord) error {
		if f := v.look(ctx, rec); Next(rec, f).Step == Thaw {
			return f.site.thaw()
		}
		return nil
	})
}

// Forget drops what the node knows of the volume's disk, and any unfinished move within that disk.
func (v *Volume) Forget(ctx context.Context, confirm func(uuid.UUID) error) error {
	var shown uuid.UUID
	err := v.locked(ctx, func(*state.HostRecord) error {
		return v.Node.Forget(ctx, v.Config.Name, func(old uuid.UUID) error {
			shown = old
			return errSeen
		})
	})
	if errors.Is(err, errSeen) {
		err = confirm(shown)
	}
	if err != nil {
		return err
	}
	return v.locked(ctx, func(rec *state.HostRecord) error {
		err := v.Node.Forget(ctx, v.Config.Name, func(old uuid.UUID) error {
			if old != shown {
				return errChanged
			}
			return nil
		})
		if err != nil {
			return err
		}
		if intentOf(rec).sinks() {
			rec.Moving, rec.MovingTo = "", ""
		}
		return v.records.Save(rec)
	})
}
