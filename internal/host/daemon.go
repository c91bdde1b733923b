package host

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// retries is how a volume's failed passes are spaced.
var retries = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 30 * time.Second, Steps: math.MaxInt}

// reportWithin bounds the daemon's wait for a step, not the step: a long mkfs or fsck goes on.
const reportWithin = 2 * time.Minute

func (h *Host) each(do func(Volume)) {
	var all sync.WaitGroup
	for _, v := range h.volumes {
		all.Go(func() { do(v) })
	}
	all.Wait()
}

// lookAtAll comes before the first pass, so that a manifest of several volumes
// can be withdrawn before any of them is mounted.
func (h *Host) lookAtAll(ctx context.Context) {
	h.each(func(v Volume) { h.setStanding(v, h.member(v).Standing(ctx)) })
}

// Once makes one pass over every volume, and returns why any gate is not open.
func (h *Host) Once(ctx context.Context) (errs error) {
	h.noteStopped(false)
	h.lookAtAll(ctx)
	var mu sync.Mutex
	h.each(func(v Volume) {
		_, err := h.member(v).Pass(ctx, volume.UntilDone)
		mu.Lock()
		defer mu.Unlock()
		errs = errors.Join(errs, err)
	})
	return errs
}

// Run keeps every gate until ctx ends, and unmounts nothing then. It calls
// opened, if set, each time that it finds every gate open. With jobs it is the daemon,
// which has each start of etcd wait for its verdict, and lets none start once it has ended.
func (h *Host) Run(ctx context.Context, interval time.Duration, jobs *BackgroundJobs, opened func()) error {
	watchers, err := h.watch(ctx)
	if err != nil {
		return err
	}
	if jobs != nil {
		h.noteAddress(jobs.MetricsAddress)
		stop := h.listen(ctx, watchers)
		defer stop()
	}
	h.lookAtAll(ctx)
	var mu sync.Mutex
	reports, open := map[string]mounter.Report{}, map[string]bool{}
	var last atomic.Pointer[[]mounter.Report]
	h.each(func(v Volume) {
		var automatic procedure.Automatic
		var begin sync.Once
		answerPeers := h.answerPeers(ctx, v, func() []mounter.Report { return *last.Load() })
		h.keep(ctx, v, watchers[v.Name], interval, func(report mounter.Report, err error) {
			if automatic.Saw(err); jobs != nil {
				begin.Do(func() { h.startJobs(ctx, v, *jobs, &automatic) })
			}
			h.metrics.SetBackup(v.Name, h.member(v).Backups.Newest(), v.Backups().Every)
			report = h.complete(v, report)
			if jobs != nil && jobs.AnswersPeers {
				defer answerPeers()
			}
			mu.Lock()
			defer mu.Unlock()
			logNewWarnings(reports[v.Name], report)
			reports[v.Name], open[v.Name] = report, err == nil
			all := slices.SortedFunc(maps.Values(reports), func(a, b mounter.Report) int { return strings.Compare(a.ID, b.ID) })
			last.Store(&all)
			if h.metrics.SetVolumes(all); jobs != nil {
				jobs.Passed(all)
			}
			if opened != nil && !slices.ContainsFunc(h.volumes, func(v Volume) bool { return !open[v.Name] }) {
				opened()
			}
		})
	})
	return nil
}

func logNewWarnings(before, now mounter.Report) {
	for _, w := range now.Warnings {
		if !before.Warns(w.Reason) {
			klog.InfoS("Warning", "volume", now.ID, "reason", w.Reason, "found", w.Found, "next", w.Next)
		}
	}
}

// keep is one volume's loop, with its own backoff.
func (h *Host) keep(ctx context.Context, v Volume, on *events, interval time.Duration, passed func(mounter.Report, error)) {
	for backoff := retries; ctx.Err() == nil; {
		before := surroundingsOf(v)
		report, err := h.member(v).Pass(ctx, reportWithin)
		if ctx.Err() != nil {
			return
		}
		passed(report, err)
		delay := interval
		if err != nil {
			if delay = backoff.Step(); mounter.RefusedFor(err, verdict.Losses...) {
				delay = min(delay, interval) // no event tells when the peers have added it again
			}
			klog.ErrorS(err, "The pass failed", "volume", v.Name, "retryIn", delay)
		}
		if changed := h.sleep(ctx, v, on, delay, before); changed || err == nil {
			backoff = retries
		}
	}
}

// surroundings change when a volume's paths come to lead elsewhere.
type surroundings struct{ device, dataDir, dangling string }

func surroundingsOf(v Volume) surroundings {
	dataDir, dangling, _ := kmount.Follow(v.DataDir)
	return surroundings{device: blockdev.Generation(v.Device), dataDir: dataDir, dangling: dangling}
}

// sleep ends after delay, or early and with true if something changed that bears on the volume.
func (h *Host) sleep(ctx context.Context, v Volume, on *events, delay time.Duration, before surroundings) (changed bool) {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return false
		case <-on.command:
			return true
		case <-on.devices:
			if surroundingsOf(v) != before {
				return true
			}
		case <-on.mounts:
			if surroundingsOf(v) != before || h.isOpen(v) && h.mountsChanged(v) {
				return true
			}
		case <-on.manifests:
			// What we know may be old, so only a pass may act. But a file cures no
			// disk: a shut gate looks only to withdraw it, and keeps its backoff.
			if _, err := os.Lstat(v.Manifest); err == nil || h.isOpen(v) {
				return h.isOpen(v)
			}
		}
	}
}

// mountsChanged is cheap enough for every mount event of a busy node.
func (h *Host) mountsChanged(v Volume) bool {
	last := h.standing(v)
	return slices.ContainsFunc([]string{v.Staging(h.stateDir), last.DataDir}, func(path string) bool {
		at, err := kmount.Look(path)
		return err != nil || !at.Mounted || at.ReadOnly || at.Device != last.Device
	})
}
