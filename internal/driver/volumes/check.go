package volumes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Report verifies a volume and judges its member, and enforces nothing.
func (n *Node) Report(ctx context.Context, id string) (mounter.Report, error) {
	report, _, err := n.check(ctx, id, n.judge)
	return report, err
}

// Enforce is Report, and also makes the kernel's flag agree with the verdict, and answers the pod's mountgate run.
func (n *Node) Enforce(ctx context.Context, id string) (mounter.Report, error) {
	report, _, err := n.check(ctx, id, n.enforce)
	return report, err
}

// MayStart is Enforce for an etcd that waits. A member that cannot be checked does not start.
func (n *Node) MayStart(ctx context.Context, id string) bool {
	var report mounter.Report
	var f gate.Finding
	var err error
	retry.Until(ctx, 100*time.Millisecond, gate.StartWaits, func() bool {
		report, f, err = n.check(ctx, id, n.enforce)
		return len(report.Checks) > 0 || err != nil // if not, the disk is slow to answer
	})
	mayStart := err == nil && report.Usage != nil && !f.Holds
	if !mayStart {
		klog.ErrorS(err, "Refused a start of etcd", "volume", id, "refusal", report.Refusal)
		n.CheckSoon(id) // for the metrics
	}
	return mayStart
}

func (n *Node) judge(ctx context.Context, s site) (gate.Finding, error) { return n.Judge(ctx, s) }

func (n *Node) check(ctx context.Context, id string, judge func(context.Context, site) (gate.Finding, error)) (report mounter.Report, f gate.Finding, err error) {
	report, err = n.Inspect(ctx, id)
	if r, _ := n.Records.Of(id).Load(ctx); r.Pod.Claim.Name != "" {
		report.Claim = r.Pod.Claim.Namespace + "/" + r.Pod.Claim.Name
	}
	if err != nil || report.Usage == nil {
		return report, f, err
	}
	if f, err = judge(ctx, site{node: n, report: report}); f.Holds {
		report.State, report.Refusal = mounter.StateShut, f.Verdict
	}
	if f.AddTo(&report); f.RolledForward {
		n.EndRollback(&report)
	}
	return report, f, err
}

func (n *Node) enforce(ctx context.Context, s site) (gate.Finding, error) {
	turn, _ := n.turns.LoadOrStore(s.Name(), &sync.Mutex{})
	return hang.Await(ctx, func() (gate.Finding, error) {
		turn.(*sync.Mutex).Lock()
		defer turn.(*sync.Mutex).Unlock()
		f, err := n.Judge(ctx, s)
		if err != nil {
			return f, err
		}
		thawErr := n.followFreeze(ctx, s, f)
		f, err = n.serveRun(ctx, s, f)
		return f, errors.Join(thawErr, err)
	})
}

// followFreeze notes the place of a hold that only a search has found, and thaws it once nothing is held.
func (n *Node) followFreeze(ctx context.Context, s site, f gate.Finding) error {
	frozen := f.Dirs
	switch frozen.Place = f.Record.Pod.Frozen; {
	case f.Holds && !f.Files.Empty() && f.Next.Known().Place != f.Dirs.Place:
		n.note(ctx, s.Name(), func(p *record.Pod) { p.Frozen = f.Dirs.Place })
	case !f.Holds && frozen.Place != etcddir.Place{}:
		if err := frozen.Thaw(); err != nil {
			return err
		}
		n.note(ctx, s.Name(), func(p *record.Pod) { p.Frozen = etcddir.Place{} })
	}
	return nil
}

// setFlag makes the kernel's flag agree with the verdict.
func setFlag(f gate.Finding) error {
	switch {
	case f.Holds && f.Leftovers:
		return errors.Join(f.Dirs.Freeze(), f.Dirs.Sweep())
	case f.Holds && !f.Frozen:
		return f.Dirs.Freeze()
	case !f.Holds && f.Flagged:
		return f.Dirs.Thaw()
	}
	return nil
}

// CheckAll runs check on every volume, one at a time. One that fails adds to the error and hides no other.
func (n *Node) CheckAll(ctx context.Context, check func(context.Context, string) (mounter.Report, error)) ([]mounter.Report, error) {
	ids, errs := n.Disks.Volumes()
	slices.Sort(ids)
	reports := []mounter.Report{}
	for _, id := range ids {
		report, err := check(ctx, id)
		if errors.Is(err, mounter.ErrUnknownVolume) {
			continue // deleted meanwhile
		} else if err != nil {
			report.Warnings = append(report.Warnings, gate.CheckFailure(err.Error()))
		}
		reports, errs = append(reports, report), errors.Join(errs, err)
	}
	return reports, errs
}

// ShutAll is for a driver that is ending. No etcd starts from then on, unless mountgate run checks it, or its policy only warns.
func (n *Node) ShutAll(ctx context.Context) error {
	ids, errs := n.Disks.Volumes()
	for _, id := range ids {
		r, err := n.Records.Of(id).Load(ctx)
		if err == nil && !r.Pod.UsesRun && n.Policy(r) != record.Warn {
			err = n.Shut(ctx, id)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}
