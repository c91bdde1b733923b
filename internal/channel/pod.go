package channel

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
)

// Announce tells a driver, if there is one, that run starts this etcd. It also keeps a note for the next run, of up to 4 KiB.
func Announce(dataDir string, note []byte) error {
	return unix.Setxattr(dataDir, runXattr, note, 0)
}

// Note returns what the last run has left, or nil.
func Note(dataDir string) []byte {
	note := make([]byte, 4096)
	size, err := unix.Getxattr(dataDir, runXattr, note)
	if err != nil {
		return nil
	}
	return note[:size]
}

// Find returns the highest directory of dataDir's mount at which a driver listens, or "". dataDir need not exist.
func Find(dataDir string) (top string) {
	for dir := dataDir; ; dir = filepath.Dir(dir) {
		if _, err := unix.Getxattr(dir, driverXattr, nil); err == nil {
			top = dir
		}
		if at, _ := kmount.Look(dir); at.Mounted || dir == "/" {
			return top
		}
	}
}

// ErrSilent means that the driver is stopped or busy.
var ErrSilent = errors.New("the node's mountgate driver does not answer")

// Ask waits for the driver's reply. It asks again if a wipe takes the question away.
func Ask(ctx context.Context, top string, request Request, within time.Duration) (reply Reply, _ error) {
	request.ID = rand.Text()
	path := filepath.Join(top, Dir)
	defer func() { _ = os.Remove(filepath.Join(path, RequestFile)) }()
	var unsent error
	answered := retry.Until(ctx, 10*time.Millisecond, within, func() bool {
		_ = os.Mkdir(path, 0o700) // in a directory that is frozen, the driver does
		dir, err := os.OpenRoot(path)
		if unsent = err; err != nil {
			return false
		}
		defer dir.Close()
		if reply, _ = read[Reply](dir, replyFile); reply.ID == request.ID {
			return true
		} else if sent, _ := read[Request](dir, RequestFile); sent.ID != request.ID {
			unsent = write(dir, RequestFile, request)
		}
		return false
	})
	if !answered {
		return Reply{}, errors.Join(ErrSilent, unsent)
	}
	return reply, nil
}
