// Package room is the one check that data fits on a disk.
package room

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/words"
)

// Low is the free space below which a volume warns. It leaves room for a new member, which takes 123 MiB.
const Low = 200 << 20

// Check returns an error, which names what is to be written and where, unless it fits.
func Check(what, where string, need, free int64) error {
	if need <= free {
		return nil
	}
	return fmt.Errorf("there is not enough space for %s: it needs %s, and %s has %s free", what, words.Size(need), where, words.Size(max(free, 0)))
}

// Free returns what is left on the filesystem that holds path, or would. The leftovers of an interrupted run count as free.
func Free(path string, leftovers ...string) (int64, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(paths.Nearest(path), &disk); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	free := int64(disk.Bavail) * disk.Bsize
	for _, leftover := range leftovers {
		size, _ := treecopy.Size(leftover) // there may be none
		free += size
	}
	return free, nil
}

// OnBlankDisk returns what a new filesystem leaves of a disk, beside its journal and its tables of inodes.
func OnBlankDisk(size int64) int64 { return size - min(size/3, 80<<20) - size/32 }
