package run

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/procedure/defrag"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What a keeper does for kubectl mountgate status, rejoin and accept.

func (k *keeper) status(ctx context.Context, _ struct{}) (statefulset.PodStatus, error) {
	now, here := k.shown.Load(), k.here()
	s := statefulset.PodStatus{Hold: now.held, MemberID: here.MemberID, ClusterID: here.ClusterID}
	s.HasData = here.MemberID != "" && now.refusal == nil && !k.pod.lastSeen().Restore.GivesUp(here.ClusterID)
	if now.files.MemberID == here.MemberID {
		s.Index, s.Revision = now.files.Position.Index, now.files.Revision
	}
	s.HasOldData = len(leftovers.OfMember(k.settings)) > 0
	if free, err := room.Free(k.settings.DataDir.Host); err == nil {
		if s.FreeBytes = free; free < room.Low {
			s.Warnings = append(s.Warnings, k.lowSpace(free, s.HasOldData))
		}
	}
	o := k.overview(ctx, now.known)
	s.Cluster.ID = o.ClusterID
	s.Cluster.Voters, _, s.Cluster.Spare = o.Spare()
	for _, alarm := range o.Alarms {
		s.Cluster.Alarms = append(s.Cluster.Alarms, alarm.Kind)
	}
	for _, m := range o.Members {
		row := status.RowOf(m, o.Alarms)
		if m.ID != 0 {
			s.Cluster.Members = append(s.Cluster.Members, statefulset.Member{Pod: k.pod.nameOf(m.Peer), ID: row.ID, Role: row.Role, Revision: row.Revision, DBBytes: row.DBBytes, Trouble: row.Trouble})
		}
		if row.ID == here.MemberID {
			s.Index, s.Revision = max(s.Index, row.Index), max(s.Revision, row.Revision)
		}
	}

	k.pod.backups.ReadDirs(ctx, backup.DirWithin)
	saved, _ := k.pod.backups.List() // a warning says why there are none
	for _, b := range saved {
		s.Backups = append(s.Backups, describeBackup(b))
	}
	report := mounter.Report{Warnings: o.Warnings(k.Name()), Member: &etcddir.Member{ClusterID: here.ClusterID}}
	k.pod.backups.Describe(&report, true)
	s.History, s.HasEarlierBackups = k.history(), len(k.pod.backups.Earlier(here.ClusterID)) > 0
	for _, w := range report.Warnings {
		problem := statefulset.Problem{Reason: string(w.Reason), Found: w.Found} // its own cure is a host's
		switch w.Reason {
		case status.NearQuota:
			problem.Next = "To make room, run: " + k.pod.command(defrag.Command, k.pod.Name)
		case backup.Kept:
			problem.Next = w.Next
		}
		s.Warnings = append(s.Warnings, problem)
	}
	for _, w := range s.History.Warnings {
		s.Warnings = append(s.Warnings, statefulset.Problem(w))
	}
	if now.exited != (hold{}) {
		s.Warnings = append(s.Warnings, now.exited)
	}
	return s, nil
}

// lowSpace does not advise defrag, which needs room for a second database.
func (k *keeper) lowSpace(free int64, hasOldData bool) statefulset.Problem {
	next := fmt.Sprintf("To grow it, raise its request with: kubectl edit -n %s pvc/%s", k.pod.Namespace, k.pod.Claim)
	if hasOldData {
		next += ". To delete the old data on it, run: " + k.pod.command("clean", k.pod.Name)
	}
	return statefulset.Problem{Reason: string(mounter.LowSpace), Found: fmt.Sprintf("claim %s has only %s free", k.pod.Claim, words.Size(free)), Next: next}
}

// rejoinNow returns once the new member has been added. The next steps start and promote it.
func (k *keeper) rejoinNow(ctx context.Context, r statefulset.Rejoin) (described statefulset.Plan, _ error) {
	if err := k.judge(ctx); err != nil {
		return described, err
	}
	planner := procedure.Rejoin(procedure.RejoinOptions{ClusterID: r.ClusterID, DiscardNewerData: r.DiscardNewerData, Timeout: addWithin})
	err := procedure.WhileBusy(ctx, say, func() error {
		if !r.DryRun {
			return k.rejoin(ctx, planner, channel.Event{Reason: "Rejoining", Message: "The member is being replaced, as " + words.Plain(cmp.Or(r.By, "an operator")) + " has asked."})
		}
		plan, err := planner(ctx, k.member(ctx, k.finding.Record, k.refusal() != nil, ""))
		if err == nil {
			described.Text = plan.Text
		}
		return err
	})
	return described, err
}

// accept is for a volume that has no driver. Where there is one, its own record counts, and it is asked.
func (k *keeper) accept(ctx context.Context, a statefulset.Accept) (statefulset.Plan, error) {
	if err := k.judge(ctx); err != nil {
		return statefulset.Plan{}, err
	}
	text, err := k.finding.DescribeAccept(mounter.Report{ID: k.pod.Claim})
	if err == nil && !a.DryRun {
		err = k.finding.Accept(ctx, k.record)
	}
	return statefulset.Plan{Text: text}, err
}
