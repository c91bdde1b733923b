package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The directories that a rejoin or a restore replaces, and the disks under them.

// part is member/ in etcd's data directory, or a directory that is given over to its WAL.
type part struct {
	procedure.Dir
	// volume is nil for a WAL outside every gate. The rest is then zero.
	volume *volume.Volume
	facts  volume.Facts
	dirs   gate.Dirs
}

func (s *site) findParts(ctx context.Context) (err error) {
	settings, launcher := s.member.Settings, s.Volume.Launcher
	data, isHere := settings.DataDir.Under(s.DataDir)
	if home := launcher.VolumeOf(settings.DataDir); !isHere && home != nil {
		return procedure.Obstacle("etcd's data directory is on volume "+home.Config.Name, "This covers the WAL too: "+words.Command(s.command, home.Config.Name))
	} else if !isHere {
		return procedure.Obstacle(fmt.Sprintf("etcd keeps its data in %s, outside this volume", settings.DataDir), "Point it at "+s.DataDir)
	}
	place, log := etcddir.PlaceAt(data), settings.WALDir
	wal, walIsHere := log.Under(s.DataDir)
	hasOwnDir := log != (etcd.Path{}) && wal != place.WAL
	if hasOwnDir {
		place.WAL = wal
	}
	s.data = &part{volume: s.Volume, facts: s.Facts}
	if err := s.data.inspect(ctx, place, filepath.Join(data, "member")); err != nil || !hasOwnDir {
		return err
	}
	switch other, path := launcher.VolumeOf(log), kmount.Resolve(log.Host); {
	case log.Host == "":
		return procedure.Obstacle("etcd keeps its WAL in "+log.String(), "Put its --wal-dir on a hostPath")
	case walIsHere:
		s.wal = new(*s.data)
		s.wal.Inside = wal
	case other == nil:
		s.wal = &part{Dir: procedure.DirAt(path)}
	default:
		rec, err := other.Load()
		if phase := volume.RecordedPhase(rec); err != nil || phase != "" {
			return cmp.Or(err, procedure.Obstacle("the WAL's volume "+other.Config.Name+" is "+string(phase), "See: mountgate status"))
		}
		s.wal = &part{volume: other, facts: other.Look(ctx, rec)}
		wal, _ = log.Under(s.wal.facts.DataDir)
		if err := s.wal.inspect(ctx, etcddir.Place{WAL: wal}, wal); err != nil {
			return err
		}
	}
	if at, _ := kmount.Look(s.wal.Shown()); at.Mounted || s.wal.Inside == "." || strings.HasPrefix(s.data.Shown(), s.wal.Shown()+"/") {
		return procedure.Obstacle("etcd's --wal-dir is a mountpoint or its data directory, where it cannot create a WAL", "Make it a directory below that")
	}
	return nil
}

// inspect settles that the part's disk is the volume's own and works, or is blank. It mounts the former.
func (p *part) inspect(ctx context.Context, place etcddir.Place, inside string) error {
	v := p.volume
	if err := p.facts.CheckMountable(); err != nil {
		return err
	}
	p.dirs.Place, p.Inside, p.SeenAt = place, inside, p.facts.DataDir
	disk, err := v.Node.Disks.Examine(ctx, v.Request)
	mayFormat := v.Request.Format != mounter.FormatNever && v.Request.FSUUID == uuid.Nil
	if err == nil && !disk.Blank {
		return p.stage(ctx)
	} else if missing, is := errors.AsType[*mounter.Refusal](err); is && mayFormat && missing.Reason == mounter.DeviceMissing {
		missing.Next += ". If it is dead, make a blank one the config's device, restart mountgate, and run this again"
		return err
	} else if err != nil && (!mayFormat || !mounter.RefusedFor(err, mounter.DiskBlank)) {
		return err
	}
	device, err := blockdev.Open(v.Config.Device)
	if err == nil {
		p.Blank = procedure.Disk{Volume: v.Config.Name, Path: v.Config.Device, Size: device.Size}
		device.Close()
	}
	return err
}

