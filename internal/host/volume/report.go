package volume

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure"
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
	case d.Cause == nil:
		r.Refusal = nil
	case refused:
		r.State, r.Refusal = mounter.StateShut, refusal
	case errors.Is(d.Cause, errHangs): // the gate has warned of it
	case f.Unsure != nil && r.State == mounter.StateOpen:
		r.Refusal, r.Warnings = nil, append(r.Warnings, gate.CheckFailure(d.Cause.Error()))
	default:
		r.State, r.Refusal = mounter.StateShut, f.Refusal(GateFailed, d.Cause.Error(), "Fix the cause; it is tried again")
	}
	f.AddTo(&r)
	if f.Holds && f.Flagged {
		r.Checks = append(r.Checks, mounter.Check{Name: "hold", OK: true, Detail: "etcd's directory is immutable, so that no etcd starts there and nothing can be put in"})
	}
	if d.Phase == Paused {
		r.Warn(PausedWarning, "nothing is repaired, mounted or withdrawn, also after a reboot", "When you are done, run: "+words.Command("resume", f.Name))
	}
	if f.Verified && blockdev.NumberAt(f.Device) != r.Device {
		r.Warn(DeviceMoved, f.Device+" no longer leads to the disk that is mounted", "Correct it before the next boot, which would be refused")
	}
	if f.Verified || d.Phase == Released {
		describeLeftBehind(&r, rec, f)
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

// describeLeftBehind warns of what has been set aside, hidden or kept sealed on the root disk.
func describeLeftBehind(r *mounter.Report, rec *state.HostRecord, f Facts) {
	for _, path := range setAside(rec, f.DataDir) {
		r.Warn(OriginalKept, path+" holds what mountgate has set aside, maybe with every Secret", "Once etcd is healthy, delete it: rm -r "+words.Quote(path))
	}
	for _, path := range f.Record.Host.Seals {
		if at, _ := kmount.Look(path); at.Sealed {
			r.Warn(SealKept, path+" was dataDir, and stays sealed so that no etcd starts empty there",
				fmt.Sprintf("Once nothing names it, run: chattr -i %s && rmdir %[1]s", words.Quote(path)))
		}
	}
	if hidden, _ := HiddenBy(f.DataDir); len(hidden) > 0 && f.Verified {
		r.Warn(HiddenFiles, fmt.Sprintf("the mount at %s hides %q", f.DataDir, hidden[:min(len(hidden), 3)]),
			"They do no harm, and release sets them aside. To reach them, bind the parent elsewhere: mount --bind "+words.Quote(filepath.Dir(f.DataDir))+" /mnt")
	}
}

// The marks in the names of what is set aside beside dataDir.
const (
	OriginalMark = ".before-mountgate-"
	HiddenMark   = ".hidden-by-mountgate-"
)

func setAside(rec *state.HostRecord, dataDir string) []string {
	found := slices.Concat(paths.WithPrefix(dataDir+OriginalMark), paths.WithPrefix(dataDir+HiddenMark))
	if paths.IsThere(rec.Original) && !slices.Contains(found, rec.Original) { // dataDir has changed since
		return append(found, rec.Original)
	}
	return found
}

// HiddenBy lists the bare directory under any mount at path.
func HiddenBy(path string) ([]string, error) {
	bare, err := kmount.OpenBare(path)
	if err != nil || bare.File == nil {
		return nil, err
	}
	defer bare.Close()
	names, err := bare.File.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (v *Volume) describeRecovery(report *mounter.Report, f Facts, d Decision) {
	r := f.Record.Recovery
	for _, command := range underway(r) {
		if d.Phase != Moving {
			report.Warn(RecoveryUnfinished, "a "+command+" is running, or has been interrupted", "If it has, run it again: "+words.Command(command, f.Name))
		}
	}
	if f.Report.Usage != nil && d.Phase != Moving && r.Restore == (record.Restore{}) && paths.IsThere(v.Scratch()) {
		report.Warn(RecoveryUnfinished, "a restore is running, or was interrupted before it changed anything, and has a copy of its snapshot, with every Secret, in "+v.Scratch(),
			"If it was interrupted, run it again, or delete that: rm -r "+words.Quote(v.Scratch()))
	}
	if r.Obstacle != nil && d.Phase != Open && v.OnLoss == record.AutoRejoin {
		report.Warnings = append(report.Warnings, *r.Obstacle)
	}
	if settings, err := v.Etcd(f.Record, f.Running); err == nil && f.Verified && settings.Under(f.DataDir) != "" {
		for _, path := range procedure.SetAsideOf(settings) {
			report.Warn(OriginalKept, path+" holds a member that has been replaced, with every Secret", "Once etcd is healthy, delete it: rm -r "+words.Quote(path))
		}
	}
}
