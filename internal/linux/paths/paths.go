// Package paths answers small questions about a path that may not exist.
package paths

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// Exists follows no link.
func Exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Stat is zero if it fails. Whoever uses the path next reports the error.
func Stat(path string) (st unix.Stat_t) {
	_ = unix.Lstat(path, &st)
	return st
}

// Nearest returns the deepest directory on the way to path that exists.
func Nearest(path string) string {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return Nearest(filepath.Dir(path))
	}
	return path
}

// DeviceUnder returns the device that holds path, or would if it were created.
func DeviceUnder(path string) uint64 {
	at, _ := kmount.Look(Nearest(path))
	return at.Device
}

// IsThere is Exists for a caller to whom a path that cannot be looked at is as good as none.
func IsThere(path string) bool {
	exists, _ := Exists(path)
	return exists
}

// WithPrefix lists, in order, the entries of a directory whose paths begin so.
func WithPrefix(prefix string) (found []string) {
	entries, _ := os.ReadDir(filepath.Dir(prefix))
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), filepath.Base(prefix)) {
			found = append(found, filepath.Join(filepath.Dir(prefix), e.Name()))
		}
	}
	return found
}
