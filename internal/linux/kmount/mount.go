package kmount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/retry"
)

// CheckKernel names the first system call that we need and cannot use.
func CheckKernel() error {
	_, openTree := unix.OpenTree(-1, "", 0)
	_, fsopen := unix.Fsopen("", -1)
	_, openat2 := unix.Openat2(-1, "", &unix.OpenHow{})
	for _, call := range []struct {
		name string
		err  error
	}{
		{"open_tree", openTree}, {"fsopen", fsopen}, {"openat2", openat2},
		{"mount_setattr", unix.MountSetattr(-1, "", ^uint(0), &unix.MountAttr{})},
	} {
		if errors.Is(call.err, unix.ENOSYS) {
			return fmt.Errorf("this kernel lacks the system call %s; mountgate needs Linux 5.12 or later", call.name)
		}
		if errors.Is(call.err, unix.EPERM) {
			return fmt.Errorf("the system call %s is not permitted; run mountgate as root, or in a privileged container", call.name)
		}
	}
	return nil
}

var hasSELinux = sync.OnceValue(func() bool {
	known, _ := os.ReadFile("/proc/filesystems") // procfs has no reader for it
	return strings.Contains(string(known), "selinuxfs")
})

// FlagError is a mount flag that the filesystem rejects.
type FlagError struct{ Key, FSType string }

func (e *FlagError) Error() string {
	return fmt.Sprintf("%s rejects the mount flag %q or its value; correct or remove it", e.FSType, e.Key)
}

// Filesystem is a filesystem that is configured, and has not touched its device yet.
type Filesystem struct {
	fd      int
	options Options
}

// Configure checks the options with the kernel's driver for fsType.
func Configure(fsType string, o Options) (*Filesystem, error) {
	fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("load the kernel's %s driver: %w", fsType, err)
	}
	f := &Filesystem{fd: fd, options: o}
	var all []option
	if o.ReadOnly() {
		all = append(all, option{key: "ro"})
	}
	if fsType == "xfs" {
		// A clone has the UUID of its source, and the gate has settled identity.
		all = append(all, option{key: "nouuid"})
	}
	for _, opt := range append(all, o.filesystem...) {
		switch {
		case strings.HasSuffix(opt.key, "context") && !hasSELinux(): // dropped, as by mount(8)
		case opt.hasValue:
			err = unix.FsconfigSetString(fd, opt.key, opt.value)
		default:
			err = unix.FsconfigSetFlag(fd, opt.key)
		}
		if err != nil {
			f.Close()
			if !errors.Is(err, unix.EINVAL) {
				return nil, err
			}
			return nil, &FlagError{Key: opt.key, FSType: fsType}
		}
	}
	return f, nil
}

// Close releases the configuration. A mount made from it stays.
func (f *Filesystem) Close() { _ = unix.Close(f.fd) }

// Mount mounts the device node on a directory.
func (f *Filesystem) Mount(node string, on *Dir) error {
	fd, err := f.create(node, int(f.options.set))
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return attach(fd, on)
}

func (f *Filesystem) create(node string, flags int) (fd int, _ error) {
	if err := unix.FsconfigSetString(f.fd, "source", node); err != nil {
		return -1, err
	}
	if err := unix.FsconfigCreate(f.fd); err != nil {
		return -1, err
	}
	return unix.Fsmount(f.fd, unix.FSMOUNT_CLOEXEC, flags)
}

// Bind mounts the very directory that source has open. The flags are in force
// before the mount can be seen.
func Bind(source, on *Dir, o Options) error {
	fd, err := unix.OpenTree(source.Fd(), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: source.Path, Err: err}
	}
	defer unix.Close(fd)
	// As the source's peer, the bind would receive whatever is mounted over the source.
	attr := unix.MountAttr{Attr_set: o.set, Attr_clr: o.clear, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return &os.PathError{Op: "mount_setattr", Path: on.Path, Err: err}
	}
	return attach(fd, on)
}

func attach(fd int, on *Dir) error {
	if err := unix.MoveMount(fd, "", on.Fd(), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "move_mount", Path: on.Path, Err: err}
	}
	return nil
}

// Apply puts the per-mount flags in force on a mount that exists, and makes it
// writable unless they say otherwise.
func (d *Dir) Apply(o Options) error {
	attr := unix.MountAttr{Attr_set: o.set, Attr_clr: o.clear | unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(d.Fd(), "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return &os.PathError{Op: "mount_setattr", Path: d.Path, Err: err}
	}
	return nil
}

// Unmount removes the top mount at path, never lazily. It outwaits a probe or a
// stat that holds the mount for a moment.
func Unmount(ctx context.Context, path string) error {
	err := whileBusy(ctx, func() error { return unix.Unmount(path, unix.UMOUNT_NOFOLLOW) })
	if err != nil {
		return &os.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

// Busy reports whether Unmount would fail because the mount is in use. It asks
// the kernel to mark the mount as expired, which the next look at it undoes.
func Busy(ctx context.Context, path string) bool {
	return isBusy(whileBusy(ctx, func() error {
		_, _ = Look(path) // a mount that was marked already would go
		return unix.Unmount(path, unix.MNT_EXPIRE|unix.UMOUNT_NOFOLLOW)
	}))
}

func isBusy(err error) bool { return errors.Is(err, unix.EBUSY) }

func whileBusy(ctx context.Context, try func() error) error {
	return retry.While(ctx, 5*time.Millisecond, time.Second, isBusy, try)
}

// Journal says what Peek does about a filesystem's journal.
type Journal int

// The ways with a journal.
const (
	// SkipJournal writes nothing, and misses the last changes before a crash.
	SkipJournal Journal = iota
	// ReplayJournal writes those changes to their places first.
	ReplayJournal
	// InUse is for a filesystem that is mounted somewhere, and shows it as it is.
	InUse
)

// Peek mounts a filesystem read-only and on no path. Closing the result unmounts it.
func Peek(fsType, node string, journal Journal) (*Dir, error) {
	o := Options{}.WithReadOnly(journal != InUse)
	if journal == SkipJournal {
		o.filesystem = []option{{key: "norecovery"}}
	}
	f, err := Configure(fsType, o)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	fd, err := f.create(node, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return openBeneath(fd, ".", node)
}
