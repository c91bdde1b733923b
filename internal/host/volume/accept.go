package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Accept lets etcd start on what the volume holds now, and acknowledges the warnings of a loss.
func Accept() Procedure {
	return func(_ context.Context, s Situation) (*Plan, error) {
		if s.Unfinished.Command != "" {
			return nil, moveUnfinished(s.Name, s.Finisher)
		}
		text, err := s.meaningOfAccept(s.Report)
		step := func(ctx context.Context) error {
			s.noteRecovery(s.Name, func(r *recovery) { r.Rejoin, r.Restore = rejoining{}, restoring{} })
			return s.accept(ctx, s.Report, s.Finding)
		}
		return &Plan{Text: text, Steps: []Action{step}, Releases: s.Phase == Released}, err
	}
}

// Accept is the procedure of that name, for a CSI volume.
func (n *Node) Accept(ctx context.Context, id string, confirm func(plan string) error) error {
	plan := func() (report mounter.Report, f Finding, text []string, err error) {
		if report, f, err = n.inspectMember(ctx, id); err == nil {
			text, err = f.meaningOfAccept(report)
		}
		return report, f, text, err
	}
	_, _, agreed, err := plan()
	if err != nil {
		return err
	} else if err := confirm(strings.Join(agreed, "\n")); err != nil {
		return err
	}
	report, f, text, err := plan()
	if err != nil {
		return err
	} else if !slices.Equal(text, agreed) {
		return errChanged
	} else if err := n.accept(ctx, report, f); err != nil {
		return err
	}
	_, err = n.Enforce(ctx, id)
	return err
}

// meaningOfAccept says what etcd would start on. It names nothing that a running etcd changes.
func (f Finding) meaningOfAccept(r mounter.Report) ([]string, error) {
	found := f.evidence.found
	if found.Signature == "" {
		return nil, fmt.Errorf("volume %s is not mounted, so what it holds cannot be seen; see: mountgate status", r.ID)
	}
	what := nameOf(found.MemberID, found.ClusterID)
	if found.Empty() {
		what = "no member"
	} else if !found.Running && found.HasLog {
		what += ", at " + found.Position.String()
	}
	text := []string{fmt.Sprintf("Volume %s will accept what it holds now: %s.", r.ID, what)}
	if f.Verdict == nil || f.Tolerated {
		return append(text, "Nothing speaks against it, so this only acknowledges its warnings."), nil
	}
	danger := map[mounter.Reason]string{
		MemberUnknown:        "nothing shows that these files are this node's newest data.",
		mounter.RecordTooNew: "all that a newer mountgate has recorded of the member is dropped, so an old copy would go unseen.",
		Missing:              "etcd will start EMPTY. Unless it joins its cluster as a new member, it founds an empty one, and Kubernetes deletes every workload.",
		Damaged:              "etcd will fail, or drop part of its log in silence. Copy the directory first.",
		Foreign:              "etcd will run as that member. That is right after a restore of every member; if that member runs elsewhere too, it corrupts their cluster.",
		Stale:                "etcd will run without what it has lost. That is right after a restore of every member; beside members that were not restored, it can lose their writes too.",
	}
	return append(text, fmt.Sprintf("DANGER (%s): %s", f.Verdict.Reason, danger[f.Verdict.Reason])), nil
}

func (n *Node) accept(ctx context.Context, r mounter.Report, f Finding) error {
	e := f.evidence
	if err := n.acknowledgeLoss(ctx, r.ID); err != nil {
		return err
	}
	if err := n.remember(ctx, r.ID, func(m *memory) { m.Member, m.Lost = nil, "" }); err != nil {
		return err
	}
	if _, err := n.marks.Load(r.ID); errors.Is(err, state.ErrNewer) {
		if err := n.marks.Delete(r.ID); err != nil {
			return err
		}
	}
	unsaved, err := n.withMark(ctx, r.ID, func(m *mark) error {
		// The place is kept, or a copy that was set aside would be taken for the member.
		*m = mark{Header: m.Header, Run: podRun{Channel: m.Run.Channel}, Revision: m.Revision, Member: &marked{Place: e.found.Place}, Accepted: acceptanceOf(e.found)}
		if e.found.Unknown != "" {
			m.Unjudged = &e.found.Birth
		}
		return nil
	})
	return cmp.Or(err, unsaved)
}

// acknowledgeLoss waits for its turn: kubelet keeps trying to publish a volume that is held.
func (n *Node) acknowledgeLoss(ctx context.Context, id string) error {
	_, err := state.Patiently(ctx, func(id string) (func(), error) {
		return nil, n.Gate.Acknowledge(id, mounter.DataWiped, mounter.Rollback)
	}, id)
	return err
}
