package host

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	member "github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Chores are the daemon's work beside the gate. Each has a goroutine of its own, which no pass waits for.
type Chores struct {
	// RejoinAfter is how long a loss must last before onLoss: rejoin acts.
	RejoinAfter time.Duration
	// MetricsAddress, if set, has the cluster looked at too, at every Interval.
	MetricsAddress string
	Interval       time.Duration
	// Passed is told of every volume's report after each pass.
	Passed func([]mounter.Report)
}

// loss is when a volume's present verdict began, or nil.
type loss struct{ atomic.Pointer[time.Time] }

func (l *loss) follow(passErr error) {
	if mounter.RefusedFor(passErr, member.Verdicts...) {
		l.CompareAndSwap(nil, new(time.Now()))
	} else {
		l.Store(nil)
	}
}

func (h *Host) startChores(ctx context.Context, v Volume, chores Chores, lost *loss) {
	if h.member(v).OnLoss == member.Replace {
		go h.rejoinWhenLost(ctx, v, chores.RejoinAfter, lost)
	}
	if h.member(v).Backups.Every > 0 {
		go h.backUp(ctx, v)
	}
	if chores.MetricsAddress != "" {
		go wait.UntilWithContext(ctx, func(ctx context.Context) { h.measureCluster(ctx, v) }, chores.Interval)
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if h.member(v).FollowRestore(ctx) {
			pause(ctx, time.Minute) // for kubelet to do its work
		}
	}, 5*time.Second)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (h *Host) rejoinWhenLost(ctx context.Context, v Volume, after time.Duration, lost *loss) {
	said := ""
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		since := lost.Load()
		if (since == nil || time.Since(*since) < after) && !h.member(v).OwesRejoin() {
			return
		}
		lostAt := time.Now()
		if since != nil {
			lostAt = *since
		}
		err := h.member(v).Home().RejoinUnasked(ctx, lostAt)
		if h.wake(); err != nil && err.Error() != said {
			said = err.Error()
			klog.ErrorS(err, "The member has not been replaced yet", "volume", v.Name)
		}
		pause(ctx, 3*time.Second)
	}, time.Second)
}

func (h *Host) backUp(ctx context.Context, v Volume) {
	policy := h.member(v).Backups
	// At a boot or a setup, the first tries come before etcd serves.
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: min(policy.Every, time.Minute)}
	nextDelay := backoff.DelayFunc()
	quiet := member.Dialog{
		Confirm: func(string) error { return nil }, Progress: func(string, int64, int64) {},
		Say: func(line string) { klog.InfoS(line, "volume", v.Name) },
	}
	for ctx.Err() == nil {
		// A backup by hand, a restore, a deleted file or a step of the clock moves the next one.
		h.member(v).ReadBackupDirs(ctx)
		if due := h.member(v).BackupDue(); due > 0 {
			pause(ctx, min(due, time.Minute))
			continue
		}
		result, err := h.member(v).TakeBackup(ctx, member.BackupRequest{BackupPolicy: policy, Scheduled: true, AwaitedMount: awaitedMount, Dialog: quiet})
		switch h.wake(); {
		case errors.Is(err, member.ErrBackupNotNeeded):
			pause(ctx, nextDelay())
		case err != nil:
			klog.ErrorS(err, "The backup has failed", "volume", v.Name)
			pause(ctx, nextDelay())
		default:
			nextDelay = backoff.DelayFunc()
			klog.InfoS("Saved a backup", "volume", v.Name, "file", result.Made.Path, "pruned", len(result.Pruned))
		}
	}
}

func awaitedMount(dir string) string { return (&installer{}).AwaitedMount(dir) }

// Backup saves one snapshot now.
func (h *Host) Backup(ctx context.Context, v Volume, request member.BackupRequest) (member.BackupResult, error) {
	defer h.wake()
	h.setStanding(v, h.member(v).Glance(ctx)) // so that a config file on the volume may be read
	request.AwaitedMount = awaitedMount
	return h.member(v).TakeBackup(ctx, request)
}
