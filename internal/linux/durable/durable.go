// Package durable changes files so that the change is whole or absent after a
// power cut, and on disk when the call returns.
package durable

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// WriteFile replaces path with data. The temporary file is hidden and lies in
// scratch, which must be on the same mount. The caller must be the only writer
// of path, because temporary files that a killed writer left are removed.
func WriteFile(path, scratch string, data []byte, mode fs.FileMode) error {
	if err := Sweep(path, scratch); err != nil {
		return err
	}
	err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(scratch), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Symlink points path at target, replacing whatever is there.
func Symlink(target, path string) error {
	if err := Sweep(path, filepath.Dir(path)); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Sweep removes the temporary entries that a killed writer of path left in dir.
func Sweep(path, dir string) error {
	prefix := "." + filepath.Base(path) // renameio adds digits
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Name(), prefix); ok && rest != "" && strings.Trim(rest, "0123456789") == "" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

// Remove deletes path. A path that is already gone is no error.
func Remove(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// MkdirAll creates dir and its missing parents.
func MkdirAll(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir), mode); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}

// SyncDir flushes a directory's entries.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Rename gives a file or a directory a new name, in the place of a file or an empty directory.
func Rename(from, to string) error {
	if err := unix.Rename(from, to); err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return SyncDir(filepath.Dir(to))
}

// Save is WriteFile for a file that only its owner reads. It makes the directory, and leaves a file that is right already.
func Save(path, scratch string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	} else if err := MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	return WriteFile(path, scratch, data, 0o600)
}

// SyncFilesystem flushes all of the filesystem that holds path.
func SyncFilesystem(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// syncfs alone passes on a filesystem that has shut down.
	return errors.Join(unix.Syncfs(int(f.Fd())), f.Sync())
}
