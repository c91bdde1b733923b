package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The directories that a rejoin or a restore replaces, and the disks under them.

// part is member/ in etcd's data directory, or a directory that is given over to its log.
type part struct {
	// path is where the operator sees it.
	path string
	// volume is nil for a log outside every gate. The rest is then zero.
	volume *Volume
	facts  Facts
	site   site
	// inside is the path below the published directory.
	inside string
	// blank is the size of a disk that has yet to be formatted, or 0.
	blank int64
}

func (p *part) usable() bool { return p.volume != nil && p.blank == 0 }

// onDisk goes through staging, which is there even while nothing is published.
func (p *part) onDisk() string {
	if p.volume == nil {
		return p.path
	}
	return filepath.Join(p.site.Staging, p.site.Subdir, p.inside)
}

func (r *recoverer) findParts(ctx context.Context) (err error) {
	data, isHere := r.settings.DataDir.Under(r.DataDir)
	if home := r.Launcher.VolumeOf(r.settings.DataDir); !isHere && home != nil {
		return &obstacle{"etcd's data directory is on volume " + home.Config.Name, "This takes care of the log too: " + words.Command(r.command, home.Config.Name)}
	} else if !isHere {
		return &obstacle{fmt.Sprintf("etcd keeps its data in %s, outside this volume", r.settings.DataDir), "Point it at " + r.DataDir}
	}
	place := etcddir.PlaceAt(data)
	r.data = &part{path: filepath.Join(r.DataDir, data, "member"), volume: r.Volume, facts: r.Facts, inside: filepath.Join(data, "member")}
	log := r.settings.WALDir
	wal, walIsHere := log.Under(r.DataDir)
	if log != (etcd.Path{}) && wal != place.WAL {
		place.WAL = wal
		r.wal = &part{path: kmount.Resolve(log.Host), volume: r.Launcher.VolumeOf(log)}
	}
	if err := r.data.inspect(ctx, place); err != nil || r.wal == nil {
		return err
	}
	switch other := r.wal.volume; {
	case log.Host == "":
		return &obstacle{"etcd keeps its log in " + log.String(), "Put its --wal-dir on a hostPath"}
	case walIsHere:
		*r.wal = *r.data
		r.wal.path, r.wal.inside = kmount.Resolve(log.Host), wal
	case other != nil:
		rec, err := other.load()
		if phase := recordedPhase(rec); err != nil || phase != "" {
			return cmp.Or(err, error(&obstacle{"the log's volume " + other.Config.Name + " is " + string(phase), "See: mountgate status"}))
		}
		r.wal.facts = other.look(ctx, rec)
		r.wal.inside, _ = log.Under(r.wal.facts.DataDir)
		if err := r.wal.inspect(ctx, etcddir.Place{WAL: r.wal.inside}); err != nil {
			return err
		}
	}
	if at, _ := kmount.Look(r.wal.path); at.Mounted || r.wal.inside == "." || strings.HasPrefix(r.data.path, r.wal.path+"/") {
		return &obstacle{"etcd's --wal-dir is a mountpoint or its data directory, where it cannot create a log", "Make it a directory below that"}
	}
	return nil
}

// inspect settles that the part's disk is the volume's own and works, or is blank. It mounts the former.
func (p *part) inspect(ctx context.Context, place etcddir.Place) error {
	v, f := p.volume, p.facts
	if f.Unsure != nil {
		return f.Unsure
	} else if f.Dangling != "" || f.Leftover != "" || f.Former != "" || f.Misplaced != "" || len(f.Ungated) > 0 {
		f.Done = Mount
		return cmp.Or(Next(&state.HostRecord{}, f).Cause, error(notMounted(f, false)))
	}
	p.site.Place = place
	disk, err := v.Gate.Examine(ctx, v.Request)
	mayFormat := v.Request.Format != mounter.FormatNever && v.Request.FSUUID == uuid.Nil
	if err == nil && !disk.Blank {
		return p.stage(ctx)
	} else if err != nil && (!mayFormat || !mounter.RefusedFor(err, mounter.DiskBlank)) {
		return err
	}
	device, err := blockdev.Open(v.Config.Device)
	if err == nil {
		p.blank = device.Size
		device.Close()
	}
	return err
}

func (p *part) stage(ctx context.Context) error {
	v := p.volume
	if !p.facts.Verified || p.blank > 0 {
		if err := mounter.Seal(p.facts.DataDir); err != nil {
			return err
		} else if err := v.stage(ctx, v.Request); err != nil {
			return err
		}
	}
	report, err := v.inspect(ctx, v.Config.Name)
	if err != nil || report.Usage == nil || report.Subdir == "" {
		return errors.Join(err, fmt.Errorf("volume %s is not mounted, or its record could not be saved; see: mountgate status", v.Config.Name))
	}
	p.facts.Report, p.blank = report, 0
	p.site = site{Staging: report.Staging, Subdir: report.Subdir, Device: report.Device, Place: p.site.Place}
	return nil
}

