package kmount

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/retry"
)

// Watch signals changes of this namespace's mount table until ctx ends.
func Watch(ctx context.Context) (<-chan struct{}, error) {
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	changed := make(chan struct{}, 1)
	go func() {
		defer unix.Close(table)
		for ctx.Err() == nil {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, int(time.Minute.Milliseconds()))
			if err != nil && !errors.Is(err, unix.EINTR) {
				return
			}
			if n > 0 {
				retry.Wake(changed)
				time.Sleep(20 * time.Millisecond) // a starting pod makes many mounts
			}
		}
	}()
	return changed, nil
}
