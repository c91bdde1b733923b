package state

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/durable"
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

type step struct {
	offset  int64
	command int
}

func lock(dir, id string, steps ...step) (func(), error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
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
		if err := unix.FcntlFlock(f.Fd(), s.command, &unix.Flock_t{Type: unix.F_WRLCK, Start: base + s.offset, Len: 1}); err != nil {
			unlock()
			if errors.Is(err, unix.EAGAIN) {
				return nil, ErrLocked
			}
			return nil, &os.PathError{Op: "lock", Path: f.Name(), Err: err}
		}
	}
	return unlock, nil
}