// stage has the part reached through staging, which is there even while nothing is published.
func (p *part) stage(ctx context.Context) error {
	v := p.volume
	if !p.facts.Verified || p.IsBlank() {
		if err := mounter.Seal(p.facts.DataDir); err != nil {
			return err
		} else if err := v.Stage(ctx, v.Request); err != nil {
			return err
		}
	}
	report, err := v.Node.Inspect(ctx, v.Config.Name)
	if err != nil || report.Usage == nil || report.Subdir == "" {
		return errors.Join(err, fmt.Errorf("volume %s is not mounted, or its record could not be saved; see: mountgate status", v.Config.Name))
	}
	p.facts.Report, p.dirs = report, gate.Dirs{Staging: report.Staging, Subdir: report.Subdir, Device: report.Device, Place: p.dirs.Place}
	p.Top, p.Device, p.Blank = p.dirs.Shown(), report.Device, procedure.Disk{}
	return nil
}

// Format comes after the intent, or a gate that only warns would open on the empty disk.
func (s *site) Format(ctx context.Context) error {
	for _, p := range s.gated() {
		if p.IsBlank() {
			s.Dialog.Say("Formatting " + p.Blank.Path + ".")
			if err := s.withLockOf(ctx, p, func() error { return p.format(ctx) }); err != nil {
				return err
			}
		}
	}
	if s.wal != nil && s.wal.volume == s.data.volume {
		inside := s.wal.Inside
		*s.wal = *s.data
		s.wal.Inside = inside
	}
	return nil
}

func (p *part) format(ctx context.Context) error {
	v, name := p.volume, p.volume.Config.Name
	if _, err := v.Node.Disks.Examine(ctx, v.Request); mounter.RefusedFor(err, mounter.DiskBlank) {
		if err := v.Node.Disks.Withhold(ctx, name, p.facts.DataDir); err != nil {
			return err
		}
		// A dead disk may never be let go of. Forget refuses if the old one still works.
		unstaged := v.Node.Disks.Unstage(ctx, name, v.Request.Staging)
		if err := v.Node.Forget(ctx, name, func(uuid.UUID) error { return nil }); err != nil {
			return cmp.Or(unstaged, err)
		}
	}
	if err := p.stage(ctx); err != nil {
		return err
	}
	p.facts.Flagged = false
	return volume.InheritLabel(p.facts)
}

// withLockOf keeps the daemon off another volume than the one that the procedure has locked.
func (s *site) withLockOf(ctx context.Context, p *part, work func() error) error {
	if p.volume == nil || p.volume == s.Volume {
		return work()
	}
	return p.volume.Locked(ctx, func(*state.HostRecord) error { return work() })
}

func (s *site) Change(ctx context.Context, dir *procedure.Dir, steps ...procedure.Action) error {
	p := s.data
	if dir != &p.Dir {
		p = s.wal
	}
	return s.withLockOf(ctx, p, func() error {
		for _, step := range slices.Insert(steps, 0, func(context.Context) error { return s.makeWay(p) }) {
			if err := p.thawed(ctx, step); err != nil {
				return err
			}
		}
		return s.data.dirs.Freeze()
	})
}

// thawed tries again if the daemon, which sees the member go, has set the flag meanwhile.
func (p *part) thawed(ctx context.Context, step procedure.Action) (err error) {
	if p.volume == nil {
		return step(ctx)
	}
	for range 5 {
		if err = p.dirs.Thaw(); err == nil {
			err = step(ctx)
		}
		if !errors.Is(err, unix.EPERM) {
			break
		}
	}
	return err
}

// makeWay makes the directories above a part. Those that are empty and root's, as on a new disk, become etcd's.
func (s *site) makeWay(p *part) error {
	if p.volume == nil {
		return nil
	}
	dir := p.Top
	for name := range strings.SplitSeq(p.Inside, "/") {
		if err := durable.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		uid, gid, known := s.member.Settings.Owner()
		if entries, _ := os.ReadDir(dir); known && len(entries) == 0 && paths.Stat(dir).Uid == 0 {
			if err := os.Chown(dir, uid, gid); err != nil {
				return err
			}
		} else if above := paths.Stat(filepath.Dir(dir)); len(entries) == 0 && above.Uid != 0 {
			if err := os.Chown(dir, int(above.Uid), int(above.Gid)); err != nil {
				return err
			}
		}
		dir = filepath.Join(dir, name)
	}
	return nil
}
