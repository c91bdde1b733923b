package mounter

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/blockdev"
	"github.com/mountgate/mountgate/internal/filesystem"
	"github.com/mountgate/mountgate/internal/kmount"
)

var (
	// ErrUnknownVolume means that the node has no record of a volume.
	ErrUnknownVolume = errors.New("this node has no record of it; mountgate status lists the volumes")
	// ErrNotMounted means that the volume is not mounted at the given path.
	ErrNotMounted = errors.New("the volume is not mounted there")
	// ErrDiskTooSmall means that a disk has not grown to the size asked for.
	ErrDiskTooSmall = errors.New("the disk is too small")
)

// Usage is a filesystem's size and fill.
type Usage struct {
	TotalBytes  int64 `json:"totalBytes"`
	UsedBytes   int64 `json:"usedBytes"`
	FreeBytes   int64 `json:"freeBytes"`
	TotalInodes int64 `json:"totalInodes"`
	FreeInodes  int64 `json:"freeInodes"`
}

// Usage measures the volume that is mounted at path. It takes no lock.
func (g *Gate) Usage(ctx context.Context, id, path string) (Usage, error) {
	if err := checkID(id); err != nil {
		return Usage{}, err
	}
	return await(ctx, func() (Usage, error) {
		dir, err := g.load(ctx, id).openMount(path)
		if err != nil {
			return Usage{}, err
		}
		defer dir.Close()
		return usageOf(dir)
	})
}

func usageOf(dir *kmount.Dir) (Usage, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(dir.Fd(), &st); err != nil {
		return Usage{}, err
	}
	return Usage{
		TotalBytes: int64(st.Blocks) * st.Bsize, UsedBytes: int64(st.Blocks-st.Bfree) * st.Bsize, FreeBytes: int64(st.Bavail) * st.Bsize,
		TotalInodes: int64(st.Files), FreeInodes: int64(st.Ffree),
	}, nil
}

// openMount opens path if it is certainly a mount of the volume.
func (op *operation) openMount(path string) (*kmount.Dir, error) {
	notMounted := fmt.Errorf("volume %s at %s: %w", op.rec.ID, path, ErrNotMounted)
	if checkPath("the path", path) != nil {
		return nil, notMounted
	}
	dir, err := kmount.Open(filepath.Clean(path))
	if err != nil {
		return nil, errors.Join(notMounted, err)
	}
	m := op.observeMount(dir.Point)
	m.claimed = true // the path alone is no proof here
	if !ownsMount(op.rec, m) {
		dir.Close()
		return nil, notMounted
	}
	if dir.Broken {
		return nil, op.report(op.rec.ID, filesystemDead(path, unix.EIO))
	}
	return dir, nil
}

// Expand grows the filesystem mounted at path to fill its disk, which must have
// at least size bytes after growDisk, if set, has run. It returns the disk's size.
func (g *Gate) Expand(ctx context.Context, id, path string, size int64, growDisk func() error) (int64, error) {
	grown := make(chan int64, 1)
	err := g.run(ctx, id, func(op *operation) error {
		dir, err := op.openMount(path)
		if err != nil {
			return err
		}
		defer dir.Close()
		if growDisk != nil {
			if err := growDisk(); err != nil {
				return err
			}
		}
		device, err := blockdev.OpenNumber(dir.Device)
		if err != nil {
			return err
		}
		defer device.Close()
		if device.Size < size {
			return fmt.Errorf("%w: %s has %d bytes of the %d asked for; grow the disk first", ErrDiskTooSmall, device.Node, device.Size, size)
		}
		grown <- device.Size
		return op.grow(device, dir.Path)
	})
	if err != nil {
		return 0, err
	}
	return <-grown, nil
}

func (op *operation) grow(device *blockdev.Device, path string) error {
	sb, err := filesystem.ReadSuperblock(device)
	if err != nil {
		return err
	}
	// mkfs leaves out a last group that is too small to be of use.
	const slack = 4 << 20
	if sb != nil && device.Size-sb.Size < slack {
		return nil
	}
	// A target may be read-only where staging is not.
	if s := op.rec.Staging; s != nil && op.mountedFrom(device.Number, []string{s.Path}) {
		path = s.Path
	}
	return filesystem.Grow(device.Node, path)
}
