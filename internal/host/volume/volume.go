// Package volume is the host's site of the gate. It looks at a host volume (look.go), decides its next
// step (next.go), takes that (pass.go), and carries out the plan of any procedure on it (procedure.go).
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// ManifestsDir is at a host volume's root, outside what an operator wipes.
const ManifestsDir = "mountgate-manifests"

// Volume is a host volume.
type Volume struct {
	Node   *gate.Node
	Config state.HostConfig
	// Request is what the gate is asked for.
	Request  mounter.Volume
	OnLoss   record.OnLoss
	Backups  *backup.Set
	Launcher Launcher

	// Refused counts a refusal.
	Refused func(*mounter.Refusal)
	Log     *audit.Log

	peers *gate.PeerCache
	// starting is set while an etcd waits for the verdict. It has that one's settings, if they can be read.
	starting *etcd.Settings
}

// Launcher is whatever starts a volume's etcd: kubelet from a manifest, or systemd.
type Launcher interface {
	// Etcd returns the settings that it would start etcd with.
	Etcd() (etcd.Settings, error)
	// IsNew reports whether someone has just written what would start etcd.
	IsNew() bool
	// ChecksEachStart reports whether it asks the gate itself, as a unit with the drop-in does.
	ChecksEachStart() bool
	// HowToStop says what an operator must do before etcd stays down, or is "" if that is done or not known.
	HowToStop() string
	// Follow lets etcd start, or keeps it from starting.
	Follow(context.Context, Standing) error
	// Hold keeps etcd from starting until lift is called. Follow then takes over again.
	Hold(context.Context) (lift func(), err error)
	// HandBack lets etcd start with no gate from now on.
	HandBack(context.Context) error

	// Retire keeps etcd from ever being started again, with or without the gate.
	Retire(context.Context) error

	// The rest is for a procedure that gives etcd a new member.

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

// Record is what is known of the volume's member.
func (v *Volume) Record() record.File { return v.Node.Records.Of(v.Config.Name) }

// Policy is the config's, whatever the record says.
func (v *Volume) Policy(record.Record) record.OnLoss { return v.OnLoss }

func (v *Volume) hostRecords() state.HostRecords { return state.HostRecordsIn(v.Node.Records.StateDir) }

// Save needs the volume's lock.
func (v *Volume) Save(rec *state.HostRecord) error { return v.hostRecords().Save(rec) }

// Load reads the volume's phase and intent. A damaged file starts afresh.
func (v *Volume) Load() (*state.HostRecord, error) {
	rec, err := v.hostRecords().Load(v.Config.Name)
	if !state.Replaceable(err) {
		return rec, fmt.Errorf("%w; fix this, or delete the file", err)
	}
	if rec.MovedAt.IsAfterStart() { // so the config that this process has read is out of date
		v.UseDisk(rec.Config)
	}
	return rec, nil
}

// UseDisk takes the device, and any fsUUID, of a config that a move has changed.
func (v *Volume) UseDisk(c state.HostConfig) {
	params, _, _ := mounter.ParseParams(c.Params) // checked with the config
	v.Config.Device, v.Config.Params = c.Device, c.Params
	v.Request.Devices, v.Request.FSUUID = []string{c.Device}, params.FSUUID
}

// Locked runs work under the volume's lock.
func (v *Volume) Locked(ctx context.Context, work func(*state.HostRecord) error) error {
	return v.lockedWithin(ctx, retry.Forever, work)
}

func (v *Volume) lockedWithin(ctx context.Context, timeout time.Duration, work func(*state.HostRecord) error) error {
	unlock, err := state.WaitForLock(ctx, timeout, v.hostRecords().Lock, v.Config.Name)
	if err != nil {
		return err
	}
	defer unlock()
	rec, err := v.Load()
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
	rec, err := v.Load()
	return RecordedPhase(rec), err
}

// SetPaused stops or resumes all repair and withdrawal.
func (v *Volume) SetPaused(ctx context.Context, paused bool) error {
	return v.Locked(ctx, func(rec *state.HostRecord) error {
		rec.Paused = paused
		if err := v.Save(rec); err != nil || !paused {
			return err
		} else if f := v.Look(ctx, rec); Next(rec, f).Step == Thaw { // now, so that the operator's next command finds the flag gone
			return f.Dirs.Thaw()
		}
		return nil
	})
}

// Forget drops what the node knows of the volume's disk, and any unfinished move within that disk.
func (v *Volume) Forget(ctx context.Context, confirm func(uuid.UUID) error) error {
	var shown uuid.UUID
	errSeen := errors.New("seen") // it ends the first call at the question, which is asked with no lock held
	err := v.Locked(ctx, func(*state.HostRecord) error {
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
	return v.Locked(ctx, func(rec *state.HostRecord) error {
		err := v.Node.Forget(ctx, v.Config.Name, func(old uuid.UUID) error {
			if old != shown {
				return gate.ErrChanged
			}
			return nil
		})
		if err != nil {
			return err
		}
		if r, _ := v.Record().Load(ctx); MovesWithinDisk(intentOf(rec)) || rec.Moving == MoveCommand && !r.Recovery.Move.Underway() {
			rec.Moving, rec.MovingTo = "", ""
		}
		return v.Save(rec)
	})
}

// Home returns the volume that has the data directory of this volume's etcd.
func (v *Volume) Home() *Volume {
	settings, _ := v.Launcher.Etcd()
	return cmp.Or(v.Launcher.VolumeOf(settings.DataDir), v)
}

// Scratch is where a restored member is built: at the volume's root, which etcd does not see.
func (v *Volume) Scratch() string {
	return filepath.Join(v.Request.Staging, "mountgate-restore"+etcddir.Unfinished)
}
