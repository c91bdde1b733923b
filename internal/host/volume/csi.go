package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The member gate of a CSI volume. The driver knows no settings of etcd's, so it asks no peer: mountgate run does.

// Inspect verifies a CSI volume, and compares its member with the one that it had.
func (n *Node) Inspect(ctx context.Context, id string) (mounter.Report, error) {
	report, _, err := n.inspectMember(ctx, id)
	return report, err
}

func (n *Node) inspectMember(ctx context.Context, id string) (report mounter.Report, f Finding, err error) {
	if report, err = n.inspect(ctx, id); err != nil {
		return report, f, err
	}
	lossKnown := false
	n.update(id, func(m *memory) {
		if lossKnown = m.Lost != ""; report.Usage != nil {
			n.follow(m, &report, sight{members: report.Members})
		}
		m.warn(&report)
	})
	if report.Usage == nil {
		n.forgetReading(id)
		return report, f, nil
	}
	if f, err = n.examine(ctx, subject{Report: report, lossKnown: lossKnown}); f.Holds {
		report.State, report.Refusal = mounter.StateShut, f.Verdict
	}
	if f.addTo(&report); f.rolledForward {
		n.acknowledge(&report, mounter.Rollback)
	}
	return report, f, err
}

// Enforce is Inspect, and then makes the kernel's flag agree with the verdict, and answers the pod's mountgate run.
func (n *Node) Enforce(ctx context.Context, id string) (mounter.Report, error) {
	report, f, err := n.inspectMember(ctx, id)
	s := subject{Report: report}
	if err == nil {
		err = n.enforceForPod(id, &f)
	}
	if err == nil {
		err = n.answerRun(ctx, s, f)
	}
	return report, err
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

// Publish judges the member first, and shows a new target only if that has worked and holds nothing. It never
// refuses one under a running pod. A pod that mountgate run starts gets its frozen directory, so that it can heal.
// policy is "" for the default.
func (n *Node) Publish(ctx context.Context, v mounter.Volume, t mounter.Target, policy OnLoss) error {
	var rolledForward atomic.Bool // the judging may outlast the call
	err := n.Gate.PublishIf(ctx, v, t, func(report mounter.Report, published bool) error {
		memory, _ := n.memories.Load(v.ID)
		s := subject{Report: report, policy: cmp.Or(policy, n.defaultOnLoss()), lossKnown: memory.Lost != ""}
		f, err := n.examine(ctx, s)
		if err == nil {
			err = n.enforceForPod(v.ID, &f)
		}
		if rolledForward.Store(f.rolledForward); len(report.Members) > 0 && !published {
			n.guard.tell(v.ID) // for the memory of the member, and the metrics
		}
		refusal := err
		if f.Holds && (!f.evidence.Run.inPod() || err != nil) {
			refusal = f.Verdict
		}
		if refusal == nil {
			return nil // before the kernel's list of locks, which takes longer to read than all the rest
		} else if running, _ := etcddir.LockedOn(report.Device); !published && !running && (s.policy != Warn || f.Holds) {
			return refusal
		} else if err != nil {
			klog.ErrorS(err, "Cannot check the member", "volume", v.ID)
		}
		return nil
	})
	if rolledForward.Load() {
		_ = n.Gate.Acknowledge(v.ID, mounter.Rollback) // accept does it too
	}
	return err
}

// Unpublish first brings the mark up to where etcd has stopped, so that no older copy passes for the member.
func (n *Node) Unpublish(ctx context.Context, id, target string) error {
	if m, _ := n.marks.Load(id); m.Member != nil {
		looking, stop := context.WithTimeout(ctx, patience)
		defer stop()
		_, _ = n.Inspect(looking, id) // a disk that fails must still be let go of
	}
	return n.Gate.Unpublish(ctx, id, target)
}

// Drop forgets the member of a volume that has been deleted.
func (n *Node) Drop(id string) error {
	n.forgetReading(id)
	n.guard.watch(id, site{}, false)
	n.guard.saw(id, false)
	return errors.Join(n.memories.Delete(id), n.marks.Delete(id))
}
