package treecopy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"
)

// Label is the extended attribute that holds a file's SELinux label.
const Label = "security.selinux"

type item struct {
	path     string
	mode     fs.FileMode
	uid, gid uint32
	size     int64 // of a regular file
	modified int64 // likewise
	target   string
}

func list(root string) (items []item, _ error) {
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		st, _ := info.Sys().(*syscall.Stat_t)
		it := item{path: path, mode: info.Mode(), uid: st.Uid, gid: st.Gid}
		switch info.Mode().Type() {
		case 0:
			it.size, it.modified = info.Size(), info.ModTime().Unix()
		case fs.ModeSymlink:
			it.target, err = os.Readlink(filepath.Join(root, path))
		}
		items = append(items, it)
		return err
	})
	return items, err
}

// ErrDiffers means that two trees are not the same.
var ErrDiffers = errors.New("the copy differs from the original")

// Compare returns ErrDiffers unless to has the files, bytes and attributes of from.
func Compare(ctx context.Context, from, to string, progress Progress) error {
	total, err := Size(from)
	if err != nil {
		return err
	}
	return compare(from, to, false, &meter{ctx: ctx, total: total, report: progress})
}

// CompareListings is the quick part of Compare: names, owners, modes, sizes and times.
func CompareListings(from, to string) error {
	_, err := sameListing(from, to)
	return err
}

func sameListing(from, to string) ([]item, error) {
	source, sourceErr := list(from)
	copied, copyErr := list(to)
	if err := errors.Join(sourceErr, copyErr); err != nil {
		return nil, err
	}
	if !slices.Equal(source, copied) {
		return nil, fmt.Errorf("%w, which has changed since; stop what writes to it", ErrDiffers)
	}
	return source, nil
}

func compare(from, to string, labels bool, m *meter) error {
	source, err := sameListing(from, to)
	if err != nil {
		return err
	}
	for _, it := range source {
		a, b := filepath.Join(from, it.path), filepath.Join(to, it.path)
		same, err := sameAttributes(a, b, labels)
		if same && it.mode.IsRegular() {
			same, err = sameBytes(a, b, m)
		}
		if err != nil {
			return err
		} else if !same {
			return fmt.Errorf("%w in %s; check the disk", ErrDiffers, it.path)
		}
	}
	return nil
}

// sameAttributes lets the copy have more, such as a label that its filesystem gives every new file.
func sameAttributes(original, copied string, labels bool) (bool, error) {
	names, err := sysx.LListxattr(original)
	if err != nil {
		return errors.Is(err, unix.EOPNOTSUPP), ignore(err, unix.EOPNOTSUPP)
	}
	for _, name := range names {
		if name == Label && !labels {
			continue
		}
		want, wantErr := sysx.LGetxattr(original, name)
		got, gotErr := sysx.LGetxattr(copied, name)
		if wantErr != nil || gotErr != nil || !slices.Equal(got, want) {
			return false, errors.Join(wantErr, ignore(gotErr, unix.ENODATA))
		}
	}
	return true, nil
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// sameBytes drops the copy from the page cache first, so that the disk is what is read.
func sameBytes(original, copied string, m *meter) (bool, error) {
	a, err := os.Open(original)
	if err != nil {
		return false, err
	}
	defer a.Close()
	b, err := os.Open(copied)
	if err != nil {
		return false, err
	}
	defer b.Close()
	for _, advice := range []int{unix.FADV_DONTNEED, unix.FADV_SEQUENTIAL} {
		_ = unix.Fadvise(int(b.Fd()), 0, 0, advice)
	}
	for want, got := make([]byte, 1<<20), make([]byte, 1<<20); ; {
		n, wantErr := io.ReadFull(a, want)
		k, gotErr := io.ReadFull(b, got)
		if err := cmp.Or(unlessEnd(wantErr), unlessEnd(gotErr), m.add(n)); err != nil || !bytes.Equal(want[:n], got[:k]) {
			return false, err
		} else if n < len(want) {
			return true, nil
		}
	}
}

func unlessEnd(err error) error { return ignore(ignore(err, io.EOF), io.ErrUnexpectedEOF) }

// meter counts what has been compared, and fails once ctx ends.
type meter struct {
	ctx         context.Context
	done, total int64
	report      Progress
}

func (m *meter) add(n int) error {
	m.done += int64(n)
	m.report("comparing", m.done, m.total)
	return m.ctx.Err()
}
