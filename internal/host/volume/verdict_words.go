package volume

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The words for the verdicts of verdict.go: what was lost, what the peers say, and what fits.

const acceptCommand = "accept"

func memberUnknown(why string) mounter.Warning {
	return mounter.Warning{Reason: MemberUnknown, Found: "etcd's member cannot be judged, and is let start: " + why, Next: "If a newer etcd wrote it, upgrade mountgate"}
}

func toleratedLoss(id string, n state.Notice) *mounter.Refusal {
	return &mounter.Refusal{
		Volume: id, Reason: mounter.Reason(n.Reason), Expected: n.Expected, Found: "etcd was let start on a loss, under onLoss: warn: " + n.Found,
		Next: "If that was not meant, replace the member, or restore a snapshot. To end this warning, run: " + words.Command(acceptCommand, id),
	}
}

func markTooNew(id string, cause error) *mounter.Refusal {
	return &mounter.Refusal{
		Volume: id, Reason: mounter.RecordTooNew, Found: cause.Error(),
		Next: "Install that release again. To drop what it knew of the member, and start etcd on what is here, run: " + words.Command(acceptCommand, id),
	}
}

func markRebuilt(id string) mounter.Warning {
	return mounter.Warning{
		Reason: mounter.RecordDamaged, Found: "this node's record of the member was damaged, so until then only the peers could show an old copy",
		Next: "Check the state directory's disk. To end this warning, run: " + words.Command(acceptCommand, id),
	}
}

func explainVerdict(reason mounter.Reason, e evidence, s subject) *mounter.Refusal {
	r := &mounter.Refusal{Volume: s.ID, Reason: reason, Found: e.describeFound(reason, s)}
	if known := e.Member; known != nil && known.MemberID != "" {
		r.Expected = fmt.Sprintf("%s, at %s or later", nameOf(known.MemberID, known.ClusterID), known.Position)
	}
	if reason == MemberUnknown {
		r.Next = "If a newer etcd wrote it, upgrade mountgate. If you know it to be this node's newest data, run: " + words.Command(acceptCommand, s.ID)
		return r
	}
	heard, cure := e.describePeers(s)
	r.Found += heard
	meant := "as after a restore by hand"
	if reason == Missing {
		meant = "and etcd is to start empty"
	}
	how := "between mountgate pause and resume"
	if s.dataDir == "" {
		how = "as member.md says"
	}
	r.Next = fmt.Sprintf("If you have the right data, put it back, %s. %s. If this was meant, %s, run: %s", how, cure, meant, words.Command(acceptCommand, s.ID))
	switch {
	case reason == Missing && s.settings.WasReset():
		r.Next = "After kubeadm reset this is as it should be: run kubeadm init or join, and the gate opens"
	case heard == peersHaveAQuorum: // the usual case, in which nothing is lost
		r.Next = fmt.Sprintf("To replace the member with the peers' data, run: %s (or put its own data back, %s; or, only if this was meant, %s: %s)",
			words.Command(rejoinCommand, s.ID), how, meant, words.Command(acceptCommand, s.ID))
	}
	return r
}

func (e evidence) describeFound(reason mounter.Reason, s subject) string {
	found := e.found
	where := filepath.Join(cmp.Or(s.dataDir, s.shown()), cmp.Or(found.Place.Data, found.Place.WAL))
	switch {
	case reason == Missing:
		return where + " holds no member"
	case reason == MemberUnknown:
		return fmt.Sprintf("the member in %s cannot be judged, and no etcd has been seen to run on it: %s", where, found.Unknown)
	case reason == Damaged:
		return fmt.Sprintf("the member in %s is damaged: %s", where, cmp.Or(e.damage(), "its log is gone, or cannot be read"))
	case reason == Foreign && !e.isAnother():
		return fmt.Sprintf("the database in %s lists none of this cluster's members, so it is another's", where)
	case reason == Foreign:
		return fmt.Sprintf("%s holds %s, which is not this node's", where, nameOf(found.MemberID, found.ClusterID))
	case e.behindMark():
		return fmt.Sprintf("the member in %s is at %s, behind the %s that it has had", where, found.Position, e.Member.Position)
	case e.behindRevision():
		return fmt.Sprintf("the member in %s is at revision %d, behind the %d that it has had", where, found.Revision, e.Member.Revision)
	case e.begunAgain:
		return fmt.Sprintf("the log in %s lacks the last record that the member is known to have written, so it has begun again or was rolled back", where)
	case e.acknowledged() > found.Last:
		return fmt.Sprintf("the log in %s ends at index %d, but the member has acknowledged %d to its leader", where, found.Last, e.acknowledged())
	}
	return fmt.Sprintf("etcd has run on an old copy in %s, from %s on, and has forgotten its votes", where, e.Stale.At)
}

const peersHaveAQuorum = "; its peers have a quorum"

// describePeers returns a clause on what they say, and the cure that follows from it.
func (e evidence) describePeers(s subject) (heard, cure string) {
	replace := "replace the member (" + words.Command(rejoinCommand, s.ID) + ")"
	restore := "restore a snapshot (" + words.Command(restoreCommand, s.ID) + ")"
	ours := slices.DeleteFunc(slices.Clone(e.answers), func(a etcd.Answer) bool {
		return e.Member != nil && e.Member.ClusterID != "" && a.ClusterID != e.Member.ClusterID
	})
	switch {
	case s.dataDir == "" && e.Run.inPod():
		return "", "If not, see the pod's log: with --on-loss rejoin, mountgate run replaces the member once the others have a quorum"
	case s.dataDir == "":
		return "", "If not, and the other members have a quorum, remove this one and add it again on a new claim; if they have none, keep this claim, which may hold the last copy"
	case e.peersUnsure:
		return "; its peers may have been restored, and cannot be asked", "If not, give etcd --initial-cluster-state=existing, with which it takes their data"
	case e.found.Empty() && e.foundsAlone && e.listed(listing.added):
		return "; its peers have added it, but etcd is set to found a cluster of its own", "If not, " + replace + ", or give etcd their --initial-cluster, and --initial-cluster-state=existing"
	case slices.ContainsFunc(ours, func(a etcd.Answer) bool { return a.Leader != nil }):
		return peersHaveAQuorum, ""
	case len(ours) > 0:
		return "; its peers answer, and show no leader", "If not, bring the other members up, and then " + replace + "; only if most of them are lost too, " + restore
	case len(e.answers) > 0:
		return "; its peers answer as another cluster", "If not, " + restore + " as they have"
	case e.unasked:
		return "", "If not, and its peers have a quorum, " + replace
	case e.barred:
		return "; its peers are up, and cannot be asked with this node's certificates", "If not, fix those, and look again"
	case s.hearing != nil && len(s.hearing.asked) > 0:
		return "; no peer answers", "If not, wait for the peers, which may only be booting, and look again"
	case e.Member != nil && len(e.Member.OwnURLs) > 0 && len(e.Member.PeerURLs) == 0:
		return "; it was its cluster's only member", "If not, " + restore
	}
	return "; no peer of it is known", "If not, and it has peers with a quorum, " + replace + "; only if it has none, " + restore
}
