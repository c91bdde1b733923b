package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Status verifies the volume now, and repairs nothing.
func (v *Volume) Status(ctx context.Context) (mounter.Report, error) {
	rec, err := v.Load()
	v.peers = &gate.PeerCache{}
	v.Backups.ReadDirs(ctx, backup.DirWithin)
	f := v.Look(ctx, rec)
	if Next(rec, f).Step != Rest && !f.Verified {
		f.Failure = v.wouldFail(ctx, rec, f)
	}
	f.Done = Publish
	report := v.describe(rec, f, Next(rec, f))
	describeOldDisks(ctx, &report, rec)
	if f.Verified && rec.Failure != "" {
		report.Warnings = append(report.Warnings, gate.CheckFailure("the daemon's last pass failed: "+rec.Failure))
	}
	return report, err
}

// wouldFail returns the cause that holds now. The recorded one may be old: no
// daemon may be running, or the root disk may be too full for it to write.
func (v *Volume) wouldFail(ctx context.Context, rec *state.HostRecord, f Facts) error {
	ctx, stop := context.WithTimeout(ctx, gate.InspectWithin)
	defer stop()
	_, err := v.Node.Disks.Examine(ctx, v.requestFor(f))
	recorded := f.Report.Refusal
	ofTheDisk := []mounter.Reason{
		mounter.DeviceMissing, mounter.NotBlockDevice, mounter.Unreadable, mounter.DeviceBusy,
		mounter.WrongDisk, mounter.WrongFSType, mounter.DiskBlank, mounter.Unrecognized,
	}
	switch {
	case mounter.RefusedFor(err, ofTheDisk...):
		return v.NameRejoin(ctx, err)
	case rec.Failure != "":
		return errors.New(rec.Failure)
	case recorded == nil || recorded.Reason == mounter.MountLost || slices.Contains(ofTheDisk, recorded.Reason):
		return nil
	}
	return recorded
}

// describe turns a decision into the report that status, the journal and the metrics share.
func (v *Volume) describe(rec *state.HostRecord, f Facts, d Decision) mounter.Report {
	r := f.Report
	r.DropWarning(mounter.NotShared) // the host gate runs in kubelet's own mount namespace
	refusal, refused := errors.AsType[*mounter.Refusal](d.Cause)
	switch {
	case d.Phase == Released:
		r.State, r.Refusal, r.Warnings = status.StateReleased, nil, nil
		r.Checks = []mounter.Check{{Name: "released", OK: true, Detail: "etcd's data lies in " + f.DataDir + "; the disk keeps an old copy, in *" + etcddir.Released + "*"}}
		if rec.Retired {
			r.Checks[0] = mounter.Check{Name: "retired", OK: true, Detail: "this node has no member and no gate any more"}
		}
	case d.Cause == nil:
		r.Refusal = nil
	case refused:
		r.State, r.Refusal = mounter.StateShut, refusal
	case errors.Is(d.Cause, errHangs): // the gate has warned of it
	case f.Unsure != nil && r.State == mounter.StateOpen:
		r.Refusal, r.Warnings = nil, append(r.Warnings, gate.CheckFailure(d.Cause.Error()))
	default:
		r.State, r.Refusal = mounter.StateShut, f.Refusal(GateFailed, d.Cause.Error(), "Fix the cause; it is retried automatically")
	}
	f.AddTo(&r)
	if f.Holds && f.Flagged {
		r.Checks = append(r.Checks, mounter.Check{Name: "hold", OK: true, Detail: "etcd's directory is immutable, so that no etcd starts there and nothing can be put in"})
	}
	if d.Phase == Paused {
		r.Warn(PausedWarning, "nothing is repaired, mounted or withdrawn, also after a reboot", "When you are done, run: "+words.Command("resume", f.Name))
	}
	if f.MountedDevice() != f.Device {
		r.Warn(DeviceMoved, f.Device+" no longer leads to the disk that is mounted, which is "+f.MountedDevice(), "Correct it before the next boot, which would be refused")
	}
	if f.Verified || d.Phase == Released {
		v.describeLeftBehind(&r, rec, f)
	}
	if d.Phase != Released {
		r.Checks = append(r.Checks, v.describeEtcd(f))
		v.describeRecovery(&r, f, d)
		v.Backups.Describe(&r, v.Home().Config.Name == f.Name) // a volume with only the WAL needs no schedule
		capture.Describe(&r, v.History())
	}
	return r
}

func (v *Volume) describeEtcd(f Facts) mounter.Check {
	check := mounter.Check{Name: "settings", OK: true}
	if settings, err := v.Etcd(f.Record, f.Running); err != nil {
		check.Detail = "where etcd keeps its data is unknown: " + err.Error()
	} else {
		check.Detail = fmt.Sprintf("etcd %s keeps its data in %s, going by %s", settings.Name, settings.DataDir, settings.Source)
	}
	return check
}

func (v *Volume) describeRecovery(report *mounter.Report, f Facts, d Decision) {
	r := f.Record.Recovery
	for _, command := range underway(r) {
		if d.Phase != Moving {
			report.Warn(RecoveryUnfinished, "a "+command+" is running, or has been interrupted", "If it has, run it again: "+words.Command(command, f.Name))
		}
	}

	if r.Obstacle != nil && d.Phase != Open && v.OnLoss == record.AutoRejoin {
		report.Warnings = append(report.Warnings, *r.Obstacle)
	}

}
