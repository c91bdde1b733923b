package volume

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// asking notes that the peers have just been asked about some files, and had nothing against
// them. A unit's own check follows the daemon's, and silent peers must delay a start only once.
type asking struct {
	Question string `json:"question"`
	// A machine that is rolled back brings its notes with it, so one counts only in its own boot.
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
}

const askAgainAfter = 5 * time.Second

func askingNow(question string) asking {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return asking{question, strings.TrimSpace(string(boot)), time.Duration(uptime.Nano())}
}

// settles reports whether the question need not be asked again yet.
func (a asking) settles(question string) bool {
	now := askingNow(question)
	return a.Question == now.Question && a.Boot == now.Boot && now.Uptime-a.Uptime < askAgainAfter
}
