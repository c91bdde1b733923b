package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/retry"
)

// Reading and replacing the file in kubelet's directory, which others edit too.

const maxManifestSize = 512 << 10

// errUnsettled means that a manifest is being written, and must be looked at again soon.
var errUnsettled = errors.New("the manifest is empty or still being written")

// entry is what lies at a manifest's path.
type entry struct {
	kind    entryKind
	target  string // of a link
	content []byte // nil if it cannot be read
}

// beside names a file of ours next to the manifest. kubelet ignores what starts with a dot.
func beside(path, suffix string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+suffix)
}

// readEntry follows our link only if follow is set: its disk may hang, or be another's.
func readEntry(path string, follow bool) (entry, error) {
	e, f, err := openEntry(path, follow)
	if f != nil {
		closeLeased(f)
	}
	return e, err
}

// openEntry also returns the file, if it could be read. Until that is closed,
// whoever opens it to edit it has to wait.
func openEntry(path string, follow bool) (entry, *os.File, error) {
	target, err := os.Readlink(path)
	if errors.Is(err, fs.ErrNotExist) {
		return entry{}, nil, nil
	} else if err != nil && !errors.Is(err, unix.EINVAL) {
		return entry{}, nil, err
	}
	e := entry{kind: plain, target: target}
	if filepath.Base(filepath.Dir(target)) == volume.ManifestsDir {
		if e.kind = linked; !follow {
			return e, nil, nil
		}
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	switch {
	case e.kind == linked && errors.Is(err, fs.ErrNotExist):
		return e, nil, nil
	case errors.Is(err, fs.ErrNotExist) && target == "", errors.Is(err, unix.EWOULDBLOCK):
		return e, nil, errUnsettled
	case err != nil:
		return e, nil, err
	}
	if e.content, err = readLeased(f); err != nil {
		closeLeased(f)
		return e, nil, err
	}
	return e, f, nil
}

func readLeased(f *os.File) ([]byte, error) {
	// The kernel grants a read lease only if nobody has the file open for writing.
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) {
		return nil, errUnsettled
	}
	content, err := io.ReadAll(io.LimitReader(f, maxManifestSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(content) > maxManifestSize:
		return nil, fmt.Errorf("%s is larger than the limit of 512 KiB, and is left as it is", f.Name())
	case len(content) == 0:
		return nil, errUnsettled
	}
	return content, nil
}

// closeLeased ends the lease itself: a child between fork and exec shares the descriptor.
func closeLeased(f *os.File) {
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	_ = f.Close()
}

func (e entry) equal(other entry) bool {
	return e.kind == other.kind && e.target == other.target && (e.content == nil || bytes.Equal(e.content, other.content))
}

// replaceEntry puts what create makes in the place of was, unless that has been edited since it was read.
//
// RENAME_EXCHANGE would show what it replaced, but kubelet takes it for a removal
// and restarts etcd. So editors are kept out instead: none has a new file on its
// way, and a lease makes any that comes now wait until the rename is done.
func replaceEntry(path string, was entry, create func(path string) error) error {
	dir, next, old := filepath.Dir(path), beside(path, "new"), beside(path, "old")
	defer removeScratch(path)
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if was.kind == absent {
		if err := create(next); err != nil {
			return err
		}
		return renameToVacant(next, path)
	}
	quietSince := awaitQuiet(dir)
	before, err := os.Lstat(path)
	now, f, readErr := openEntry(path, was.content != nil)
	leased := false
	if f != nil {
		defer closeLeased(f)
		// sed -i only reads the file, and may have it open already. It soon shows in the directory; a pager never does.
		retry.Until(context.Background(), 10*time.Millisecond, 200*time.Millisecond, func() bool {
			_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
			busy := errors.Is(err, unix.EAGAIN) // the read lease then stands
			leased = err == nil || busy
			return !busy || writerWaits(f)
		})
	}
	if err != nil || readErr != nil || leased && writerWaits(f) || !was.equal(now) || !modified(dir).Equal(quietSince) {
		return errUnsettled
	}
	if err := errors.Join(create(next), os.Link(path, old)); err != nil {
		return err
	}
	if last, err := os.Lstat(path); err != nil || !os.SameFile(last, before) {
		return errUnsettled
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	if leased && writerWaits(f) { // and its edit will go to the old file
		return errors.Join(errUnsettled, os.Rename(old, path))
	}
	return durable.SyncDir(dir)
}

func writerWaits(f *os.File) bool {
	lease, err := unix.FcntlInt(f.Fd(), unix.F_GETLEASE, 0)
	return err == nil && lease == unix.F_UNLCK
}

// awaitQuiet waits until the directory's last change is a moment old, and returns its time.
func awaitQuiet(dir string) time.Time {
	const quiet = 50 * time.Millisecond
	last := modified(dir)
	time.Sleep(min(quiet-time.Since(last), quiet))
	return last
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// renameToVacant never covers a manifest that has arrived meanwhile.
func renameToVacant(from, path string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE); errors.Is(err, unix.EEXIST) {
		return errUnsettled
	} else if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: path, Err: err}
	}
	return durable.SyncDir(filepath.Dir(path))
}

// removeScratch removes what replaceEntry makes, also after a crash in it.
func removeScratch(path string) {
	removeIfThere(beside(path, "new"))
	removeIfThere(beside(path, "old"))
	// Earlier releases wrote to the path itself.
	_ = durable.Sweep(path, filepath.Dir(path))
}

func removeIfThere(path string) {
	if _, err := os.Lstat(path); err == nil {
		_ = os.Remove(path) // the next pass tries again
	}
}
