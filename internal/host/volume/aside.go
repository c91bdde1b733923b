package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
)

// Setting a member aside, and making way for the next.

// replace sets a part aside, and has put, if that is set, fill its place.
func (r *recoverer) replace(ctx context.Context, p *part, put func(path string) error) error {
	path := p.onDisk()
	steps := []func() error{func() error { return r.makeWay(p) }, func() error { return putAside(path, r.Time) }}
	if put != nil {
		steps = append(steps, func() error { return put(path) })
	}
	return r.withLockOf(ctx, p, func() error {
		for _, step := range steps {
			if err := p.thawed(step); err != nil {
				return err
			}
		}
		return r.data.site.freeze()
	})
}

// thawed tries again if the daemon, which sees the member go, has set the flag meanwhile.
func (p *part) thawed(step func() error) (err error) {
	if p.volume == nil {
		return step()
	}
	for range 5 {
		if err = p.site.thaw(); err == nil {
			err = step()
		}
		if !errors.Is(err, unix.EPERM) {
			break
		}
	}
	return err
}

// putAside renames path, if it is there.
func putAside(path, time string) error {
	if entries, err := os.ReadDir(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && len(entries) == 0 {
		return durable.Remove(path)
	}
	to := path + etcddir.SetAside + time
	for n := 2; ; n++ {
		if _, err := os.Lstat(to); err != nil {
			return durable.Rename(path, to)
		}
		to = fmt.Sprint(path, etcddir.SetAside, time, "-", n)
	}
}

// setAsideOf lists what putAside has left beside an etcd's directories.
func setAsideOf(s etcd.Settings) (paths []string) {
	for _, path := range []string{filepath.Join(s.DataDir.Host, "member"), s.WALDir.Host} {
		if filepath.IsAbs(path) {
			entries, _ := os.ReadDir(filepath.Dir(path))
			for _, e := range entries {
				if strings.HasPrefix(e.Name(), filepath.Base(path)+etcddir.SetAside) {
					paths = append(paths, filepath.Join(filepath.Dir(path), e.Name()))
				}
			}
		}
	}
	return paths
}

// makeWay makes the directories above a part. Those that are empty and root's, as on a new disk, become etcd's.
func (r *recoverer) makeWay(p *part) error {
	if p.volume == nil {
		return nil
	}
	dir := filepath.Join(p.site.Staging, p.site.Subdir)
	for name := range strings.SplitSeq(p.inside, "/") {
		if err := durable.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		uid, gid, known := r.settings.Owner()
		if entries, _ := os.ReadDir(dir); known && len(entries) == 0 && statOf(dir).Uid == 0 {
			if err := os.Chown(dir, uid, gid); err != nil {
				return err
			}
		} else if above := statOf(filepath.Dir(dir)); len(entries) == 0 && above.Uid != 0 {
			if err := os.Chown(dir, int(above.Uid), int(above.Gid)); err != nil {
				return err
			}
		}
		dir = filepath.Join(dir, name)
	}
	return nil
}

func statOf(path string) (st unix.Stat_t) {
	_ = unix.Lstat(path, &st) // whoever uses the path next reports the error
	return st
}

// takeAfter gives a tree the owner and the SELinux label of what lies at like, or else of the directory above that.
func (r *recoverer) takeAfter(tree, like string) error {
	like = nearest(like)
	owner := statOf(like)
	uid, gid, known := r.settings.Owner()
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
