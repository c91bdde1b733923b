package state

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
)

// Instant is a point in time that no step of the clock can move. It can be compared only within its boot.
type Instant struct {
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
}

// Now returns the present one.
func Now() Instant { return Instant{blockdev.BootID(), uptime()} }

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel has it
	return time.Duration(now.Nano())
}

var processStart = uptime()

// IsAfterStart reports whether this process was running by then.
func (i Instant) IsAfterStart() bool { return i.Uptime > processStart && i.Boot == blockdev.BootID() }
