// Package treecopy makes one directory a verified, durable copy of another.
package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	continuity "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/retry"
)

// Progress is told how far a long step has come.
type Progress func(step string, done, total int64)

// Scratch is where Mirror builds the copy that is to have the name to.
func Scratch(to string) string { return to + ".tmp" }

// Size adds up the files of a tree.
func Size(root string) (total int64, _ error) {
	items, err := list(root)
	for _, it := range items {
		total += it.size
	}
	return total, err
}

// Mirror makes to a copy of from, with owners, modes, times and extended
// attributes. Whatever had that name is replaced in one step, and only by a
// copy that has been flushed, and compared as the disk returns it.
func Mirror(ctx context.Context, from, to string, progress Progress) error {
	scratch := Scratch(to)
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	err := build(ctx, from, scratch, progress)
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, scratch, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE)
		if errors.Is(err, fs.ErrNotExist) {
			err = os.Rename(scratch, to)
		}
	}
	if err == nil {
		err = durable.SyncDir(filepath.Dir(to))
	}
	return errors.Join(err, os.RemoveAll(scratch))
}

func build(ctx context.Context, from, to string, progress Progress) error {
	total, err := Size(from)
	if err != nil {
		return err
	}
	report := func() {
		usage, _ := continuity.DiskUsage(ctx, to)
		progress("copying", min(usage.Size, total-1), total)
	}
	// A filesystem that is mounted with context= gives every file that one label.
	var fixedLabel atomic.Bool
	allowFixedLabel := continuity.WithXAttrErrorHandler(func(_, _, name string, err error) error {
		if name == Label && errors.Is(err, unix.EOPNOTSUPP) {
			fixedLabel.Store(true)
			return nil
		}
		return err
	})
	err = retry.During(250*time.Millisecond, report, func() error {
		return hang.Run(ctx, func() error { return continuity.CopyDir(to, from, allowFixedLabel) })
	})
	if err := errors.Join(err, durable.SyncFilesystem(to)); err != nil {
		return fmt.Errorf("copy the data: %w", err)
	}
	progress("copying", total, total)
	return compare(from, to, !fixedLabel.Load(), &meter{ctx: ctx, total: total, report: progress})
}
