package gate

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
)

// The kernel's part in a hold. etcd writes to its data directory at every start,
// and never afterwards, so an immutable one stops a start and disturbs no running etcd.

// Flags is how a member's directories stand.
type Flags struct {
	// Frozen means that etcd cannot start there, and Flagged that some directory on its way is immutable.
	Frozen, Flagged bool
	// Leftovers means that a wipe or a start was cut short there. kubeadm will not join into a directory that is not empty.
	Leftovers bool
}

func (d Dirs) flags(running bool) (f Flags, err error) {
	if d.Staging == "" {
		f.Frozen = errors.Is(unix.Access(paths.Nearest(filepath.Join("/", d.Data)), unix.W_OK), unix.EPERM)
		return f, nil
	}
	err = d.along(func(_ *kmount.Dir, dirs []*kmount.Dir) error {
		for _, dir := range dirs {
			f.Frozen, f.Flagged = dir.Sealed, f.Flagged || dir.Sealed
		}
		return nil
	})
	// etcd adds segments to a WAL directory as it runs, so there the flag must wait until it has stopped.
	f.Frozen = f.Frozen || d.Data == "" && running
	if dataDir := filepath.Join(d.Shown(), d.Data); d.Data != "" && dataDir != d.Staging {
		entries, memberErr := os.ReadDir(filepath.Join(dataDir, "member"))
		f.Leftovers = memberErr == nil && len(entries) == 0 || paths.IsThere(filepath.Join(dataDir, StartFile))
	}
	return f, err
}

// way lists the directories that may get the flag, from the one that is shown down
// to etcd's own. The volume's root takes the gate's probe, so member/ stands in for it.
func (d Dirs) way() (dirs []string) {
	dir := d.Subdir
	if dir != "." {
		dirs = append(dirs, dir)
	}
	for name := range strings.SplitSeq(cmp.Or(d.Data, d.WAL), "/") {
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
func (d Dirs) along(work func(root *kmount.Dir, dirs []*kmount.Dir) error) error {
	root, err := kmount.OpenMount(d.Staging, d.Device)
	if err != nil {
		return err
	}
	defer root.Close()
	var dirs []*kmount.Dir
	for _, path := range d.way() {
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

// Freeze keeps every etcd from starting there.
func (d Dirs) Freeze() error {
	return d.along(func(root *kmount.Dir, dirs []*kmount.Dir) error {
		if len(dirs) == 0 {
			if err := unix.Mkdirat(root.Fd(), d.way()[0], 0o700); err != nil {
				return &os.PathError{Op: "create", Path: filepath.Join(root.Path, d.way()[0]), Err: err}
			}
			return d.Freeze()
		}
		// One on the way could be moved aside, with the frozen one in it. The one that is shown is a mountpoint.
		if len(dirs) > 1 && d.Subdir != "." {
			dirs = dirs[1:]
		}
		for _, dir := range slices.Backward(dirs) {
			if err := dir.SetSealed(true); err != nil {
				return err
			}
		}
		return nil
	})
}

// Thaw undoes that.
func (d Dirs) Thaw() error {
	return d.along(func(root *kmount.Dir, dirs []*kmount.Dir) (err error) {
		for _, dir := range dirs {
			err = errors.Join(err, dir.SetSealed(false))
		}
		if d.Subdir == "." {
			_ = unix.Unlinkat(root.Fd(), d.way()[0], unix.AT_REMOVEDIR) // only if it is the empty one that freeze made
		}
		return errors.Join(err, root.File.Sync())
	})
}

// Sweep removes the leftovers from a frozen directory. The flag is off for two calls.
func (d Dirs) Sweep() error {
	return d.along(func(_ *kmount.Dir, dirs []*kmount.Dir) error {
		if len(dirs) < len(d.way()) {
			return nil
		}
		dir := dirs[len(dirs)-1]
		err := dir.SetSealed(false)
		_, _ = unix.Unlinkat(dir.Fd(), "member", unix.AT_REMOVEDIR), unix.Unlinkat(dir.Fd(), StartFile, 0) // there is seldom both
		return errors.Join(err, dir.SetSealed(true))
	})
}

// In runs work on the directory at a path below the one that is shown, and on no other filesystem. If that does not exist, it does nothing.
func (d Dirs) In(path string, work func(*kmount.Dir) error) error {
	root, err := kmount.OpenMount(d.Staging, d.Device)
	if err != nil {
		return err
	}
	defer root.Close()
	dir, err := root.Sub(filepath.Join(d.Subdir, path))
	if err != nil {
		return nil // there is none
	}
	defer dir.Close()
	return work(dir)
}
