package kmount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const immutableFlag = 0x10 // FS_IMMUTABLE_FL

// ErrNoSeal means that the filesystem has no immutable flag.
var ErrNoSeal = errors.New("the filesystem has no immutable flag")

// OpenBare opens the directory that lies under any mounts at path.
func OpenBare(path string) (*Dir, error) {
	d, err := Open(path)
	if err != nil || !d.Mounted {
		return d, err
	}
	d.Close()
	// A copy of the parent's mount alone has nothing mounted on it.
	parent, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: filepath.Dir(path), Err: err}
	}
	defer unix.Close(parent)
	return openBeneath(parent, filepath.Base(path), path)
}

// SetSealed sets or clears the immutable flag of a bare directory.
func (d *Dir) SetSealed(sealed bool) error {
	if d.Mounted {
		// The flag would freeze the volume's own directory.
		return fmt.Errorf("%s is the root of a mount, not a bare directory", d.Path)
	}
	if d.Sealed == sealed {
		return nil
	}
	flags, err := unix.IoctlGetUint32(d.Fd(), unix.FS_IOC_GETFLAGS)
	if err == nil {
		flags &^= immutableFlag
		if sealed {
			flags |= immutableFlag
		}
		err = unix.IoctlSetPointerInt(d.Fd(), unix.FS_IOC_SETFLAGS, int(flags))
	}
	if errors.Is(err, unix.ENOTTY) || errors.Is(err, unix.EOPNOTSUPP) {
		return ErrNoSeal
	} else if err != nil {
		return &os.PathError{Op: "change the immutable flag of", Path: d.Path, Err: err}
	}
	d.Sealed = sealed
	return nil
}

// Unseal clears the immutable flag of the bare directory at path, if there is one.
func Unseal(path string) error {
	d, err := OpenBare(path)
	if err != nil {
		return err
	}
	defer d.Close()
	return d.SetSealed(false)
}
