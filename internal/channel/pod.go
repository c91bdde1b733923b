package channel

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Announce tells a driver, if there is one, that run starts this etcd. It also keeps a note for the next run.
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

// HasDriver reports whether a driver has a record of a member in this directory.
func HasDriver(dataDir string) bool {
	_, err := unix.Getxattr(dataDir, driverXattr, nil)
	return err == nil
}

// ErrSilent means that the driver is stopped or busy.
var ErrSilent = errors.New("the node's mountgate driver does not answer")

// Ask waits for the driver's reply. It asks again if a wipe takes the question away.
func Ask(ctx context.Context, dataDir string, request Request, within time.Duration) (reply Reply, _ error) {
	request.ID = rand.Text()
	path := filepath.Join(dataDir, Dir)
	defer func() { _ = os.Remove(filepath.Join(path, RequestFile)) }()
	var unsent error
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, within, true, func(context.Context) (bool, error) {
		dir, err := os.OpenRoot(path)
		if unsent = err; err != nil {
			return false, nil // the driver makes it again
		}
		defer dir.Close()
		if reply, _ = read[Reply](dir, replyFile); reply.ID == request.ID {
			return true, nil
		} else if sent, _ := read[Request](dir, RequestFile); sent.ID != request.ID {
			unsent = write(dir, RequestFile, request)
		}
		return false, nil
	})
	if err != nil {
		return Reply{}, errors.Join(ErrSilent, unsent)
	}
	return reply, nil
}
