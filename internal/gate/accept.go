package gate

import (
	"context"
	"fmt"
	"time"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// DescribeAccept says what etcd would start on. It names nothing that a running etcd changes.
func (f Finding) DescribeAccept(r mounter.Report) ([]string, error) {
	found := f.Files
	if found.Signature == "" {
		return nil, fmt.Errorf("volume %s is not mounted, so what it holds cannot be seen; see: mountgate status", r.ID)
	}
	if f.EmptyWAL {
		return []string{fmt.Sprintf("Volume %s holds only the empty WAL of a first start that was cut short. That will be removed, so that etcd can begin again.", r.ID)}, nil
	}
	what := verdict.Describe(found.MemberID, found.ClusterID)
	if found.Empty() {
		what = "no member"
	} else if !found.Running && found.Position.Term > 0 {
		what += ", at " + found.Position.String()
	}
	text := []string{fmt.Sprintf("Volume %s will accept what it holds now: %s.", r.ID, what)}
	if f.Reason == "" {
		return append(text, "No problem was found with it, so this only acknowledges its warnings."), nil
	}
	danger := map[mounter.Reason]string{
		verdict.Unknown:      "nothing shows that these files are this node's newest data.",
		mounter.RecordTooNew: "all that a newer mountgate has recorded of the member is dropped, so an old copy would go unseen.",
		verdict.Missing:      "etcd will start EMPTY. Unless it joins its cluster as a new member, it bootstraps an empty one. A Kubernetes on that deletes every workload.",
		verdict.Damaged:      "etcd will fail, or drop part of its WAL with no error. Copy the directory first.",
		verdict.Foreign:      "etcd will run as that member. That is right after a restore of every member; if that member runs elsewhere too, it corrupts their cluster.",
		verdict.Stale:        "etcd will run without what it has lost. That is right after a restore of every member; beside members that were not restored, it can lose their writes too.",
	}
	if f.Next.Successor != "" {
		danger[verdict.Foreign] = "its cluster has been restored as " + f.Next.Successor + ". With other old members, this one makes a SECOND CLUSTER, which takes writes too."
	}
	return append(text, fmt.Sprintf("DANGER (%s): %s", f.Reason, danger[f.Reason])), nil
}

// Accept carries out DescribeAccept for one of the node's volumes. A disk's rollback is acknowledged only with its files.
func (n *Node) Accept(ctx context.Context, id string, f Finding) error {
	if !f.EmptyWAL {
		if err := n.AcknowledgeRollback(ctx, id); err != nil {
			return err
		}
	}
	file := n.Records.Of(id)
	if f.Reason == mounter.RecordTooNew {
		if err := file.Delete(); err != nil {
			return err
		}
	}
	return f.Accept(ctx, file)
}

// Accept lets etcd start on the finding's files, and ends the warnings of a loss, and any rejoin or restore.
// An empty WAL is removed instead, since etcd would never serve on it.
func (f Finding) Accept(ctx context.Context, store record.Store) error {
	if f.EmptyWAL {
		return f.RemoveEmptyWAL()
	}
	return record.Update(ctx, store, f.noteAccepted)
}

func (f Finding) noteAccepted(r *record.Record) {
	// The place is kept, or a copy that was set aside would be taken for the member.
	r.Reset(&record.Member{Place: f.Files.Place})
	r.Accepted = verdict.Acceptance(f.Files.Contents)
	if f.Files.Unknown != "" {
		r.Unjudged = &f.Files.Birth
	}
	r.Recovery.Rejoin, r.Recovery.Restore, r.Recovery.AutoRejoined = record.Rejoin{}, record.Restore{}, time.Time{}
}

// ErrChanged refuses to carry out a plan that the operator has agreed to. The command then shows the new one.
var ErrChanged = outcome.Refused.Errorf("the volume is no longer as the plan found it, so nothing was changed; find out what keeps changing it")
