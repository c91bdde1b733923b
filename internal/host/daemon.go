package host

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/pkg/mounter"
)

const firstRetry, lastRetry = 250 * time.Millisecond, 30 * time.Second

func (h *Host) each(do func(Volume)) {
	var all sync.WaitGroup
	for _, v := range h.volumes {
		all.Go(func() { do(v) })
	}
	all.Wait()
}

// Once makes one pass over every volume, and returns why any gate is not open.
func (h *Host) Once(ctx context.Context) (errs error) {
	h.lookAtAll(ctx)
	var mu sync.Mutex
	h.each(func(v Volume) {
		_, err := h.pass(ctx, v)
		mu.Lock()
		defer mu.Unlock()
		errs = errors.Join(errs, err)
	})
	return errs
}

// Run keeps every gate until ctx ends, and unmounts nothing then. It calls
// opened, if set, each time that it finds every gate open.
func (h *Host) Run(ctx context.Context, interval time.Duration, opened func()) error {
	watchers := map[string]*events{}
	for _, v := range h.volumes {
		var err error
		if watchers[v.Name], err = h.watch(ctx, v); err != nil {
			return err
		}
	}
	h.lookAtAll(ctx)
	var mu sync.Mutex
	reports, open := map[string]mounter.Report{}, map[string]bool{}
	h.each(func(v Volume) {
		h.keep(ctx, v, watchers[v.Name], interval, func(report mounter.Report, err error) {
			report = h.complete(v, report)
			mu.Lock()
			defer mu.Unlock()
			logNewWarnings(reports[v.Name], report)
			reports[v.Name], open[v.Name] = report, err == nil
			h.metrics.SetVolumes(slices.Collect(maps.Values(reports)))
			if opened != nil && !slices.ContainsFunc(h.volumes, func(v Volume) bool { return !open[v.Name] }) {
				opened()
			}
		})
	})
	return nil
}

func logNewWarnings(before, now mounter.Report) {
	for _, w := range now.Warnings {
		if !slices.ContainsFunc(before.Warnings, func(old mounter.Warning) bool { return old.Reason == w.Reason }) {
			klog.InfoS("Warning", "volume", now.ID, "reason", w.Reason, "found", w.Found, "next", w.Next)
		}
	}
}

// keep is one volume's loop, with its own backoff.
func (h *Host) keep(ctx context.Context, v Volume, on *events, interval time.Duration, passed func(mounter.Report, error)) {
	for retry := firstRetry; ctx.Err() == nil; {
		device := blockdev.Glance(v.Device)
		report, err := h.pass(ctx, v)
		if ctx.Err() != nil {
			return
		}
		passed(report, err)
		delay := interval
		if err == nil {
			retry = firstRetry
		} else {
			klog.ErrorS(err, "The pass failed", "volume", v.Name, "retryIn", retry)
			delay, retry = retry, min(2*retry, lastRetry)
		}
		if h.sleep(ctx, v, on, delay, device) {
			retry = firstRetry
		}
	}
}

// sleep ends after delay, or early and with true if something changed that bears on the volume.
func (h *Host) sleep(ctx context.Context, v Volume, on *events, delay time.Duration, device string) (changed bool) {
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
			if blockdev.Glance(v.Device) != device {
				return true
			}
		case <-on.mounts:
			if h.view(v).open && h.mountsChanged(v) {
				return true
			}
		case <-on.manifests:
			// The view may be old, so only a pass may act. But a file cures no
			// disk: a shut gate looks only to withdraw it, and keeps its backoff.
			if _, err := os.Lstat(v.Manifest); err == nil || h.view(v).open {
				return h.view(v).open
			}
		}
	}
}

// mountsChanged is cheap enough for every mount event of a busy node.
func (h *Host) mountsChanged(v Volume) bool {
	return slices.ContainsFunc([]string{v.staging(h.stateDir), v.DataDir}, func(path string) bool {
		at, err := kmount.Look(path)
		return err != nil || !at.Mounted || at.ReadOnly || at.Device != h.view(v).device
	})
}
