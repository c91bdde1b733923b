package kmount

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Resolve follows the links in as much of path as exists.
func Resolve(path string) string {
	resolved, _, _ := Follow(path)
	return resolved
}

// Follow returns where path leads, or would if the rest of it were created.
// dangling names a link on the way whose target is missing.
func Follow(path string) (resolved, dangling string, err error) {
	const maxLinks = 40
	return follow(filepath.Clean(path), maxLinks)
}

func follow(path string, links int) (resolved, dangling string, err error) {
	if path == filepath.Dir(path) {
		return path, "", nil
	}
	parent, dangling, err := follow(filepath.Dir(path), links)
	path = filepath.Join(parent, filepath.Base(path))
	target, linkErr := os.Readlink(path)
	switch {
	case err != nil || linkErr != nil && !OurOwnFault(linkErr):
		return path, dangling, err
	case linkErr != nil:
		return path, dangling, linkErr
	case links == 0:
		return path, dangling, &os.PathError{Op: "follow", Path: path, Err: unix.ELOOP}
	case !filepath.IsAbs(target):
		target = filepath.Join(parent, target)
	}
	resolved, dangling, err = follow(filepath.Clean(target), links-1)
	if _, missing := os.Lstat(resolved); dangling == "" && errors.Is(missing, fs.ErrNotExist) {
		dangling = path
	}
	return resolved, dangling, err
}
