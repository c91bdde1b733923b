package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// StateReleased is the state of a volume that the gate no longer serves.
const StateReleased = mounter.State(Released)

// Status verifies the volume now, and repairs nothing.
func (v *Volume) Status(ctx context.Context) (mounter.Report, error) {
	rec, err := v.load()
	v.hearing = &hearing{}
	v.readDirs(ctx, dirAnswersWithin, "")
	f := v.look(ctx, rec)
	if Next(rec, f).Step != Rest && !f.Verified {
		f.Failure = v.wouldFail(ctx, rec, f)
	}
	f.Done = StopEtcd
	report := v.describe(rec, f, Next(rec, f))
	if f.Verified && rec.Failure != "" {
		report.Warnings = append(report.Warnings, checkFailed("the daemon's last pass failed: "+rec.Failure))
	}
	return report, err
}

// wouldFail returns the cause that holds now. The recorded one may be old: no
// daemon may be running, or the root disk may be too full for it to write.
func (v *Volume) wouldFail(ctx context.Context, rec *state.HostRecord, f Facts) error {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	_, err := v.Gate.Examine(ctx, v.requestFor(f))
	recorded := f.Report.Refusal
	ofTheDisk := []mounter.Reason{
		mounter.DeviceMissing, mounter.NotBlockDevice, mounter.Unreadable, mounter.DeviceBusy,
		mounter.WrongDisk, mounter.WrongFSType, mounter.DiskBlank, mounter.Unrecognized,
	}
	switch {
	case mounter.RefusedFor(err, ofTheDisk...):
		return v.nameRejoin(err)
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
	warn := func(reason mounter.Reason, found, next string) {
		r.Warnings = append(r.Warnings, mounter.Warning{Reason: reason, Found: found, Next: next})
	}
	// The host gate runs in kubelet's own mount namespace.
	r.Warnings = slices.DeleteFunc(slices.Clone(r.Warnings), func(w mounter.Warning) bool { return w.Reason == mounter.NotShared })
	refusal, refused := errors.AsType[*mounter.Refusal](d.Cause)
	switch {
	case d.Phase == Released:
		r.State, r.Refusal, r.Warnings = StateReleased, nil, nil
		r.Checks = []mounter.Check{{Name: "released", OK: true, Detail: "etcd's data lies in " + f.DataDir + "; the disk keeps an old copy, in *" + etcddir.Released + "*"}}
	case d.Cause == nil:
		r.Refusal = nil
	case refused:
		r.State, r.Refusal = mounter.StateShut, refusal
	case errors.Is(d.Cause, errHangs): // the gate has warned of it
	case f.Unsure != nil && r.State == mounter.StateOpen:
		r.Refusal, r.Warnings = nil, append(r.Warnings, checkFailed(d.Cause.Error()))
	default:
		r.State, r.Refusal = mounter.StateShut, f.refusal(GateFailed, d.Cause.Error(), "Cure the cause; it is tried again")
	}
	f.addTo(&r)
	if f.Holds && f.Flagged {
		r.Checks = append(r.Checks, mounter.Check{Name: "hold", OK: true, Detail: "etcd's directory is immutable, so that no etcd starts there and nothing can be put in"})
	}
	if d.Phase == Paused {
		warn(PausedWarning, "nothing is repaired, mounted or withdrawn, also after a reboot", "When you are done, run: "+words.Command("resume", f.Name))
	}
	if f.Verified && blockdev.NumberAt(f.Device) != r.Device {
		warn(DeviceMoved, f.Device+" no longer leads to the disk that is mounted", "Correct it before the next boot, which would be refused")
	}
	if f.Verified || d.Phase == Released {
		r.Warnings = append(r.Warnings, v.leftBehind(rec, f)...)
	}
	if d.Phase != Released {
		r.Checks = append(r.Checks, v.describeEtcd(f))
		v.describeRecovery(&r, f, d)
		v.describeBackups(&r)
	}
	return r
}

func (v *Volume) describeEtcd(f Facts) mounter.Check {
	check := mounter.Check{Name: "settings", OK: true}
	if settings, err := v.etcd(f.Running); err != nil {
		check.Detail = "where etcd keeps its data is unknown: " + err.Error()
	} else {
		check.Detail = fmt.Sprintf("etcd %s keeps its data in %s, going by %s", settings.Name, settings.DataDir, settings.Source)
	}
	return check
}

// leftBehind warns of what has been set aside, hidden or kept sealed on the root disk.
func (v *Volume) leftBehind(rec *state.HostRecord, f Facts) (warnings []mounter.Warning) {
	for _, path := range setAside(rec, f.DataDir) {
		warnings = append(warnings, mounter.Warning{
			Reason: OriginalKept, Found: path + " holds what mountgate has set aside, maybe with every Secret", Next: "Once etcd is healthy, delete it: rm -r " + words.Quote(path),
		})
	}
	m, _ := v.memories.Load(f.Name)
	for _, path := range m.Seals {
		if at, _ := kmount.Look(path); at.Sealed {
			warnings = append(warnings, mounter.Warning{
				Reason: SealKept, Found: path + " was dataDir, and stays sealed so that no etcd starts empty there",
				Next: fmt.Sprintf("Once nothing names it, run: chattr -i %s && rmdir %[1]s", words.Quote(path)),
			})
		}
	}
	if hidden, _ := hiddenBy(f.DataDir); len(hidden) > 0 && f.Verified {
		warnings = append(warnings, mounter.Warning{
			Reason: HiddenFiles, Found: fmt.Sprintf("the mount at %s hides %q", f.DataDir, hidden[:min(len(hidden), 3)]),
			Next: "They do no harm, and release sets them aside. To reach them, bind the parent elsewhere: mount --bind " + words.Quote(filepath.Dir(f.DataDir)) + " /mnt",
		})
	}
	return warnings
}

// The marks in the names of what is set aside beside dataDir.
const originalMark, hiddenMark = ".before-mountgate-", ".hidden-by-mountgate-"

func setAside(rec *state.HostRecord, dataDir string) (paths []string) {
	if _, err := os.Lstat(rec.Original); err == nil {
		paths = append(paths, rec.Original)
	}
	entries, _ := os.ReadDir(filepath.Dir(dataDir))
	for _, e := range entries {
		path := filepath.Join(filepath.Dir(dataDir), e.Name())
		if path != rec.Original && (strings.HasPrefix(path, dataDir+originalMark) || strings.HasPrefix(path, dataDir+hiddenMark)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// hiddenBy lists the bare directory under any mount at path.
func hiddenBy(path string) ([]string, error) {
	bare, err := kmount.OpenBare(path)
	if err != nil || bare.File == nil {
		return nil, err
	}
	defer bare.Close()
	names, err := bare.File.Readdirnames(0)
	slices.Sort(names)
	return names, err
}
