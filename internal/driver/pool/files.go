package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/pkg/mounter"
)

const (
	mib         = 1 << 20
	defaultSize = 1 << 30
)

// Files is the pool of preallocated files.
type Files struct {
	links
	gate    *mounter.Gate
	dir     string
	reserve int64
}

// NewFiles opens the pool in a state directory. It leaves reserve bytes of that filesystem
// free; a negative reserve means a tenth of it, up to 2 GiB.
func NewFiles(stateDir string, gate *mounter.Gate, reserve int64) (*Files, error) {
	p := &Files{links: newLinks(stateDir, "file-"), gate: gate, dir: Dir(stateDir), reserve: reserve}
	return p, durable.MkdirAll(p.dir, 0o700)
}

func (p *Files) file(id string) string { return filepath.Join(p.dir, id+".img") }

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
			} else if !errors.Is(err, ErrNotFound) {
				return nil, err
			}
		}
	}
	return volumes, err
}

// Capacity returns the size of the largest volume that can be created.
func (p *Files) Capacity(Request) (total, largest int64, err error) {
	free, err := p.available()
	return free, free, err
}

// Problem says what is wrong with the pool as a whole, or "".
func (p *Files) Problem() string {
	if free, err := p.available(); err != nil {
		return err.Error()
	} else if free == 0 {
		return "the filesystem of " + p.dir + " is down to the pool's reserve"
	}
	return ""
}

func (p *Files) available() (int64, error) {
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
func (p *Files) Create(ctx context.Context, id string, r Request) (Volume, error) {
	if err := p.gate.Locked(ctx, id, func() error { return p.create(id, r) }); err != nil {
		return Volume{}, err
	}
	return p.Get(id)
}

func (p *Files) create(id string, r Request) error {
	if v, err := p.Get(id); !errors.Is(err, ErrNotFound) {
		return cmp.Or(err, r.matches(v))
	}
	size := max(roundUp(cmp.Or(r.Size, min(defaultSize, cmp.Or(r.Limit, defaultSize)&^(mib-1)))), filesystem.MinSize(r.FSType))
	if r.Limit != 0 && size > r.Limit {
		return fmt.Errorf("%w: the nearest volume has %d bytes, over the limit of %d; raise the limit", ErrOutOfRange, size, r.Limit)
	}
	f, err := os.OpenFile(p.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := p.allocate(f, 0, size); err != nil {
		return err
	}
	if err := unix.Linkat(int(f.Fd()), "", unix.AT_FDCWD, p.file(id), unix.AT_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "link", Path: p.file(id), Err: err}
	}
	return errors.Join(f.Sync(), durable.SyncDir(p.dir))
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
	free, err := p.available()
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
	return blockdev.FindLoop(p.file(id), p.target(id))
}

// Attach puts the volume behind its device path. After a
// reboot the old link may lead to another volume's loop device.
func (p *Files) Attach(id string) error {
	v, err := p.Get(id)
	if err != nil {
		return err
	}
	node, err := p.findLoop(id)
	if err == nil && node == "" {
		// Filling holes is worth trying, but a full disk must not keep etcd down.
		_ = p.withFile(id, func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, 0, v.Size) })
		node, err = blockdev.AttachLoop(p.file(id))
	}
	if err != nil {
		return err
	}
	if err := blockdev.DisableDiscard(node); err != nil {
		return fmt.Errorf("turn discards off, for which /sys must be writable: %w", err)
	}
	return p.point(id, node)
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
func (p *Files) Delete(ctx context.Context, id string) error {
	return p.gate.Delete(ctx, id, func() error {
		if err := p.Detach(id); err != nil {
			return err
		}
		return durable.Remove(p.file(id))
	})
}
