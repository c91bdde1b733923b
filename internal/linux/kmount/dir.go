// Package kmount inspects and changes mounts through descriptors, with the
// kernel's mount API and no child process.
package kmount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Point is what lies at a path.
type Point struct {
	Path     string
	Exists   bool
	Mounted  bool   // it is the root of a mount
	Broken   bool   // the mount cannot even be opened, as with a shut-down xfs
	FSType   string // "ext4", "xfs" or another name
	Device   uint64
	Inode    uint64
	Deleted  bool
	ReadOnly bool
	Sealed   bool // immutable
}

// Dir is an open directory and what it was when it was opened. File is nil if
// the directory is missing or broken.
type Dir struct {
	Point
	File *os.File
}

// Open opens the directory at path. A missing or broken one is no error.
func Open(path string) (*Dir, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err == nil {
		var d *Dir
		if d, err = describe(f); err == nil {
			return d, nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return &Dir{Point: Point{Path: path}}, nil
	}
	layers, tableErr := Layers(path)
	if tableErr != nil || len(layers) == 0 || OurOwnFault(err) {
		return nil, err
	}
	top := layers[len(layers)-1]
	top.Broken = true
	return &Dir{Point: top}, nil
}

// OurOwnFault reports whether an open failed for this process's lack of means
// or rights, which says nothing of what it tried to open.
func OurOwnFault(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EACCES, unix.EPERM}, errno)
}

// Look is Open for callers that need no descriptor.
func Look(path string) (Point, error) {
	d, err := Open(path)
	if err != nil {
		return Point{}, err
	}
	d.Close()
	return d.Point, nil
}

func describe(f *os.File) (*Dir, error) {
	var st unix.Statx_t
	var sfs unix.Statfs_t
	err := errors.Join(unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &st), unix.Fstatfs(int(f.Fd()), &sfs))
	if err != nil {
		return nil, errors.Join(&os.PathError{Op: "stat", Path: f.Name(), Err: err}, f.Close())
	}
	return &Dir{File: f, Point: Point{
		Path:     f.Name(),
		Exists:   true,
		Mounted:  st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
		FSType:   typeName(sfs.Type),
		Device:   unix.Mkdev(st.Dev_major, st.Dev_minor),
		Inode:    st.Ino,
		Deleted:  st.Nlink == 0,
		ReadOnly: sfs.Flags&unix.ST_RDONLY != 0,
		Sealed:   st.Attributes&unix.STATX_ATTR_IMMUTABLE != 0,
	}}, nil
}

func typeName(magic int64) string {
	switch magic {
	case unix.EXT4_SUPER_MAGIC:
		return "ext4"
	case unix.XFS_SUPER_MAGIC:
		return "xfs"
	case unix.TMPFS_MAGIC:
		return "tmpfs"
	default:
		return fmt.Sprintf("filesystem type %#x", magic)
	}
}

// Close releases the descriptor. It may be called twice.
func (d *Dir) Close() {
	if d.File != nil {
		_ = d.File.Close()
	}
}

// Fd is the directory's descriptor.
func (d *Dir) Fd() int { return int(d.File.Fd()) }

// Pinned is a path that leads to this very directory, whatever is mounted over
// its name meanwhile.
func (d *Dir) Pinned() string { return fmt.Sprintf("/proc/self/fd/%d", d.Fd()) }

// Sub opens a directory below d, through no link and on no other mount.
func (d *Dir) Sub(name string) (*Dir, error) { return openBeneath(d.Fd(), name, d.Path+"/"+name) }

func openBeneath(dirfd int, name, path string) (*Dir, error) {
	fd, err := unix.Openat2(dirfd, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return describe(os.NewFile(uintptr(fd), path))
}

// Xattr returns an extended attribute, or nil if it is not set.
func (d *Dir) Xattr(name string) ([]byte, error) {
	buf := make([]byte, 1024)
	n, err := unix.Fgetxattr(d.Fd(), name, buf)
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	} else if err != nil {
		return nil, &os.PathError{Op: "getxattr", Path: d.Path, Err: err}
	}
	return buf[:n], nil
}

// SetXattr writes an extended attribute, and does not flush it.
func (d *Dir) SetXattr(name string, value []byte) error {
	if err := unix.Fsetxattr(d.Fd(), name, value, 0); err != nil {
		return &os.PathError{Op: "setxattr", Path: d.Path, Err: err}
	}
	return nil
}

// OpenMount opens the root of a working mount of the device, which an earlier look has found there.
func OpenMount(path string, device uint64) (*Dir, error) {
	root, err := Open(path)
	if err == nil && (!root.Mounted || root.Broken || root.Device != device) {
		root.Close()
		return nil, fmt.Errorf("%s lost its mount meanwhile", path)
	}
	return root, err
}

// OpenOn is OpenMount for any directory on the device.
func OpenOn(path string, device uint64) (*Dir, error) {
	dir, err := Open(path)
	if err == nil && (dir.File == nil || dir.Device != device) {
		dir.Close()
		return nil, fmt.Errorf("%s is gone, or lost its mount meanwhile", path)
	}
	return dir, err
}
