package procedure

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/continuity/sysx"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
)

// Setting a member aside.

// putAside renames path, if it is there.
func putAside(path, time string) error {
	if entries, err := os.ReadDir(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && len(entries) == 0 {
		return durable.Remove(path)
	}
	to := path + etcddir.SetAside + time
	for n := 2; paths.IsThere(to); n++ {
		to = fmt.Sprint(path, etcddir.SetAside, time, "-", n)
	}
	return durable.Rename(path, to)
}

// setAsideOf lists what putAside has left beside an etcd's directories.
func setAsideOf(s etcd.Settings) (found []string) {
	for _, path := range []string{filepath.Join(s.DataDir.Host, "member"), s.WALDir.Host} {
		if filepath.IsAbs(path) {
			found = append(found, paths.WithPrefix(path+etcddir.SetAside)...)
		}
	}
	return found
}

// copyOwnerAndLabel gives a tree the owner and the SELinux label of what lies at like, or else of the directory above that.
func (m *Member) copyOwnerAndLabel(tree, like string) error {
	if os.Geteuid() != 0 { // it is etcd's own user that has made the tree
		return nil
	}
	like = paths.Nearest(like)
	owner := paths.Stat(like)
	uid, gid, known := m.Settings.Owner()
	if owner.Uid != 0 || !known {
		uid, gid = int(owner.Uid), int(owner.Gid)
	}
	label, _ := sysx.LGetxattr(like, treecopy.Label)
	return filepath.WalkDir(tree, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && label != nil {
			if now, _ := sysx.LGetxattr(path, treecopy.Label); string(now) != string(label) {
				err = sysx.LSetxattr(path, treecopy.Label, label, 0)
			}
		}
		if err != nil {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
}
