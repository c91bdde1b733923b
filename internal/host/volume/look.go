package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

var errHangs = errors.New("the disk has not answered a check; see dmesg")

// look gathers the facts that Next needs, and brings the memory of the member up to date.
func (v *Volume) look(ctx context.Context, rec *state.HostRecord) Facts {
	f := Facts{Name: v.Config.Name, Device: v.Config.Device, Finisher: v.finisher(rec.Moving)}
	if err := v.gather(ctx, &f); err != nil {
		f.Unsure, f.Verified = fmt.Errorf("volume %s could not be checked: %w", f.Name, err), false
	}
	f.Report.ID, f.Report.DevicePath = f.Name, f.Device
	inService := f.Unsure == nil && rec.Moving == "" && !rec.Released
	lossKnown := false
	m := v.update(f.Name, func(m *memory) {
		if lossKnown = m.Lost != ""; inService {
			v.memorize(m, &f)
		}
	})
	if inService && !f.Verified && f.Report.Usage != nil {
		f.Misplaced, f.Unsure = v.findMisplaced(m.Shown, f)
	}
	m.warn(&f.Report)
	if f.Report.Usage == nil {
		v.forgetReading(f.Name)
	} else if inService && f.Unsure == nil && f.Misplaced == "" && len(f.Ungated) == 0 {
		v.lookAtMember(ctx, rec, &f, lossKnown)
	}
	return f
}

func (v *Volume) lookAtMember(ctx context.Context, rec *state.HostRecord, f *Facts, lossKnown bool) {
	settings, _ := v.etcd(f.Running) // unknown is an answer
	var err error
	f.Finding, err = v.examine(ctx, subject{
		Report: f.Report, policy: v.OnLoss, paused: rec.Paused, lossKnown: lossKnown,
		settings: settings, dataDir: f.DataDir, newManifest: v.Launcher.IsNew(), hearing: v.hearing,
	})
	if f.rolledForward {
		v.acknowledge(&f.Report, mounter.Rollback)
	}
	// An etcd whose files were deleted under it shows only in the kernel's list of locks.
	if err == nil && f.Holds && !f.Running {
		f.Running, err = etcddir.LockedOn(f.Report.Device)
	}
	if err != nil && v.OnLoss.holds() {
		f.Unsure, f.Verified = fmt.Errorf("volume %s could not be checked: %w", f.Name, err), false
	} else if err != nil {
		f.Report.Warnings = append(f.Report.Warnings, checkFailed(err.Error()))
	}
}

func (v *Volume) gather(ctx context.Context, f *Facts) error {
	var linkErr, err error
	f.DataDir, f.Dangling, linkErr = kmount.Follow(v.Config.DataDir)
	if f.Report, err = v.inspect(ctx, f.Name); errors.Is(err, mounter.ErrUnknownVolume) {
		err = nil
	}
	r := f.Report
	if err := errors.Join(linkErr, err); err != nil {
		return err
	} else if r.Staging != "" && len(r.Checks) == 0 {
		return errHangs
	}
	f.Running = r.Members.Running() != nil
	if f.Verified = r.State == mounter.StateOpen && slices.Equal(r.Targets, []string{f.DataDir}); f.Verified {
		return nil
	}
	if i := slices.IndexFunc(r.Targets, func(path string) bool { return path != f.DataDir }); i >= 0 {
		settings, _ := v.Launcher.Etcd() // if they are not known, the seal holds
		f.Former, f.FormerInUse = r.Targets[i], settings.Under(r.Targets[i]) != "" && settings.Under(f.DataDir) == ""
	}
	if err := f.lookAtDataDir(); err != nil {
		return err
	}
	// With our mounts gone, only the kernel's list of locks shows a container's etcd.
	var locked bool
	if r.Device != 0 && r.Usage == nil {
		locked, err = etcddir.LockedOn(r.Device)
	}
	f.Running = f.Running || locked || f.Ungated.Running() != nil
	return err
}

