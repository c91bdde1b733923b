package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What commands have left behind on a node.

// The marks in the names of what is set aside beside dataDir.
const (
	OriginalMark = ".before-mountgate-"
	HiddenMark   = ".hidden-by-mountgate-"
)

// CopyDir lies at the disk's root, and holds a copy until its move is on record. No search looks into it.
const CopyDir = "mountgate-copy" + etcddir.Unfinished

// Leftovers lists the old copies of etcd's data that commands have set aside.
func (v *Volume) Leftovers(ctx context.Context) []string {
	rec, _ := v.Load() // CheckHealthy reports that
	return v.leftovers(rec, v.Look(ctx, rec))
}

func (v *Volume) leftovers(rec *state.HostRecord, f Facts) []string {
	found := leftovers.Dated(f.DataDir + OriginalMark)
	if paths.IsThere(rec.Original) && !slices.Contains(found, rec.Original) { // dataDir has changed since
		found = append(found, rec.Original)
	}
	if !f.Verified {
		return found
	}
	if settings, err := v.Etcd(f.Record, f.Running); err == nil && settings.Under(f.DataDir) != "" {
		found = append(found, leftovers.OfMember(settings)...)
	}
	found = append(found, leftovers.Dated(filepath.Join(f.Report.Staging, f.Report.Subdir)+etcddir.Released)...)
	if f.Record.Recovery.Restore == (record.Restore{}) { // so one that was killed has left them
		found = append(found, paths.WithPrefix(v.Scratch())...)
		found = append(found, paths.WithPrefix(filepath.Join(f.Report.Staging, "."+f.Name+"-restore-"))...)
	}
	return found
}

// CheckHealthy returns the cluster's id, if the gate is open, no command is unfinished, and etcd would take a write.
func (v *Volume) CheckHealthy(ctx context.Context) (clusterID string, _ error) {
	rec, err := v.Load()
	f := v.Look(ctx, rec)
	switch d, unfinished := Next(rec, f), v.Unfinished(ctx); {
	case err != nil:
		return "", err
	case unfinished != "":
		return "", errors.New("a " + unfinished + " has not finished")
	case d.Phase != Open:
		return "", errors.New("its gate is " + string(d.Phase))
	case f.Verdict != nil:
		return "", errors.New(f.Verdict.Found)
	}
	_, known, _ := v.Home().reach(ctx) // CheckServes has that error
	return cmp.Or(f.Files.ClusterID, known.ClusterID, v.clusterOfWAL(ctx)), v.CheckServes(ctx)
}

// clusterOfWAL is for a member whose ids lie on another volume.
func (v *Volume) clusterOfWAL(ctx context.Context) string {
	settings, _ := v.Launcher.Etcd() // then there is no such volume
	_, known, _ := cmp.Or(v.Launcher.VolumeOf(settings.WALDir), v).reach(ctx)
	return known.ClusterID
}

// describeLeftBehind warns of what has been set aside, hidden or kept sealed.
func (v *Volume) describeLeftBehind(r *mounter.Report, rec *state.HostRecord, f Facts) {
	for _, path := range v.leftovers(rec, f) {
		next := "Once etcd is healthy, run: " + words.Command("clean", f.Name)
		if rec.Released {
			next = "Once you no longer need it, run: rm -r " + words.Quote(path)
		}
		r.Warn(OriginalKept, path+" holds old data, with every Secret", next)
	}
	for _, path := range leftovers.Dated(f.DataDir + HiddenMark) {
		r.Warn(HiddenFiles, path+" holds files that the mount had hidden, and that no backup has", "If you do not need them, run: rm -r "+words.Quote(path))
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

// describeOldDisks is left to status, because a disk that was given up may hang.
func describeOldDisks(ctx context.Context, r *mounter.Report, rec *state.HostRecord) {
	if rec.Moving != "" { // the unfinished command may yet end on one of them
		return
	}
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	for _, old := range rec.OldDisks {
		if (old.FSUUID != r.FSUUID || rec.Released) && isStillThere(ctx, old) {
			r.Warn(OldDiskKept, "the old disk "+old.Device+holdsSecrets, howToErase(old))
		}
	}
}

const holdsSecrets = " still holds a copy of etcd's data, with every Secret"

func isStillThere(ctx context.Context, old state.DiskAt) bool {
	fsType, _ := hang.Await(ctx, func() (string, error) { return FilesystemOn(old), nil })
	return fsType != ""
}

func howToErase(old state.DiskAt) string {
	return "Before it leaves your hands, erase all of it: " + words.Erase(old.Device)
}

// DescribeOldDisk names a command that erases only if the device has that very filesystem now.
func DescribeOldDisk(ctx context.Context, old state.DiskAt) string {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	if !isStillThere(ctx, old) {
		return fmt.Sprintf("The old disk, with filesystem %s, is not found at %s. It may still hold every Secret.", old.FSUUID, old.Device)
	}
	return "The old disk " + old.Device + holdsSecrets + ". " + howToErase(old)
}

// MountedDevice is the config's device, unless that no longer leads to the disk that is mounted.
func (f Facts) MountedDevice() string {
	if !f.Verified || blockdev.NumberAt(f.Device) == f.Report.Device {
		return f.Device
	}
	return blockdev.NameOf(f.Report.Device)
}

// FilesystemOn returns the type of a disk's filesystem, or "" unless its device still has that very one.
func FilesystemOn(disk state.DiskAt) string {
	device, err := blockdev.Open(disk.Device)
	if err != nil {
		return ""
	}
	defer device.Close()
	if sb, _ := filesystem.ReadSuperblock(device); sb != nil && sb.UUID == disk.FSUUID {
		return sb.Type
	}
	return ""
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
