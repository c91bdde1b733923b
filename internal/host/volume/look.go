package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

var errHangs = errors.New("the disk has not answered a check; see dmesg")

// Look gathers the facts that Next needs, and brings the record up to date.
func (v *Volume) Look(ctx context.Context, rec *state.HostRecord) Facts {
	f := Facts{Name: v.Config.Name, Device: v.Config.Device}
	err := v.gather(ctx, &f)
	f.Report.ID, f.Report.DevicePath = f.Name, f.Device
	inService := err == nil && rec.Moving == "" && !rec.Released
	recordErr := v.remember(ctx, &f, inService)
	f.Finisher = finisher(rec.Moving, f.Record.Recovery.Setup)
	if inService && !f.Verified && f.Report.Usage != nil {
		f.Misplaced, err = v.findMisplaced(f)
	}
	if inService && err == nil && f.Report.Usage != nil && f.Misplaced == "" && len(f.Ungated) == 0 {
		recordErr = v.judge(ctx, rec, &f)
	}
	if v.OnLoss != record.Warn {
		err = errors.Join(err, recordErr)
	} else if recordErr != nil {
		f.Report.Warnings = append(f.Report.Warnings, gate.CheckFailure(recordErr.Error()))
	}
	if err != nil {
		f.Unsure, f.Verified = fmt.Errorf("volume %s could not be checked: %w", f.Name, err), false
	}
	return f
}

func (v *Volume) gather(ctx context.Context, f *Facts) error {
	var linkErr, err error
	f.DataDir, f.Dangling, linkErr = kmount.Follow(v.Config.DataDir)
	if f.Report, err = v.Node.Inspect(ctx, f.Name); errors.Is(err, mounter.ErrUnknownVolume) {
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
	case paths.DeviceUnder(f.DataDir) == own && own != 0:
		table, err := kmount.TableOf(0)
		if err != nil {
			return err
		}
		place := table.PlaceOf(f.DataDir)
		f.Leftover, f.LeftoverSubdir = place.Mountpoint, filepath.Join(".", place.Inside)
	}
	f.Ungated, err = gate.FindThroughLinks(f.DataDir)
	return err
}

// findMisplaced returns a member that etcd could see before a change of subdir or dataDir, and could not now.
func (v *Volume) findMisplaced(f Facts) (string, error) {
	before := f.Record.Host.Shown
	if before == (record.Mapping{}) || before == (record.Mapping{Subdir: f.Report.Subdir, DataDir: f.DataDir}) {
		return "", nil
	}
	old, err := etcddir.Find(filepath.Join(f.Report.Staging, before.Subdir))
	if len(old) == 0 {
		return "", err
	}
	settings, _ := v.Etcd(f.Record, false)
	oldPath, _ := kmount.Below(f.DataDir, filepath.Join(before.DataDir, old.Likeliest().Path)) // outside, it stays sealed
	if path := cmp.Or(settings.Under(f.DataDir), oldPath); path != "" && f.Report.Members.At(path) == nil {
		return filepath.Join(before.Subdir, old.Likeliest().Path), nil
	}
	return "", nil
}
