package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A pod's part in the restore of its StatefulSet. Every member stops, one restores, and the others join it.

// leading returns the clusters of the peers that lead one.
func (k *keeper) leading(ctx context.Context) (clusters []string) {
	s := k.pod.settings()
	answers, _ := s.AskAll(ctx, s.Peers())
	for _, a := range answers {
		if a.Leader != nil {
			clusters = append(clusters, a.ClusterID)
		}
	}
	return clusters
}

// restoredLeads is the proof on which an old member gives its data up.
func (k *keeper) restoredLeads(ctx context.Context, r statefulset.Restore) bool {
	return slices.Contains(k.leading(ctx), r.ClusterID)
}

func (k *keeper) mustStopForRestore(ctx context.Context) bool {
	r := k.pod.lastSeen().Restore
	if r.ID == "" {
		return false
	}
	own := k.here().ClusterID
	if r.Cancelled {
		return r.GivesUp(own)
	}
	return own != "" && own != r.ClusterID && (r.Pending() || k.restoredLeads(ctx, r))
}

// dirID changes with the claim, and not with a wipe.
func (k *keeper) dirID() string {
	birth, _ := etcddir.Birth(k.settings.DataDir.Host) // the check reports that
	return birth
}

// followRestore comes before the verdict is acted on. With concerned false, it leaves the member to that.
func (k *keeper) followRestore(ctx context.Context) (_ hold, concerned bool) {
	r, f := k.pod.lastSeen().Restore, k.finding
	recovery := f.Record.Recovery
	own := cmp.Or(f.Record.Known().ClusterID, f.Files.ClusterID)
	if f.Files.ClusterID == "" { // a rejoin is on record before it has set the old member aside
		own = cmp.Or(recovery.Rejoin.ClusterID, own)
	}
	isSource := r.Pending() && r.Pod == k.Name() && r.Dir == k.dirID() && !slices.Contains(recovery.RestoreIDs, r.ID)
	switch {
	case isSource:
		k.port.close()
		return k.restore(ctx, r), true
	case recovery.Restore.ID != "" && k.pod.lastSeen().Name == "":
		return waitFor("restore " + recovery.Restore.ID + " has not finished, and the API server does not answer"), true
	case recovery.Restore.ID != "": // it has been cancelled, so the gate must hold whatever it has left
		k.trouble(record.Update(ctx, k.record, func(r *record.Record) { r.Recovery.Restore = record.Restore{} }))
		k.trouble(os.RemoveAll(k.member(ctx, f.Record, false, "").Scratch))
		return waitFor("restore " + recovery.Restore.ID + " has been cancelled"), true
	case r.GivesUp(own), r.GivesUp(f.Files.ClusterID):
		return k.undoRestore(ctx, r), true
	case r.GivesUp(recovery.Rejoin.ClusterID): // the old member is still whole
		k.trouble(record.Update(ctx, k.record, func(r *record.Record) { r.Recovery.Rejoin = record.Rejoin{} }))
		return waitFor("restore " + r.ID + " has been cancelled"), true
	case r.ID == "", r.Cancelled, own == r.ClusterID, own == "" && r.Done:
		return hold{}, false
	case k.restoredLeads(ctx, r):
		k.port.close()
		return k.add(ctx, procedure.RejoinOptions{ClusterID: r.ClusterID}), true
	}
	k.port.close()
	if r.Pending() && r.Pod == k.Name() {
		return k.cannotRestore("the claim that was to carry restore " + r.ID + " out has been replaced"), true
	}
	return waitFor(fmt.Sprintf("%s is to restore the cluster, under the id %s", r.Pod, r.ID)), r.Pending()
}

