package treecopy

import (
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

func sameBytes(original, copied string, m *meter) (bool, error) {
	a, b := sha256.New(), sha256.New()
	err := errors.Join(readInto(a, original), readInto(io.MultiWriter(b, m), copied))
	return slices.Equal(a.Sum(nil), b.Sum(nil)), err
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

// meter counts what is written to it, and fails once ctx ends.
type meter struct {
	ctx         context.Context
	done, total int64
	report      Progress
}

func (m *meter) Write(b []byte) (int, error) {
	m.done += int64(len(b))
	m.report("comparing", m.done, m.total)
	return len(b), m.ctx.Err()
}
