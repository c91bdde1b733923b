// Package treecopy makes one directory a verified, durable copy of another.
package treecopy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNoSpace means that the copy does not fit.
var ErrNoSpace = errors.New("there is not enough space for the copy")

type item struct {
	path     string
	mode     fs.FileMode
	uid, gid uint32
	size     int64 // of a regular file
	modified int64 // likewise
}

func list(root string) (items []item, total int64, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		st, _ := info.Sys().(*syscall.Stat_t)
		it := item{path: path, mode: info.Mode(), uid: st.Uid, gid: st.Gid}
		if info.Mode().IsRegular() {
			it.size, it.modified = info.Size(), info.ModTime().Unix()
		}
		items, total = append(items, it), total+it.size
		return nil
	})
	return items, total, err
}

// Mirror copies from to to, with owners, modes and times, flushes the copy, and
// compares it as the disk returns it. Files that an interrupted run finished are kept.
func Mirror(ctx context.Context, from, to string, progress func(step string, done, total int64)) error {
	items, total, err := list(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	kept, err := prune(to, items)
	if err != nil {
		return err
	}
	var st unix.Statfs_t
	if err := unix.Statfs(to, &st); err != nil {
		return err
	}
	if free := int64(st.Bavail) * st.Bsize; free < total-kept {
		return fmt.Errorf("%w: it needs %d MiB more, and %d MiB are free; free space, or use a larger disk", ErrNoSpace, (total-kept)>>20, free>>20)
	}
	meter := &meter{ctx: ctx, step: "copying", total: total, report: progress}
	for _, it := range items {
		if err := copyItem(it, filepath.Join(from, it.path), filepath.Join(to, it.path), meter); err != nil {
			return err
		}
	}
	if err := syncFilesystem(to); err != nil {
		return err
	}
	meter.step, meter.done = "comparing", 0
	return compare(from, to, meter)
}

// prune removes from an earlier copy what is not as the source has it, and returns the size of the rest.
func prune(to string, want []item) (kept int64, err error) {
	have, _, err := list(to)
	wanted := map[item]bool{}
	for _, it := range want {
		wanted[it] = true
	}
	for _, it := range have {
		if wanted[it] {
			kept += it.size
		} else if it.path != "." {
			err = errors.Join(err, os.RemoveAll(filepath.Join(to, it.path)))
		}
	}
	return kept, err
}

func copyItem(it item, from, to string, m *meter) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(to); err == nil && it.path != "." {
		m.done += it.size
		return nil
	}
	switch it.mode.Type() {
	case fs.ModeDir:
		err = os.MkdirAll(to, 0o700)
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		return errors.Join(err, os.Symlink(target, to), os.Lchown(to, int(it.uid), int(it.gid)))
	case 0:
		err = copyFile(from, to, m)
	default:
		err = fmt.Errorf("%s is neither a file, a directory nor a link; remove it", from)
	}
	if err != nil {
		return err
	}
	// The time goes last: it marks the file as finished.
	return errors.Join(os.Chown(to, int(it.uid), int(it.gid)), os.Chmod(to, it.mode), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func copyFile(from, to string, m *meter) error {
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(readInto(io.MultiWriter(out, m), from), out.Close())
}

// readInto drops the file from the page cache first, so that the disk is what is read.
func readInto(w io.Writer, path string) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	_ = unix.Fadvise(int(in.Fd()), 0, 0, unix.FADV_DONTNEED)
	_, err = io.CopyBuffer(w, struct{ io.Reader }{in}, make([]byte, 1<<20))
	return err
}

func syncFilesystem(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

func compare(from, to string, m *meter) error {
	source, _, sourceErr := list(from)
	copied, _, copyErr := list(to)
	if err := errors.Join(sourceErr, copyErr); err != nil {
		return err
	}
	if !slices.Equal(source, copied) {
		return errors.New("the data changed while it was being copied; stop what writes to it, and run this again")
	}
	for _, it := range source {
		if !it.mode.IsRegular() {
			continue
		}
		a, b, path := sha256.New(), sha256.New(), filepath.Join(to, it.path)
		if err := errors.Join(readInto(a, filepath.Join(from, it.path)), readInto(io.MultiWriter(b, m), path)); err != nil {
			return err
		}
		if !bytes.Equal(a.Sum(nil), b.Sum(nil)) {
			return errors.Join(fmt.Errorf("the copy of %s differs from the original, and was removed; check the disk, and run this again", it.path), os.Remove(path))
		}
	}
	return nil
}

// meter counts what is written to it, and fails once ctx ends.
type meter struct {
	ctx         context.Context
	step        string
	done, total int64
	report      func(step string, done, total int64)
}

func (m *meter) Write(b []byte) (int, error) {
	m.done += int64(len(b))
	m.report(m.step, m.done, m.total)
	return len(b), m.ctx.Err()
}
