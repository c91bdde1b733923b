package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
)

// Whether a directory is a place for a backup.

// checkDir reads the directory into the ledger, and refuses one that is on the wrong disk.
func (b *attempt) checkDir(ctx context.Context) (err error) {
	dir := kmount.Resolve(b.Dir)
	if b.member.IsOnItsDisk(dir) {
		return fmt.Errorf("%s is on the volume's own disk, and would be lost with it; choose a directory on another", b.Dir)
	}
	found, err := listBackups(b.Volume, b.Dir)
	b.known, err = b.enter(ctx, found, b.node(), err)
	if _, unmounted := errors.AsType[unmountedError](err); unmounted && !b.AcceptDir {
		return fmt.Errorf("%w; nothing was written to the disk underneath. Mount it. %s", err, b.howToAcceptDir(b.Dir))
	} else if err != nil && !unmounted {
		return err
	}
	// This looks at every mountpoint of fstab, and another may hang.
	ctx, stop := context.WithTimeout(ctx, DirWithin)
	defer stop()
	if awaited, _ := hang.Await(ctx, func() (string, error) { return b.AwaitedMount(dir), nil }); awaited != "" {
		return fmt.Errorf("the system is set to mount a disk on %s, and has not; nothing was written to the disk underneath. Mount it, or take it out of /etc/fstab, or remove its mount unit", awaited)
	}
	return nil
}

// acceptDir forgets the mounts that the directory was on.
func (b *attempt) acceptDir(ctx context.Context) error {
	found, err := listBackups(b.Volume, b.Dir)
	if err != nil {
		return err
	}
	_, err = b.changeLedger(ctx, func(l *ledger) {
		missing := l.missingMounts(found)
		l.Mounts = slices.DeleteFunc(l.Mounts, func(mountpoint string) bool { return slices.Contains(missing, mountpoint) })
		l.noteMount(found.mountpoint())
	})
	if err == nil {
		b.known, err = b.enter(ctx, found, b.node(), nil)
	}
	return err
}

// CheckRoom refuses a write that would leave too little of a directory's filesystem free.
func CheckRoom(what, dir string, need int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(paths.Nearest(dir), &disk); err != nil {
		return &os.PathError{Op: "look at", Path: dir, Err: err}
	}
	remote := slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC}, uint32(disk.Type))
	spare := spareOf(int64(disk.Blocks)*disk.Bsize, remote)
	if err := room.Check(what+", and the "+words.Size(spare)+" that must stay free", dir, need+spare, int64(disk.Bavail)*disk.Bsize); err != nil {
		return fmt.Errorf("%w; make room, as by deleting old backups and lowering keep", err)
	}
	return nil
}
