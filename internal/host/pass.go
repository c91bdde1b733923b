package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// repairWithin bounds the wait, not the work: a long mkfs or fsck goes on.
const repairWithin = 2 * time.Minute

// look inspects a volume, and keeps what it finds for the manifest.
func (h *Host) look(ctx context.Context, v Volume, rec *volumeRecord) (mounter.Report, view) {
	report, err := status.Inspect(ctx, h.gate, v.Name)
	seen := view{device: report.Device}
	// A disk that hangs, or a check that could not be made, proves nothing either way.
	if len(report.Checks) > 0 && err == nil || report.Staging == "" {
		seen.open = report.State == mounter.StateOpen && slices.Equal(report.Targets, []string{v.DataDir}) && rec.Moving == ""
		seen.shut = !seen.open
	}
	if seen.shut {
		mounted, _ := kmount.Look(v.DataDir)
		seen.ungated = (!mounted.Mounted || len(report.Targets) == 0) && etcddir.HasMember(v.DataDir)
	}
	// With its mounts gone, only the kernel's list of locks shows a container's etcd.
	seen.running = report.Member != nil && report.Member.Running ||
		seen.shut && (etcddir.Running(v.DataDir) || report.Device != 0 && etcddir.LockedOn(report.Device))
	h.setView(v, seen)
	return report, seen
}

func (h *Host) setView(v Volume, seen view) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.views[v.Name] = seen
}

func (h *Host) view(v Volume) view {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.views[v.Name]
}

// lookAtAll comes before the first pass, so that a manifest of several volumes
// can be withdrawn before any of them is mounted.
func (h *Host) lookAtAll(ctx context.Context) {
	h.each(func(v Volume) {
		rec, _ := h.records.Load(v.Name)
		h.look(ctx, v, rec)
	})
}

// pass verifies one volume, repairs what it can, and brings its manifest in
// line. It returns nil if the gate is open or has been released.
func (h *Host) pass(ctx context.Context, v Volume) (report mounter.Report, err error) {
	err = h.withVolume(ctx, v, func(rec *volumeRecord) error {
		var seen view
		var failure error
		report, seen = h.look(ctx, v, rec)
		if seen.shut && !rec.Paused && !rec.Released {
			report, seen, failure = h.reopen(ctx, v, rec, report)
		}
		rec.Failure = ""
		if _, refused := errors.AsType[*mounter.Refusal](failure); failure != nil && !refused {
			rec.Failure = failure.Error()
		}
		if err := h.records.Save(rec); err != nil {
			klog.ErrorS(err, "Cannot save the volume's record", "volume", v.Name)
		}
		manifestErr := h.syncManifest(ctx, v.Manifest)
		if !seen.open && !rec.Released && failure == nil {
			failure = fmt.Errorf("volume %s is paused or does not answer; see: mountgate status", v.Name)
		}
		return errors.Join(failure, manifestErr)
	})
	return report, err
}

func (h *Host) reopen(ctx context.Context, v Volume, rec *volumeRecord, before mounter.Report) (mounter.Report, view, error) {
	// A stale link would come alive with the staging mount, before dataDir is ready.
	if err := h.syncManifest(ctx, v.Manifest); err != nil {
		klog.ErrorS(err, "Cannot withdraw the manifest; the seal alone holds etcd back", "volume", v.Name)
	}
	failure := h.repair(ctx, v, rec, before)
	report, seen := h.look(ctx, v, rec)
	if seen.open {
		klog.InfoS("The gate is open", "volume", v.Name, "dataDir", v.DataDir)
		return report, seen, nil
	}
	refusal, _ := errors.AsType[*mounter.Refusal](failure)
	seen.condemned = condemns(refusal) || condemns(report.Refusal)
	h.setView(v, seen)
	return report, seen, failure
}

func (h *Host) repair(ctx context.Context, v Volume, rec *volumeRecord, before mounter.Report) error {
	ctx, stop := context.WithTimeout(ctx, repairWithin)
	defer stop()
	if refusal := checkDataDir(v, rec); refusal != nil {
		h.metrics.Refused(refusal)
		return refusal
	}
	if err := seal(v.DataDir); err != nil {
		return err
	}
	request := v.request(h.stateDir)
	// A link that udev has dropped must not keep a running etcd's mounts from being restored.
	if device, err := blockdev.OpenNumber(before.Device); err == nil {
		if h.view(v).running && !condemns(before.Refusal) && !leadsTo(v.Device, device.Number) {
			request.Devices = []string{device.Node}
		}
		device.Close()
	}
	if err := h.leaveOldDataDir(ctx, v, before.Targets); err != nil {
		return err
	}
	// Changed mount options wait for the next boot.
	if err := h.gate.Stage(ctx, request); err != nil && !mounter.RefusedFor(err, mounter.OptionsDiffer) {
		return err
	}
	return h.gate.Publish(ctx, request, mounter.Target{Path: v.DataDir})
}

// leaveOldDataDir follows a change of dataDir in the config. The old one keeps
// its seal for as long as etcd could start there.
func (h *Host) leaveOldDataDir(ctx context.Context, v Volume, targets []string) error {
	for _, old := range targets {
		if old == v.DataDir {
			continue
		}
		if h.view(v).running || slices.ContainsFunc(dataPaths(parsePod(h.peek(v.Manifest).content())), func(p string) bool { return gated(p, []Volume{{DataDir: old}}) }) {
			return fmt.Errorf("dataDir has changed, but etcd or its manifest still uses %s; point the manifest at %s", old, v.DataDir)
		}
		if err := h.gate.Unpublish(ctx, v.Name, old); err != nil {
			return err
		}
	}
	return nil
}

func leadsTo(path string, number uint64) bool {
	device, err := blockdev.Open(path)
	if err != nil {
		return false
	}
	defer device.Close()
	return device.Number == number
}

// checkDataDir refuses to hide etcd's data under a mount, or to show half of it.
func checkDataDir(v Volume, rec *volumeRecord) *mounter.Refusal {
	if rec.Moving != "" {
		return &mounter.Refusal{
			Volume: v.Name, Reason: MoveUnfinished, Found: "a move of its data has not finished",
			Next: fmt.Sprintf("Nothing is lost. Run it again: mountgate %s %s", rec.Moving, v.Name),
		}
	}
	if at, _ := kmount.Look(v.DataDir); at.Mounted || len(etcddir.Find(v.DataDir)) == 0 {
		return nil
	}
	return &mounter.Refusal{
		Volume: v.Name, Reason: DataOnRootDisk, Found: v.DataDir + " already holds etcd's data, which a mount would hide",
		Next: "Nothing was mounted or changed. Stop etcd, then move the data to the disk with: mountgate adopt " + v.Name,
	}
}

// seal makes the bare dataDir immutable for good, so that etcd cannot write
// there even if mountgate has not run since the boot.
func seal(dataDir string) error {
	if at, err := kmount.Look(dataDir); err != nil || !at.Exists {
		if err := errors.Join(err, durable.MkdirAll(dataDir, 0o755)); err != nil {
			return err
		}
	}
	bare, err := kmount.OpenBare(dataDir)
	if err != nil {
		return err
	}
	defer bare.Close()
	if bare.Sealed {
		return nil
	}
	if err := bare.SetSealed(true); err != nil && !errors.Is(err, kmount.ErrNoSeal) {
		return err
	}
	return bare.File.Sync()
}
