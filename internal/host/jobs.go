package host

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/host/recovery"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// BackgroundJobs are the daemon's work beside the gate. Each has a goroutine of its own, which no pass waits for.
type BackgroundJobs struct {
	// RejoinAfter is how long a loss must last before onLoss: rejoin acts.
	RejoinAfter time.Duration
	// MetricsAddress, if set, has the cluster looked at too, at every Interval.
	MetricsAddress string
	Interval       time.Duration
	// AnswersPeers has the daemon tell the other nodes' daemons its status.
	AnswersPeers bool
	// Passed is told of every volume's report after each pass.
	Passed func([]mounter.Report)
}

func (h *Host) startJobs(ctx context.Context, v Volume, jobs BackgroundJobs, automatic *procedure.Automatic) {
	if automatic.After = jobs.RejoinAfter; h.member(v).OnLoss == record.AutoRejoin {
		go repeat(ctx, v, time.Second, "The member has not been replaced yet", func() error { return h.rejoinIfDue(ctx, v, automatic) })
	}
	if v.Backups().Every > 0 {
		go h.backUp(ctx, v)
		go h.keepHistory(ctx, v)
	}
	if jobs.MetricsAddress != "" {
		go retry.Every(ctx, jobs.Interval, func() { h.measureCluster(ctx, v) })
	}
	go repeat(ctx, v, 5*time.Second, "Cannot follow up a rejoin or a restore", func() error {
		woken, err := recovery.FollowRestore(ctx, h.member(v))
		if woken {
			retry.Sleep(ctx, time.Minute) // for kubelet to do its work
		}
		return errors.Join(err, recovery.StartIfOwed(ctx, h.member(v)))
	})
}

// repeat logs each error of a job once.
func repeat(ctx context.Context, v Volume, interval time.Duration, failure string, job func() error) {
	said := ""
	retry.Every(ctx, interval, func() {
		if err := job(); err != nil && words.OneLine(err) != said {
			said = words.OneLine(err)
			klog.ErrorS(err, failure, "volume", v.Name)
		}
	})
}

func (h *Host) rejoinIfDue(ctx context.Context, v Volume, automatic *procedure.Automatic) error {
	if r, err := h.member(v).Record().Load(ctx); !automatic.IsDue(r.Recovery) {
		return err
	} else if phase, err := h.member(v).Recorded(); phase == volume.Paused {
		return err
	}
	defer retry.Sleep(ctx, 3*time.Second)
	defer h.wake()
	return recovery.RejoinAutomatically(ctx, h.member(v).Home(), automatic)
}

func (h *Host) backUp(ctx context.Context, v Volume) {
	cluster := func() string {
		r, _ := h.member(v).Record().Load(ctx) // the backup fails with that error
		return r.Known().ClusterID
	}
	h.member(v).Backups.OnSchedule(ctx, cluster, func(request backup.Request) (backup.Result, error) {
		defer h.wake()
		request.AwaitedMount = system.AwaitedMount
		return h.member(v).TakeBackup(ctx, request)
	})
}

// Backup saves one snapshot now.
func (h *Host) Backup(ctx context.Context, v Volume, request backup.Request) (backup.Result, error) {
	defer h.wake()
	h.setStanding(v, h.member(v).Standing(ctx)) // so that a config file on the volume may be read
	request.AwaitedMount = system.AwaitedMount
	return h.member(v).TakeBackup(ctx, request)
}
