package member

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The member gate of a CSI volume. The driver knows no settings of etcd's, so it asks no peer.

// Inspect verifies a CSI volume, and compares its member with the one that it had.
func (n *Node) Inspect(ctx context.Context, id string) (mounter.Report, error) {
	report, _, err := n.inspectMember(ctx, id)
	return report, err
}

func (n *Node) inspectMember(ctx context.Context, id string) (report mounter.Report, f Finding, err error) {
	if report, err = n.inspect(ctx, id); err != nil {
		return report, f, err
	}
	n.update(id, func(m *memory) {
		if report.Usage != nil {
			n.follow(m, &report, sight{members: report.Members})
		}
		m.warn(&report)
	})
	if report.Usage == nil {
		n.forgetReading(id)
		return report, f, nil
	}
	if f, err = n.examine(ctx, subject{Report: report}); f.Holds {
		report.State, report.Refusal = mounter.StateShut, f.Verdict
	}
	f.addTo(&report)
	return report, f, err
}

// Enforce is Inspect, and then makes the kernel's flag agree with the verdict.
func (n *Node) Enforce(ctx context.Context, id string) (mounter.Report, error) {
	report, f, err := n.inspectMember(ctx, id)
	return report, cmp.Or(err, f.enforce())
}

func (f Finding) enforce() error {
	switch {
	case f.Holds && !f.Frozen:
		return f.site.freeze()
	case !f.Holds && f.Flagged:
		return f.site.thaw()
	}
	return nil
}

// InspectAll runs inspect on every CSI volume, one at a time. One that fails adds to the error and hides no other.
func (n *Node) InspectAll(ctx context.Context, inspect func(context.Context, string) (mounter.Report, error)) ([]mounter.Report, error) {
	ids, errs := n.Gate.Volumes()
	slices.Sort(ids)
	reports := []mounter.Report{}
	for _, id := range ids {
		report, err := inspect(ctx, id)
		if errors.Is(err, mounter.ErrUnknownVolume) {
			continue // deleted meanwhile
		} else if err != nil {
			report.Warnings = append(report.Warnings, checkFailed(err.Error()))
		}
		reports, errs = append(reports, report), errors.Join(errs, err)
	}
	return reports, errs
}

// Publish is the gate's, but a hold refuses a new target. It never refuses one under a running pod.
func (n *Node) Publish(ctx context.Context, v mounter.Volume, t mounter.Target, policy OnLoss) error {
	m, err := n.marks.Load(v.ID)
	target, _ := kmount.Look(t.Path) // the gate reports the error
	if policy == Warn && (errors.Is(err, fs.ErrNotExist) || target.Mounted && m.OnLoss != Hold) {
		return n.Gate.Publish(ctx, v, t) // there is nothing to compare, or the timer does it
	}
	// Staging may be lost, and only the gate's Publish restores it. No container starts before this call returns.
	if err := n.Gate.Publish(ctx, v, t); err != nil {
		return err
	}
	unsaved, err := n.withMark(ctx, v.ID, func(m *mark) error {
		m.OnLoss = policy
		return nil
	})
	report, f, examineErr := n.inspectMember(ctx, v.ID)
	if unsaved != nil && f.Verdict != nil {
		f.Holds = policy == Hold
	}
	if err = cmp.Or(err, examineErr, f.enforce()); err == nil && f.Flagged && !f.Holds {
		return n.Gate.Publish(ctx, v, t) // the flag has kept the directory from getting its owner
	}
	running, _ := etcddir.LockedOn(report.Device)
	if policy == Warn || target.Mounted || running || err == nil && !f.Holds {
		if err != nil {
			klog.ErrorS(err, "Cannot check the member", "volume", v.ID)
		}
		return nil
	}
	if f.Holds {
		if err = f.Verdict; n.refused != nil {
			n.refused(f.Verdict)
		}
	}
	return errors.Join(err, n.Gate.Withhold(context.WithoutCancel(ctx), v.ID, t.Path))
}

// Drop forgets the member of a volume that has been deleted.
func (n *Node) Drop(id string) error {
	n.forgetReading(id)
	n.guard.watch(id, site{}, false)
	n.guard.saw(id, false)
	return errors.Join(n.memories.Delete(id), n.marks.Delete(id))
}
