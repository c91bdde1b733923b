package mounter

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// dataDir is what targets show of a disk that the gate formatted.
const dataDir = "data"

// subdirXattr names the directory that targets show. It is on the disk, so that
// the choice follows a clone.
const subdirXattr = "trusted.mountgate.subdir"

// markXattr marks a filesystem whose UUID does not name the volume that it was
// accepted for. It can be read only once mounted, so all it does is keep a
// staged volume working when the record is lost.
const markXattr = "trusted.mountgate.volume"

func hasMark(v Volume, device uint64) bool {
	root, err := kmount.Open(v.Staging)
	if err != nil {
		return false
	}
	defer root.Close()
	return root.Mounted && !root.Broken && root.Device == device && isMarked(v, root)
}

func isMarked(v Volume, root *kmount.Dir) bool {
	mark, _ := root.Xattr(markXattr)
	prefix := v.uuidPrefix()
	return slices.Equal(mark, prefix[:])
}

// prepare chooses the directory that targets show, and creates it if it is missing.
func (op *operation) prepare(v Volume, root *kmount.Dir, sb *filesystem.Superblock) (string, error) {
	stored, err := root.Xattr(subdirXattr)
	if err != nil {
		return "", err
	}
	var facts layoutFacts
	if filepath.IsLocal(string(stored)) {
		facts.stored = string(stored)
	} else {
		entries, err := os.ReadDir(root.Pinned())
		if err != nil {
			return "", err
		}
		facts.fresh = sb.MadeByGate() && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" })
		facts.members = etcddir.Find(root.Pinned())
	}
	subdir, refusal := decideSubdir(v, op.rec.Disk, facts)
	if refusal != nil {
		return "", refusal
	}
	if v.ReadOnly {
		return subdir, nil
	}
	if prefix := v.uuidPrefix(); !v.Made(sb.UUID) && !isMarked(v, root) {
		if err := root.SetXattr(markXattr, prefix[:]); err != nil && !isFull(err) {
			return "", err
		}
	}
	// The choice is stored before it is acted on: a directory that a crash left
	// behind would look like someone else's layout.
	if subdir != facts.stored && decideStore(subdir, op.rec.Disk, facts, etcddir.HasMember(filepath.Join(root.Pinned(), subdir))) {
		if err := root.SetXattr(subdirXattr, []byte(subdir)); err != nil && !isFull(err) {
			return "", err
		}
	}
	return subdir, makeSubdir(root, subdir)
}

func makeSubdir(root *kmount.Dir, subdir string) error {
	dir, err := root.Sub(subdir)
	if err == nil {
		dir.Close()
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	path := "."
	for name := range strings.SplitSeq(subdir, "/") {
		parent, err := root.Sub(path)
		if err != nil {
			return err
		}
		if err = unix.Mkdirat(parent.Fd(), name, 0o700); err == nil {
			err = parent.File.Sync()
		}
		parent.Close()
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return &os.PathError{Op: "create", Path: filepath.Join(parent.Path, name), Err: err}
		}
		path = filepath.Join(path, name)
	}
	return nil
}
