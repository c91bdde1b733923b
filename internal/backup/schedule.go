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
	wake := make(chan struct{}, 1)
	s.wake.Store(&wake)
	for ctx.Err() == nil {
		// A backup by hand, a restore, a deleted file or a step of the clock moves the next one.
		s.ReadDirs(ctx, SlowDirWithin)
		if due := s.loadLedger().due(s.Schedule, cluster(), time.Now()); due > 0 && !s.wanted.Load() {
			retry.SleepOrWake(ctx, min(due, time.Minute), wake)
			continue
		}
		switch result, err := take(Request{Policy: s.Schedule, Scheduled: true, Dialog: quiet}); {
		case errors.Is(err, ErrNotNeeded):
			retry.SleepOrWake(ctx, nextDelay(), wake)
		case err != nil:
			klog.ErrorS(err, "The backup has failed", "volume", s.Volume)
			retry.Sleep(ctx, nextDelay())
		default:
			s.wanted.Store(false)
			nextDelay = backoff.DelayFunc()
			klog.InfoS("Saved a backup", "volume", s.Volume, "file", result.Made.Path, "pruned", len(result.Pruned))
		}
	}
}

// Want has the schedule take its next backup now.
func (s *Set) Want() {
	s.wanted.Store(true)
	s.Remind()
}

// Remind has the schedule see whether one is due, as after a restore.
func (s *Set) Remind() {
	if wake := s.wake.Load(); wake != nil {
		retry.Wake(*wake)
	}
}
