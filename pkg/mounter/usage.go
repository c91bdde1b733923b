package mounter

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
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
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	return g.usage.Do(ctx, id, time.Minute, func() (Usage, error) {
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
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, errors.Join(notMounted, err)
	} else if err != nil {
		return nil, err
	}
	if _, ours := proveMount(op.rec, op.observeMount(dir.Point)); !ours {
		dir.Close()
		return nil, notMounted
	}
	if dir.Broken {
		return nil, op.report(op.rec.ID, filesystemDead(path, unix.EIO))
	}
	return dir, nil
}
