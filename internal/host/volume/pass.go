package volume

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/continuity/sysx"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// UntilDone is the limit of a pass whose process ends with it. That would kill a long mkfs or e2fsck.
const UntilDone = time.Duration(math.MaxInt64)

// Standing looks at the volume, and does nothing about it.
func (v *Volume) Standing(ctx context.Context) Standing {
	rec, err := v.Load()
	if err != nil {
		return Standing{} // a pass reports it
	}
	f := v.Look(ctx, rec)
	return standingOf(Next(rec, f), f)
}

// Pass takes the steps that Next decides on, until it decides on none. It waits
// for each up to limit, after which the step goes on alone. The error is nil if
// the gate is open or has been released.
func (v *Volume) Pass(ctx context.Context, limit time.Duration) (mounter.Report, error) {
	report, _, err := v.pass(ctx, limit, retry.Forever)
	return report, err
}

// MayStart is a pass for a start of etcd that waits. pid is its process, or 0. A member that cannot be checked does not start.
func (v *Volume) MayStart(ctx context.Context, pid int) (d Decision, mayStart bool) {
	settings, _ := etcd.FromProcess(pid) // then it goes by the launcher's
	v.starting = &settings
	retry.Until(ctx, 10*time.Millisecond, gate.StartWaits, func() bool {
		// A procedure has the lock for as long as it moves the data, and must not find this start waiting at its end.
		if d.Phase, d.Cause = v.Recorded(); d.Phase == Moving {
			return true
		}
		var err error
		_, d, err = v.pass(ctx, gate.StartWaits, 50*time.Millisecond)
		d.Cause = cmp.Or(d.Cause, err)
		return !state.IsLocked(err) && !errors.Is(err, errHangs)
	})
	return d, d.Phase == Released || slices.Contains([]Permit{MayStart, HandsOff, NotYetOurs}, d.Permit)
}

func (v *Volume) pass(ctx context.Context, limit, lockTimeout time.Duration) (report mounter.Report, d Decision, err error) {
	report = mounter.Report{ID: v.Config.Name}
	err = v.lockedWithin(ctx, lockTimeout, func(rec *state.HostRecord) error {
		v.peers = &gate.PeerCache{}
		f := v.Look(ctx, rec)
		d = Next(rec, f)
		if d.Step != Rest && !f.Verified {
			// A stale link would come alive with the staging mount, before dataDir is ready.
			if err := v.Launcher.Follow(ctx, standingOf(d, f)); err != nil {
				klog.ErrorS(err, "Cannot withdraw the manifest; the seal alone holds etcd back", "volume", f.Name)
			}
		}
		for d.Step != Rest {
			failure := v.take(ctx, d.Step, f, limit)
			f = v.Look(ctx, rec)
			f.Done, f.Failure = d.Step, failure
			if d = Next(rec, f); d.Phase == Open {
				klog.InfoS("The gate is open", "volume", f.Name, "dataDir", f.DataDir)
			}
		}
		v.noteCause(rec, f, d)
		report = v.describe(rec, f, d)
		if r := report.Refusal; r != nil && (d.Permit == MayNotStart || d.Permit == MustStop) && ctx.Err() == nil && !v.isBeingSetUp(ctx, f) {
			v.Log.NoteGate(f.Name, string(r.Reason), r.Found)
		} else if d.Phase == Open {
			v.Log.NoteGate(f.Name, "", "")
		}
		return errors.Join(d.Cause, v.Launcher.Follow(ctx, standingOf(d, f)))
	})
	if report.State == "" && err != nil {
		report.Warnings = append(report.Warnings, gate.CheckFailure(err.Error()))
	}
	return report, d, err
}

// isBeingSetUp is false after a setup that has been killed, or has failed. One that runs meets a disk that is not yet the volume's, which is no hold.
func (v *Volume) isBeingSetUp(ctx context.Context, f Facts) bool {
	if !f.Record.Recovery.Setup.Begun {
		return false
	}
	unlock, err := v.Record().LockProcedure(ctx, 0)
	if err == nil {
		unlock()
	}
	return state.IsLocked(err)
}

// noteCause counts a refusal of our own, and keeps for status an error that it could not see for itself.
func (v *Volume) noteCause(rec *state.HostRecord, f Facts, d Decision) {
	rec.Failure = ""
	switch refusal, refused := errors.AsType[*mounter.Refusal](d.Cause); {
	case refused && !errors.Is(d.Cause, f.Failure):
		v.Refused(refusal)
	case !refused && d.Cause != nil && !errors.Is(d.Cause, errHangs):
		rec.Failure = d.Cause.Error()
	}
	if err := v.Save(rec); err != nil {
		klog.ErrorS(err, "Cannot save the volume's record", "volume", f.Name)
	}
}

func (v *Volume) take(ctx context.Context, step Step, f Facts, limit time.Duration) error {
	ctx, stop := context.WithTimeout(ctx, limit)
	defer stop()
	switch step {
	case LeaveFormer:
		// Whatever still names that directory must fail there, and not start empty.
		err := record.Update(ctx, v.Record(), func(r *record.Record) { r.Host.Seals = slices.Compact(append(r.Host.Seals, f.Former)) })
		if err != nil {
			return err
		}
		return v.Node.Disks.Withhold(ctx, f.Name, f.Former)
	case Mount:
		if err := mounter.Seal(f.DataDir); err != nil {
			return err
		}
		return v.Stage(ctx, v.requestFor(f))
	case Thaw:
		return f.Dirs.Thaw()
	case Freeze:
		return f.Dirs.Freeze()
	case Sweep:
		return f.Dirs.Sweep()
	default:
		if err := InheritLabel(f); err != nil {
			klog.ErrorS(err, "Cannot give the new directory the SELinux label of the bare one; run restorecon on it", "dataDir", f.DataDir)
		}
		return v.Node.Disks.Publish(ctx, v.requestFor(f), mounter.Target{Path: f.DataDir})
	}
}

// Stage lets changed mount options wait for the next boot.
func (v *Volume) Stage(ctx context.Context, request mounter.Volume) error {
	if err := v.Node.Disks.Stage(ctx, request); !mounter.RefusedFor(err, mounter.OptionsDiffer) {
		return v.NameRejoin(ctx, err)
	}
	return nil
}

// requestFor goes by the mounted device if its link is gone: that must not keep
// a running etcd's mounts from being restored.
func (v *Volume) requestFor(f Facts) mounter.Volume {
	request := v.Request
	if !f.Running || f.condemned() || blockdev.NumberAt(f.Device) == f.Report.Device {
		return request
	}
	if device, err := blockdev.OpenNumber(f.Report.Device); err == nil {
		request.Devices = []string{device.Node}
		device.Close()
	}
	return request
}

// InheritLabel gives a new, empty directory the label that the system chose for dataDir.
func InheritLabel(f Facts) error {
	shown := filepath.Join(f.Report.Staging, f.Report.Subdir)
	if entries, err := os.ReadDir(shown); f.Report.Usage == nil || f.Flagged || len(entries) > 0 || err != nil {
		return nil // Publish reports what is wrong with it
	}
	bare, err := kmount.OpenBare(f.DataDir)
	if err != nil || bare.File == nil {
		return err
	}
	defer bare.Close()
	label, _ := bare.Xattr(treecopy.Label)
	if current, _ := sysx.Getxattr(shown, treecopy.Label); label == nil || slices.Equal(current, label) {
		return nil
	}
	return sysx.Setxattr(shown, treecopy.Label, label, 0)
}
