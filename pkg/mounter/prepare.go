package mounter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// dataDir is what targets show of a disk that the gate formatted.
const dataDir = "data"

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
func (op *operation) prepare(r *request, root *kmount.Dir, sb *filesystem.Superblock) (string, error) {
	v := r.Volume
	stored, err := root.Xattr(state.SubdirXattr)
	if err != nil {
		return "", err
	}
	var facts layoutFacts
	if filepath.IsLocal(string(stored)) {
		facts.stored = string(stored)
	}
	if asked := askedSubdir(v, op.rec.Disk); facts.stored == "" || asked != "" && asked != facts.stored {
		entries, err := os.ReadDir(root.Pinned())
		if err != nil {
			return "", err
		}
		facts.fresh = sb.MadeByGate() && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" })
		if facts.members, err = etcddir.Find(root.Pinned(), asked); err != nil {
			return "", fmt.Errorf("look for etcd's member: %w", err)
		}
	}
	subdir, refusal := decideSubdir(v, op.rec.Disk, facts)
	if refusal != nil {
		return "", refusal
	}
	if v.ReadOnly {
		return subdir, nil
	}
	if prefix := v.uuidPrefix(); !v.Made(sb.UUID) && !isMarked(v, root) {
		if err := setDurably(root, markXattr, prefix[:]); err != nil {
			return "", err
		}
	}
	// The choice is stored before it is acted on: a directory that a crash left
	// behind would look like someone else's layout.
	if decideStore(subdir, op.rec.Disk, facts, r.publishing) {
		if err := setDurably(root, state.SubdirXattr, []byte(subdir)); err != nil {
			return "", err
		}
	}
	return subdir, makeSubdir(root, subdir)
}

// setDurably lets a full disk pass, since etcd must start before it can be compacted.
func setDurably(root *kmount.Dir, name string, value []byte) error {
	err := root.SetXattr(name, value)
	if err == nil {
		err = root.File.Sync()
	}
	if isFull(err) {
		return nil
	}
	return err
}

// makeSubdir follows no link, since Sub has met none on the part of the way that exists.
func makeSubdir(root *kmount.Dir, subdir string) error {
	dir, err := root.Sub(subdir)
	if errors.Is(err, fs.ErrNotExist) {
		return durable.MkdirAll(filepath.Join(root.Pinned(), subdir), 0o700)
	} else if err == nil {
		dir.Close()
	}
	return err
}
