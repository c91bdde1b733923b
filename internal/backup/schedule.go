package backup

import (
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/retry"
)

// OnSchedule calls take whenever a backup is due, until ctx ends. cluster returns the id of the member's, or "".
func (s *Set) OnSchedule(ctx context.Context, cluster func() string, take func(Request) (Result, error)) {
	// At a boot or a setup, the first tries come before etcd serves.
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: min(s.Schedule.Every, time.Minute)}
	nextDelay := backoff.DelayFunc()
	quiet := dialog.Unattended(func(line string) { klog.InfoS(line, "volume", s.Volume) })
	for ctx.Err() == nil {
		// A backup by hand, a restore, a deleted file or a step of the clock moves the next one.
		s.ReadDirs(ctx, SlowDirWithin)
		if due := s.loadLedger().due(s.Schedule, cluster(), time.Now()); due > 0 {
			retry.Sleep(ctx, min(due, time.Minute))
			continue
		}
		switch result, err := take(Request{Policy: s.Schedule, Scheduled: true, Dialog: quiet}); {
		case errors.Is(err, ErrNotNeeded):
			retry.Sleep(ctx, nextDelay())
		case err != nil:
			klog.ErrorS(err, "The backup has failed", "volume", s.Volume)
			retry.Sleep(ctx, nextDelay())
		default:
			nextDelay = backoff.DelayFunc()
			klog.InfoS("Saved a backup", "volume", s.Volume, "file", result.Made.Path, "pruned", len(result.Pruned))
		}
	}
}
