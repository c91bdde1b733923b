package history

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/history/store"
)

// spool keeps the changes that have been downloaded, as they came, because a replay reads each twice.
type spool struct {
	file  *os.File
	parts map[string]*io.SectionReader
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
	}
	*s = spool{}
}

func (r *Reader) open(ctx context.Context, f File) (io.ReadCloser, error) {
	if _, isNear := r.Store.(store.Dir); isNear || f.Kind != Changes || r.WorkDir == "" {
		return r.Store.Open(ctx, f.Name)
	}
	if r.spool.parts[f.Name] == nil {
		if err := r.download(ctx, f); err != nil {
			return nil, err
		}
	}
	return io.NopCloser(io.NewSectionReader(r.spool.parts[f.Name].Outer())), nil
}

func (r *Reader) download(ctx context.Context, f File) (err error) {
	s := &r.spool
	if s.file == nil {
		if s.file, err = r.WorkFile(); err != nil {
			return callersError{err}
		}
		s.parts = map[string]*io.SectionReader{}
	}
	source, err := r.Store.Open(ctx, f.Name)
	if err != nil {
		return err
	}
	defer source.Close()
	start, _ := s.file.Seek(0, io.SeekEnd)
	size, err := io.Copy(workWriter{s.file}, io.LimitReader(source, f.Size))
	if err == nil {
		s.parts[f.Name] = io.NewSectionReader(s.file, start, size)
	}
	return err
}

// WorkFile returns an empty file with no name, of which not even a kill leaves anything.
func (r *Reader) WorkFile() (*os.File, error) {
	f, err := os.CreateTemp(r.WorkDir, ".mountgate-*"+store.Partial)
	if err != nil {
		return nil, WorkDirError{r.WorkDir, err}
	}
	return f, os.Remove(f.Name())
}

// WorkDirError is a fault of where data is unpacked, and says nothing of the store. The caller knows the fix.
type WorkDirError struct {
	Dir   string
	Cause error
}

// Error leaves out the file's name, which is gone.
func (e WorkDirError) Error() string {
	cause := e.Cause
	if onFile, is := errors.AsType[*os.PathError](cause); is {
		cause = onFile.Err
	}
	return fmt.Sprintf("the data cannot be unpacked in %s: %v", e.Dir, cause)
}

// NotWritten returns nil, or the error of a write to a file as a WorkDirError.
func NotWritten(file *os.File, err error) error {
	if err == nil {
		return nil
	}
	return WorkDirError{filepath.Dir(file.Name()), err}
}

// workWriter keeps a full disk from being taken for a fault of the store.
type workWriter struct{ file *os.File }

func (w workWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if err != nil {
		err = callersError{NotWritten(w.file, err)}
	}
	return n, err
}

type countingReader struct {
	io.Reader
	done, total int64
	tell        func(done, total int64)
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.done += int64(n)
	c.tell(c.done, c.total)
	return n, err
}
