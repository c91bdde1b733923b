package state

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/retry"
)

// ErrLocked means that another goroutine or process holds the lock.
var ErrLocked = errors.New("locked")

// Each id owns two bytes of one lock file, so no file is left per volume, and
// the kernel frees the locks of a process that dies.
const (
	workByte = iota
	fileByte
)

// Lock takes an id for an operation, or returns ErrLocked at once.
func (s Store[T, P]) Lock(id string) (unlock func(), err error) {
	return lock(s.Dir, id, step{workByte, unix.F_OFD_SETLK}, step{fileByte, unix.F_OFD_SETLKW})
}

// LockFile takes only an id's file, for a short note. An operation that
// arrives meanwhile waits for it, instead of being turned away.
func (s Store[T, P]) LockFile(id string) (unlock func(), err error) {
	return lock(s.Dir, id, step{fileByte, unix.F_OFD_SETLK})
}

// Queue waits for a lock that is apart from the id's other two, for a step of a few system calls.
func (s Store[T, P]) Queue(id string) (unlock func(), err error) {
	return lock(s.Dir, "queue\x00"+id, step{fileByte, unix.F_OFD_SETLKW})
}

type step struct {
	offset  int64
	command int
}

func lock(dir, id string, steps ...step) (func(), error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path, take := filepath.Join(dir, "lock"), takeForWriting
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, unix.EROFS) {
		// A root disk that has gone read-only must not keep etcd's own disk from being mounted.
		take = takeForReading
		f, err = os.Open(path)
	}
	if err != nil {
		return nil, err
	}
	unlock := func() {
		// A child between fork and exec shares the descriptor and would keep the lock.
		_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		_ = f.Close()
	}
	sum := sha256.Sum256([]byte(id))
	base := int64(binary.BigEndian.Uint64(sum[:])>>2) &^ 1
	for _, s := range steps {
		if err := take(f, s.command, base+s.offset); err != nil {
			unlock()
			if errors.Is(err, unix.EAGAIN) {
				return nil, ErrLocked
			}
			return nil, &os.PathError{Op: "lock", Path: f.Name(), Err: err}
		}
	}
	return unlock, nil
}

func takeForWriting(f *os.File, command int, at int64) error {
	return unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1})
}

// takeForReading takes a shared lock, the only kind that a read-only file
// allows, and keeps it only if nobody shares it.
func takeForReading(f *os.File, command int, at int64) error {
	if err := unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: unix.F_RDLCK, Start: at, Len: 1}); err != nil {
		return err
	}
	other := unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &other); err != nil || other.Type == unix.F_UNLCK {
		return err
	}
	return unix.EAGAIN
}

// WaitForLock takes a lock such as Lock's, and waits its turn behind another process or goroutine. It returns ErrLocked if that does not come.
func WaitForLock(ctx context.Context, timeout time.Duration, lock func(id string) (func(), error), id string) (unlock func(), err error) {
	err = retry.While(ctx, 5*time.Millisecond, timeout, IsLocked, func() (err error) {
		unlock, err = lock(id)
		return err
	})
	return unlock, err
}

// IsLocked reports whether an error is ErrLocked.
func IsLocked(err error) bool { return errors.Is(err, ErrLocked) }
