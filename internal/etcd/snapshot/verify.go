// Package snapshot saves, verifies and restores etcd's snapshots: a database, followed by its SHA-256.
package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// Progress is told how many bytes are done.
type Progress func(done, total int64)

// File is a snapshot that has been verified.
type File struct {
	etcddir.Database
	Path string
	Size int64
	Sum  string
	// Bare means that the file has no checksum of its own, so that Sum proves only that two copies are the same.
	Bare bool
	// Alarms are the kinds that it holds.
	Alarms []string
	info   fs.FileInfo
}

// Unchanged reports whether the path still leads to what was verified.
func (file File) Unchanged() bool {
	now, err := os.Stat(file.Path)
	return err == nil && file.info != nil && os.SameFile(now, file.info) && now.Size() == file.Size && now.ModTime().Equal(file.info.ModTime())
}

// Verify reads a snapshot through, or a whole database that is Bare. Its error reads on from the file's name.
func Verify(ctx context.Context, path string, progress Progress) (File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return File{}, fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return File{}, fmt.Errorf("cannot be read: %w", err)
	case !info.Mode().IsRegular():
		return File{}, errors.New("is no plain file")
	case info.Size() == 0:
		return File{}, errors.New("is empty")
	}
	file := File{Path: path, Size: info.Size(), info: info}
	const sector = 512
	file.Bare = info.Size()%sector != sha256.Size
	summing, stop := context.WithCancel(ctx)
	defer stop()
	summed := make(chan error, 1)
	go func() { summed <- file.checkSum(summing, f, progress) }()
	if file.Database, err = etcddir.CheckDatabase(ctx, f); err != nil {
		stop()
		<-summed
	}
	switch {
	case errors.Is(err, etcddir.ErrNoDatabase):
		return File{}, errors.New("is no snapshot of etcd: it does not begin as a database does. If it is compressed, unpack it")
	case err != nil:
		return File{}, cmp.Or(ctx.Err(), fmt.Errorf("is corrupt: its database %w", err))
	}
	if err := <-summed; err != nil {
		return File{}, err
	}
	if file.Alarms, err = alarmsIn(path); errors.Is(err, bolterrors.ErrTimeout) {
		return File{}, errors.New("is the database of an etcd that runs; stop that, or take a snapshot of it")
	} else if err != nil {
		return File{}, fmt.Errorf("cannot be read: %w", err)
	}
	return file, nil
}

func (file *File) checkSum(ctx context.Context, f *os.File, progress Progress) error {
	const chunk = 8 << 20
	size, sum, buffer := file.Size-sha256.Size, sha256.New(), make([]byte, 256<<10)
	if file.Bare {
		size = file.Size
	}
	for at := int64(0); at < size; at += chunk {
		progress(at, size)
		if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, at, min(chunk, size-at)), buffer); err != nil || ctx.Err() != nil {
			return fmt.Errorf("cannot be read: %w", cmp.Or(err, ctx.Err()))
		}
	}
	progress(size, size)
	if file.Bare {
		file.Sum = fmt.Sprintf("%x", sum.Sum(nil))
		return nil
	}
	want := buffer[:sha256.Size]
	if _, err := f.ReadAt(want, size); err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	} else if !bytes.Equal(want, sum.Sum(nil)) {
		return errors.New("is corrupt: its checksum does not match")
	}
	file.Sum = fmt.Sprintf("%x", want)
	return nil
}