// checkRoom goes by what a filesystem will leave of a blank disk.
func (p *part) checkRoom(need int64) error {
	if p.blank > 0 {
		return checkFits(p.path, need, p.blank/10*9)
	}
	free, err := treecopy.Free(nearest(p.onDisk()))
	if err != nil {
		return err
	}
	return checkFits(p.path, need, free)
}

func checkFree(path string, need int64) error {
	free, err := treecopy.Free(nearest(path))
	if err != nil {
		return err
	}
	return checkFits(path, need, free)
}

func checkFits(path string, need, free int64) error {
	if free >= need {
		return nil
	}
	return &obstacle{
		fmt.Sprintf("there is not enough space for %s: it needs %s, and the disk has %s free", path, words.Size(need), words.Size(free)),
		"Old data is never deleted for you: move it off the disk, or use a larger one",
	}
}

// logRoom is what etcd allocates for a new log: a segment, and the next.
const logRoom = 128_000_000

// checkRoom refuses unless the database and a log fit beside the old data. What an interrupted restore has left gives way.
func (r *recoverer) checkRoom(database int64) error {
	reusable, _ := treecopy.Size(r.scratch()) // there may be none
	err := r.data.checkRoom(database + logRoom - reusable)
	if err == nil && r.wal != nil && r.wal.volume != r.data.volume {
		return r.wal.checkRoom(logRoom)
	}
	return err
}

// describeParts says what will happen to the disks and the old data.
func (r *recoverer) describeParts() (text []string) {
	for _, p := range r.parts() {
		if _, err := os.Lstat(p.onDisk()); p.blank == 0 && err == nil {
			text = append(text, fmt.Sprintf("%s will be set aside as %s.", p.path, filepath.Base(p.path)+etcddir.SetAside+r.Time))
		} else if p.blank > 0 && (p == r.data || p.volume != r.data.volume) {
			text = append(text, fmt.Sprintf("The blank disk at %s (%s) will be FORMATTED, and become the disk of %s.", p.volume.Config.Device, words.Size(p.blank), p.volume.Config.Name))
		}
	}
	return text
}

// local reads the ids and the list of whatever member is here, running or not. It is zero on a blank disk.
func (r *recoverer) local() (found etcddir.Contents, _ error) {
	if r.data.blank > 0 {
		return found, nil
	}
	place := etcddir.PlaceAt(filepath.Dir(r.data.onDisk()))
	if r.wal != nil && r.wal.blank == 0 {
		place.WAL = r.wal.onDisk()
	}
	outline, err := fromRoot(place).OutlineBelow(etcddir.Here)
	if err != nil {
		return found, err
	}
	return outline.Follow(&etcddir.Cursor{})
}

// fromRoot turns a place of absolute paths into one below "/", with no link on the way.
func fromRoot(place etcddir.Place) etcddir.Place {
	return etcddir.Place{Data: filepath.Join(".", kmount.Resolve(place.Data)), WAL: filepath.Join(".", kmount.Resolve(place.WAL))}
}

// takeBlankDisks formats. It comes after the intent, or a gate that only warns would open on the empty disk.
func (r *recoverer) takeBlankDisks(ctx context.Context) error {
	for _, p := range r.parts() {
		if p == r.wal && p.volume == r.data.volume {
			p.facts, p.site, p.blank = r.data.facts, r.data.site, 0
		}
		if p.blank > 0 {
			r.Dialog.Say("Formatting " + p.volume.Config.Device + ".")
			if err := r.withLockOf(ctx, p, func() error { return p.format(ctx) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *part) format(ctx context.Context) error {
	v, name := p.volume, p.volume.Config.Name
	if _, err := v.Gate.Examine(ctx, v.Request); mounter.RefusedFor(err, mounter.DiskBlank) {
		if err := v.Gate.Withhold(ctx, name, p.facts.DataDir); err != nil {
			return err
		}
		// A dead disk may never be let go of. Forget refuses if the old one still works.
		unstaged := v.Gate.Unstage(ctx, name, v.Request.Staging)
		if err := v.Node.Forget(ctx, name, func(uuid.UUID) error { return nil }); err != nil {
			return cmp.Or(unstaged, err)
		}
	}
	if err := p.stage(ctx); err != nil {
		return err
	}
	p.facts.Flagged = false
	return inheritLabel(p.facts)
}

// withLockOf keeps the daemon off another volume than the one that the procedure has locked.
func (r *recoverer) withLockOf(ctx context.Context, p *part, work func() error) error {
	if p.volume == nil || p.volume == r.Volume {
		return work()
	}
	return p.volume.locked(ctx, func(*state.HostRecord) error { return work() })
}
