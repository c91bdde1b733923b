package mounter

import (
	"context"
	"errors"
	"fmt"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
)

var (
	// ErrUnknownVolume means that the node has no record of a volume.
	ErrUnknownVolume = errors.New("this node has no record of it; mountgate status lists the volumes")
	// ErrNotMounted means that the volume is not mounted at the given path.
	ErrNotMounted = errors.New("the volume is not mounted there")
	// ErrDiskTooSmall means that a disk has not grown to the size asked for.
	ErrDiskTooSmall = errors.New("the disk is too small")
	// ErrCannotGrow means that the filesystem has not grown while it is mounted. It works as before.
	ErrCannotGrow = errors.New("the filesystem cannot grow, and keeps its size")
)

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
	if err := filesystem.Grow(device.Node, path); err != nil {
		return fmt.Errorf("%w. A mounted ext4 needs CAP_SYS_RESOURCE for that. Fix the cause, and restart the pod: %w", ErrCannotGrow, err)
	}
	return nil
}
