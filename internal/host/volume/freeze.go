package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// The kernel's part in a hold. etcd writes to its data directory at every start,
// and never afterwards, so an immutable one stops a start and disturbs no running etcd.

// site is a member's place on a staged volume.
type site struct {
	Staging, Subdir string
	Device          uint64
	etcddir.Place
}

// way lists the directories that may get the flag, from the one that is shown down
// to etcd's own. The volume's root takes the gate's probe, so member/ stands in for it.
func (s site) way() (dirs []string) {
	dir := s.Subdir
	if dir != "." {
		dirs = append(dirs, dir)
	}
	for name := range strings.SplitSeq(cmp.Or(s.Data, s.WAL), "/") {
		if name != "." {
			dir = filepath.Join(dir, name)
			dirs = append(dirs, dir)
		}
	}
	if len(dirs) == 0 {
		return []string{"member"}
	}
	return dirs
}

// along runs work on those directories of the way that exist, and on no other filesystem.
func (s site) along(work func(root *kmount.Dir, dirs []*kmount.Dir) error) error {
	root, err := kmount.Open(s.Staging)
	if err != nil {
		return err
	}
	defer root.Close()
	if !root.Mounted || root.Broken || root.Device != s.Device {
		return fmt.Errorf("%s lost its mount meanwhile", s.Staging)
	}
	var dirs []*kmount.Dir
	for _, path := range s.way() {
		dir, err := root.Sub(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			break
		} else if err != nil {
			return err
		}
		defer dir.Close()
		dirs = append(dirs, dir)
	}
	return work(root, dirs)
}

// flags reports whether the deepest directory is immutable, and whether any is.
func (s site) flags() (frozen, flagged bool, err error) {
	err = s.along(func(_ *kmount.Dir, dirs []*kmount.Dir) error {
		for _, dir := range dirs {
			frozen, flagged = dir.Sealed, flagged || dir.Sealed
		}
		return nil
	})
	return frozen, flagged, err
}

func (s site) freeze() error {
	return s.along(func(root *kmount.Dir, dirs []*kmount.Dir) error {
		if len(dirs) == 0 {
			if err := unix.Mkdirat(root.Fd(), s.way()[0], 0o700); err != nil {
				return &os.PathError{Op: "create", Path: filepath.Join(root.Path, s.way()[0]), Err: err}
			}
			return s.freeze()
		}
		return dirs[len(dirs)-1].SetSealed(true)
	})
}

func (s site) thaw() error {
	return s.along(func(root *kmount.Dir, dirs []*kmount.Dir) (err error) {
		for _, dir := range dirs {
			err = errors.Join(err, dir.SetSealed(false))
		}
		if s.Subdir == "." {
			_ = unix.Unlinkat(root.Fd(), s.way()[0], unix.AT_REMOVEDIR) // only if it is the empty one that freeze made
		}
		return errors.Join(err, root.File.Sync())
	})
}

// hasHusk finds an empty member/ in etcd's directory. A freeze that overtakes a wipe
// leaves one, and kubeadm will not join into a directory that is not empty.
func (s site) hasHusk() bool {
	dataDir := filepath.Join(s.Subdir, s.Data)
	entries, err := os.ReadDir(filepath.Join(s.Staging, dataDir, "member"))
	return err == nil && len(entries) == 0 && s.Data != "" && dataDir != "."
}

// sweep removes the husk. The flag is off for that one call.
func (s site) sweep() error {
	return s.along(func(_ *kmount.Dir, dirs []*kmount.Dir) error {
		if len(dirs) < len(s.way()) {
			return nil
		}
		dir := dirs[len(dirs)-1]
		return errors.Join(dir.SetSealed(false), unix.Unlinkat(dir.Fd(), "member", unix.AT_REMOVEDIR), dir.SetSealed(true))
	})
}

// stopIntruder kills the etcd that started on a loss, if that process still holds the member.
func (f Finding) stopIntruder() error {
	process, err := os.FindProcess(f.Intruder) // it is pinned from here on
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	now, err := f.site.OutlineBelow(f.top)
	if err != nil || now.Holder != f.Intruder {
		return err
	}
	return process.Kill()
}