// lookAtDataDir finds what dataDir shows that the gate has not put there.
func (f *Facts) lookAtDataDir() error {
	at, err := kmount.Look(f.DataDir)
	if err != nil || at.Broken || at.Mounted && slices.Contains(f.Report.Targets, f.DataDir) {
		return err
	}
	own := blockdev.NumberAt(f.Device)
	switch {
	case at.Mounted && at.Device == own:
		f.UngatedOn = OwnDisk
	case at.Mounted:
		f.UngatedOn = OtherDisk
	case deviceUnder(f.DataDir) == own && own != 0:
		table, err := kmount.TableOf(0)
		if err != nil {
			return err
		}
		place := table.PlaceOf(f.DataDir)
		f.Leftover, f.LeftoverSubdir = place.Mountpoint, filepath.Join(".", place.Inside)
	}
	f.Ungated, err = findThroughLinks(f.DataDir)
	return err
}

// deviceUnder returns the device that holds path, or would if it were created.
func deviceUnder(path string) uint64 {
	at, _ := kmount.Look(nearest(path))
	return at.Device
}

// nearest returns the deepest directory on the way to path that exists.
func nearest(path string) string {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nearest(filepath.Dir(path))
	}
	return path
}

// findThroughLinks also finds a member that etcd reaches by a link in dir, which a mount would hide as well.
func findThroughLinks(dir string) (etcddir.Members, error) {
	entries, _ := os.ReadDir(dir) // Find reports the error
	var links []string
	for _, e := range entries {
		if e.Type() == fs.ModeSymlink && e.Name() != "member" {
			links = append(links, e.Name())
		}
	}
	return etcddir.Find(dir, links...)
}

func (v *Volume) memorize(m *memory, f *Facts) {
	r := &f.Report
	switch {
	case f.Verified:
		m.Shown = mapping{Subdir: r.Subdir, DataDir: f.DataDir}
		m.Seals = slices.DeleteFunc(m.Seals, func(path string) bool { return path == f.DataDir })
		declared, _ := v.Launcher.Etcd()
		v.follow(m, r, sight{members: r.Members, etcdAt: declared.Under(f.DataDir), ca: fingerprint(declared)})
		m.sawRunning(r.Members)
		if declared.Embedder != "" && len(declared.ClientURLs) > 0 {
			m.Embedded = declared
		}
	case m.Shown == mapping{} && len(r.Targets) > 0: // an earlier release opened it
		m.Shown = mapping{Subdir: r.Subdir, DataDir: r.Targets[0]}
	case m.Member == nil && f.notYetOurs():
		m.Member = idsOf(sight{members: f.Ungated}.inUse())
		m.sawRunning(f.Ungated)
	}
}

// sawRunning remembers the settings of an etcd that can be seen at work.
func (m *memory) sawRunning(members etcddir.Members) {
	if running := members.Main().Running(); running != nil && running.Holder != 0 {
		if settings, err := etcd.FromProcess(running.Holder); err == nil {
			m.Etcd = settings
		}
	}
}

// etcd is the one answer to where the volume's etcd keeps its data. It prefers
// the running process, then what would start it, and then how it last ran.
func (v *Volume) etcd(running bool) (etcd.Settings, error) {
	m, _ := v.memories.Load(v.Config.Name)
	declared, err := v.Launcher.Etcd()
	switch {
	case m.Etcd.Source == "", err == nil && !running:
		return declared, err
	case !running:
		m.Etcd.Source = "how it last ran"
	}
	m.Etcd.Client = declared.Client
	return m.Etcd, nil
}

// findMisplaced returns a member that etcd could see before a change of subdir or dataDir, and could not now.
func (v *Volume) findMisplaced(before mapping, f Facts) (string, error) {
	if before == (mapping{}) || before == (mapping{Subdir: f.Report.Subdir, DataDir: f.DataDir}) {
		return "", nil
	}
	old, err := etcddir.Find(filepath.Join(f.Report.Staging, before.Subdir))
	if len(old) == 0 {
		return "", err
	}
	settings, _ := v.etcd(false)
	oldPath, _ := kmount.Below(f.DataDir, filepath.Join(before.DataDir, old.Likeliest().Path)) // outside, it stays sealed
	if path := cmp.Or(settings.Under(f.DataDir), oldPath); path != "" && f.Report.Members.At(path) == nil {
		return filepath.Join(before.Subdir, old.Likeliest().Path), nil
	}
	return "", nil
}
