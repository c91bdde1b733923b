package mounter

import (
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// grantAccess gives the directory to its owner, or opens it to the pod's group.
// It does nothing if the top directory is right already, or is immutable.
func grantAccess(dir *kmount.Dir, owner *Owner, group *uint32) error {
	var top unix.Stat_t
	if err := unix.Fstat(dir.Fd(), &top); err != nil {
		return err
	}
	var change func(*os.Root, string, fs.FileInfo) error
	switch {
	case owner != nil && (top.Uid != owner.UID || top.Gid != owner.GID):
		change = func(root *os.Root, path string, _ fs.FileInfo) error {
			if path == "." {
				if err := root.Chmod(path, 0o700); err != nil {
					return err
				}
			}
			return root.Lchown(path, int(owner.UID), int(owner.GID))
		}
	// A new directory is in group 0 without being open to it.
	case owner == nil && group != nil && (top.Gid != *group || top.Uid == 0 && top.Gid == 0 && top.Mode&0o020 == 0):
		change = func(root *os.Root, path string, info fs.FileInfo) error {
			access := fs.FileMode(0o660)
			if info.IsDir() {
				access = 0o770 | fs.ModeSetgid
			}
			if info.Mode()&fs.ModeSymlink == 0 {
				if err := root.Chmod(path, info.Mode()|access); err != nil {
					return err
				}
			}
			return root.Lchown(path, -1, int(*group))
		}
	}
	if change == nil || dir.Sealed {
		return nil
	}
	return changeTree(dir, change)
}

// changeTree changes the top directory last, so that an interrupted change is redone.
func changeTree(dir *kmount.Dir, change func(*os.Root, string, fs.FileInfo) error) error {
	root, err := os.OpenRoot(dir.Pinned())
	if err != nil {
		return err
	}
	defer root.Close()
	var paths []string
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	if err != nil {
		return err
	}
	for _, path := range slices.Backward(paths) {
		info, err := root.Lstat(path)
		if err == nil {
			err = change(root, path, info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
