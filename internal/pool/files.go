package pool

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/blockdev"
	"github.com/mountgate/mountgate/internal/durable"
	"github.com/mountgate/mountgate/internal/filesystem"
)

const (
	filePrefix  = "file-"
	mib         = 1 << 20
	defaultSize = 1 << 30
)

// Files is the pool of preallocated files. Callers hold the volume's lock.
type Files struct {
	dir     string
	reserve int64
}

// NewFiles opens the pool in dir. It leaves reserve bytes of that filesystem
// free; a negative reserve means a tenth of it, up to 2 GiB.
func NewFiles(dir string, reserve int64) (*Files, error) {
	return &Files{dir: dir, reserve: reserve}, durable.MkdirAll(filepath.Join(dir, "dev"), 0o700)
}

// ID returns the id of the volume with this name.
func (p *Files) ID(name string) string { return idFor(filePrefix, name) }

// Owns reports whether id has the form of this pool's ids.
func (p *Files) Owns(id string) bool { return hasForm(filePrefix, id) }

func (p *Files) file(id string) string { return filepath.Join(p.dir, id+".img") }

// DevicePath is the volume's stable device path: a link that Attach keeps true.
func (p *Files) DevicePath(id string) string { return filepath.Join(p.dir, "dev", id) }

// VolumeAt returns the id of the volume whose device path this is.
func (p *Files) VolumeAt(path string) (id string, ok bool) {
	if id = filepath.Base(path); p.Owns(id) && filepath.Clean(path) == p.DevicePath(id) {
		return id, true
	}
	return "", false
}

// Get returns a volume, or ErrNotFound.
func (p *Files) Get(id string) (Volume, error) {
	info, err := os.Stat(p.file(id))
	if errors.Is(err, fs.ErrNotExist) {
		return Volume{}, fmt.Errorf("%s: %w", p.file(id), ErrNotFound)
	} else if err != nil {
		return Volume{}, err
	}
	return Volume{ID: id, Size: info.Size()}, nil
}

// List returns the volumes in the order of their ids.
func (p *Files) List() ([]Volume, error) {
	entries, err := os.ReadDir(p.dir)
	var volumes []Volume
	for _, e := range entries {
		if id, ok := strings.CutSuffix(e.Name(), ".img"); ok && p.Owns(id) {
			if v, err := p.Get(id); err == nil {
				volumes = append(volumes, v)
			}
		}
	}
	return volumes, err
}

// Available returns the size of the largest volume that can be created.
func (p *Files) Available() (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(p.dir, &st); err != nil {
		return 0, err
	}
	reserve := p.reserve
	if reserve < 0 {
		reserve = min(int64(st.Blocks)*st.Bsize/10, 2<<30)
	}
	free := int64(st.Bavail)*st.Bsize - reserve
	volumes, err := p.List()
	for _, v := range volumes {
		// A file with holes, as a restore may leave it, is still owed its space.
		var file unix.Stat_t
		if unix.Stat(p.file(v.ID), &file) == nil {
			free -= max(file.Size-file.Blocks*512, 0)
		}
	}
	return max(free, 0) &^ (mib - 1), err
}

// Create allocates a volume's whole file. The file gets its name only when it
// is complete, so a crash leaves nothing.
func (p *Files) Create(id string, r Request) (Volume, error) {
	if v, err := p.Get(id); !errors.Is(err, ErrNotFound) {
		if err == nil && !r.accepts(v.Size) {
			err = fmt.Errorf("%w: it has %d bytes", ErrExists, v.Size)
		}
		return v, err
	}
	size := max(roundUp(cmp.Or(r.Size, min(defaultSize, cmp.Or(r.Limit, defaultSize)&^(mib-1)))), filesystem.MinSize(r.FSType))
	if !r.accepts(size) {
		return Volume{}, fmt.Errorf("%w: the nearest volume has %d bytes, over the limit of %d; raise the limit", ErrOutOfRange, size, r.Limit)
	}
	f, err := os.OpenFile(p.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return Volume{}, err
	}
	defer f.Close()
	if err := p.allocate(f, 0, size); err != nil {
		return Volume{}, err
	}
	if err := unix.Linkat(int(f.Fd()), "", unix.AT_FDCWD, p.file(id), unix.AT_EMPTY_PATH); err != nil {
		return Volume{}, &os.PathError{Op: "link", Path: p.file(id), Err: err}
	}
	return Volume{ID: id, Size: size}, errors.Join(f.Sync(), durable.SyncDir(p.dir))
}

func roundUp(size int64) int64 { return (min(size, math.MaxInt64-mib) + mib - 1) &^ (mib - 1) }

// allocate extends f from one size to another, or leaves it as it was.
func (p *Files) allocate(f *os.File, from, to int64) error {
	// Two volumes must not both count on the same free space.
	space, err := os.Open(p.dir)
	if err != nil {
		return err
	}
	defer space.Close()
	if err := unix.Flock(int(space.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	free, err := p.Available()
	if err != nil {
		return err
	}
	noSpace := fmt.Errorf("%w: %d MiB are needed and %d MiB are free in %s; ask for less, or free space there", ErrNoSpace, (to-from)/mib, free/mib, p.dir)
	if to-from > free {
		return noSpace
	}
	if err := unix.Fallocate(int(f.Fd()), 0, from, to-from); err != nil {
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EFBIG) {
			err = noSpace
		}
		return errors.Join(fmt.Errorf("preallocate: %w", err), f.Truncate(from))
	}
	return f.Sync()
}

// Grow extends a volume's file and its loop device.
func (p *Files) Grow(id string, size int64) error {
	v, err := p.Get(id)
	if err != nil {
		return err
	}
	if size > v.Size {
		if err := p.withFile(id, func(f *os.File) error { return p.allocate(f, v.Size, roundUp(size)) }); err != nil {
			return err
		}
	}
	node, err := p.findLoop(id)
	if err != nil || node == "" {
		return err
	}
	return blockdev.ResizeLoop(node)
}

func (p *Files) withFile(id string, do func(*os.File) error) error {
	f, err := os.OpenFile(p.file(id), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(do(f), f.Close())
}

func (p *Files) findLoop(id string) (string, error) {
	hint, _ := os.Readlink(p.DevicePath(id))
	return blockdev.FindLoop(p.file(id), hint)
}

// Attach puts the volume behind its device path, and returns that path. After a
// reboot the old link may lead to another volume's loop device.
func (p *Files) Attach(id string) (string, error) {
	v, err := p.Get(id)
	if err != nil {
		return "", err
	}
	node, err := p.findLoop(id)
	if err == nil && node == "" {
		// Filling holes is worth trying, but a full disk must not keep etcd down.
		_ = p.withFile(id, func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, 0, v.Size) })
		node, err = blockdev.AttachLoop(p.file(id))
	}
	if err != nil {
		return "", err
	}
	if err := blockdev.DisableDiscard(node); err != nil {
		return "", fmt.Errorf("turn discards off, for which /sys must be writable: %w", err)
	}
	if current, _ := os.Readlink(p.DevicePath(id)); current != node {
		err = durable.Symlink(node, p.DevicePath(id))
	}
	return p.DevicePath(id), err
}

// Detach frees the volume's loop device, or returns blockdev.ErrInUse.
func (p *Files) Detach(id string) error {
	node, err := p.findLoop(id)
	if node != "" {
		err = blockdev.DetachLoop(node)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.Remove(p.DevicePath(id))
}

// Delete removes the volume and frees its space.
func (p *Files) Delete(id string) error {
	if err := p.Detach(id); err != nil {
		return err
	}
	return durable.Remove(p.file(id))
}
