package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
)

// Dir is a Store in a directory, which it never makes: one that is missing may belong on a disk that is.
type Dir string

// Partial ends the name of a file that is being written, or whose writer was killed.
const Partial = ".partial"

func (d Dir) String() string { return string(d) }

// Path is where a file lies.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// List follows links, and leaves out what is neither a file nor a directory. A link to nothing is a file that is missing.
func (d Dir) List(_ context.Context, folder string) (entries []Entry, _ error) {
	found, err := os.ReadDir(d.Path(folder))
	if folder != "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if len(found) > MaxEntries {
		return nil, errTooMany
	}
	for _, e := range found {
		name := path.Join(folder, e.Name())
		switch info, err := os.Stat(d.Path(name)); {
		case err != nil && e.Type() == fs.ModeSymlink:
			entries = append(entries, Entry{Name: name})
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case info.IsDir() || info.Mode().IsRegular():
			entries = append(entries, Entry{Name: name, IsFolder: info.IsDir(), Size: info.Size(), Modified: info.ModTime()})
		}
	}
	return entries, err
}

// Open opens a file.
func (d Dir) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(d.Path(name))
}

// Put makes the file's own folder, and none above that.
func (d Dir) Put(_ context.Context, name string, write func(io.Writer) error) error {
	target := d.Path(name)
	folder := filepath.Dir(target)
	if paths.IsThere(target) {
		return &fs.PathError{Op: "create", Path: target, Err: fs.ErrExist}
	}
	if path.Dir(name) != "." && !paths.IsThere(folder) {
		if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		} else if err := durable.SyncDir(filepath.Dir(folder)); err != nil {
			return err
		}
	}
	f, err := os.CreateTemp(folder, "*"+Partial)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = durable.Rename(f.Name(), target)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// Delete also takes away a folder that it has emptied. It flushes nothing: a file that comes back is deleted again.
func (d Dir) Delete(_ context.Context, name string) error {
	if err := os.Remove(d.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if folder := path.Dir(name); folder != "." {
		_ = os.Remove(d.Path(folder))
	}
	return nil
}