// undoRestore takes a member that a cancelled restore has made back to the old cluster.
func (k *keeper) undoRestore(ctx context.Context, r statefulset.Restore) hold {
	k.port.close()
	if files := k.finding.Files; r.GivesUp(files.ClusterID) && files.Birth != "" {
		k.pod.backups.Leave(ctx, files.Birth)
	}
	if old := slices.DeleteFunc(k.leading(ctx), r.GivesUp); len(old) > 0 {
		return k.add(ctx, procedure.RejoinOptions{ClusterID: old[0], DiscardNewerData: true})
	}
	return hold{
		Reason: string(verdict.Foreign), Found: "this member was made by restore " + r.ID + ", which has been cancelled",
		Next: "It rejoins the others once they have a quorum. If they cannot, run: " + k.pod.command("restore", k.pod.Name),
	}
}

func (k *keeper) cannotRestore(why string) hold {
	return hold{Reason: string(procedure.CannotRestore), Found: why, Next: "To give it up, run: " + k.pod.command("restore", k.pod.Name, "--cancel")}
}

// restore leaves the start to the next check, which judges the new member like any other.
func (k *keeper) restore(ctx context.Context, r statefulset.Restore) hold {
	if k.hasGrownSince(r) {
		return k.cannotRestore("this member has taken writes since its snapshot was made")
	}
	plan, err := k.planRestore(ctx, procedure.RestoreOptions{Snapshot: r.Snapshot, Source: r.Source, ID: r.ID, Bump: r.Bump, NoChecksum: r.NoChecksum})
	if err == nil && plan.Restores.ClusterID != r.ClusterID {
		err = errors.New(r.Snapshot + " is no longer the file that was asked for")
	}
	if err == nil {
		k.now.held = waitFor("it is restoring " + r.Snapshot)
		k.show()
		err = plan.End(ctx, procedure.RunAll(ctx, slices.Concat(plan.Prepare, plan.Steps)...))
	}
	if obstacle, is := errors.AsType[*mounter.Refusal](err); is && k.peersRun(ctx) {
		return waitFor("the other members have yet to stop for the restore: " + obstacle.Found)
	} else if err != nil {
		return k.cannotRestore(words.OneLine(err))
	}
	retry.Wake(k.wake)
	return waitFor("it has been restored, and is about to start")
}

func (k *keeper) peersRun(ctx context.Context) bool {
	s := k.pod.settings()
	answers, _ := s.Ask(ctx, s.Peers())
	return len(answers) > 0
}

// planRestore takes a Snapshot that is a name among the backups.
func (k *keeper) planRestore(ctx context.Context, options procedure.RestoreOptions) (_ *procedure.Plan, err error) {
	if options.Snapshot, err = k.backupPath(options.Snapshot); err != nil {
		return nil, err
	} else if err := os.MkdirAll(k.ownDir(), 0o700); err != nil {
		return nil, err
	}
	options.Alone, options.PeersLost = true, true // the operator has been asked about those that do not answer
	m := k.member(ctx, k.finding.Record, k.refusal() != nil, "")
	m.Dialog.Conclude = func(lines ...string) { k.tell(ctx, channel.Event{Reason: "Restored", Message: lines[0]}) }
	return procedure.Restore(options)(ctx, m)
}

func (k *keeper) preview(ctx context.Context, r statefulset.Restore) (statefulset.Plan, error) {
	if err := k.judge(ctx); err != nil {
		return statefulset.Plan{}, err
	}
	saved, _ := k.saved(ctx, r.Snapshot) // the plan reports that
	plan, err := k.planRestore(ctx, procedure.RestoreOptions{Snapshot: r.Snapshot, Source: r.Source, NoChecksum: r.NoChecksum, Preview: true, Seen: r.Revision})
	if err != nil {
		return statefulset.Plan{}, err
	}
	chosen := plan.Restores
	r.ID, r.Pod, r.Dir, r.Revision, r.Bump, r.ClusterID = chosen.ID, k.Name(), k.dirID(), chosen.Revision, chosen.Bump, chosen.ClusterID
	return statefulset.Plan{Text: plan.Text, Restore: r, Saved: saved}, nil
}
