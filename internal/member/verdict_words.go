package member

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The words for the verdicts of verdict.go: what was lost, what the peers say, and what fits.

// MemberUnknown warns of a member that cannot be judged, and so is let start.
const MemberUnknown mounter.Reason = "MemberUnknown"

const acceptCommand = "accept"

func memberUnknown(why string) mounter.Warning {
	return mounter.Warning{Reason: MemberUnknown, Found: "etcd's member cannot be judged, and is let start: " + why, Next: "If a newer etcd wrote it, upgrade mountgate"}
}

func explainVerdict(reason mounter.Reason, e evidence, s subject) *mounter.Refusal {
	r := &mounter.Refusal{Volume: s.ID, Reason: reason, Found: e.describeFound(reason, s)}
	if known := e.Member; known != nil && known.MemberID != "" {
		r.Expected = fmt.Sprintf("%s, at %s or later", nameOf(known.MemberID, known.ClusterID), known.Position)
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
	case reason == Damaged:
		return fmt.Sprintf("the member in %s is damaged: %s", where, cmp.Or(e.damage(), "its log is gone, or cannot be read"))
	case reason == Foreign && !e.isAnother():
		return fmt.Sprintf("the database in %s lists none of this cluster's members, so it is another's", where)
	case reason == Foreign:
		return fmt.Sprintf("%s holds %s, which is not this node's", where, nameOf(found.MemberID, found.ClusterID))
	case e.behindMark():
		return fmt.Sprintf("the member in %s is at %s, behind the %s that it has had", where, found.Position, e.Member.Position)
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
	case s.dataDir == "":
		return "", "If not, and the other members have a quorum, remove this one and add it again on a new claim; if they have none, keep this claim, which may hold the last copy"
	case e.found.Empty() && e.foundsAlone && e.listed(listing.added):
		return "; its peers have added it, but etcd is set to found a cluster of its own", "If not, " + replace + ", or give etcd their --initial-cluster, and --initial-cluster-state=existing"
	case slices.ContainsFunc(ours, func(a etcd.Answer) bool { return a.Leader != nil }):
		return peersHaveAQuorum, ""
	case len(ours) > 0:
		return "; its peers answer, and show no leader", "If not, bring the other members up, and then " + replace + "; only if most of them are lost too, " + restore
	case len(e.answers) > 0:
		return "; its peers answer as another cluster", "If not, " + restore + " as they have"
	case s.hearing != nil && len(s.hearing.asked) > 0:
		return "; no peer answers", "If not, wait for the peers, which may only be booting, and look again"
	case e.Member != nil && len(e.Member.OwnURLs) > 0:
		return "; it was its cluster's only member", "If not, " + restore
	}
	return "; no peer of it is known", "If not, and it has peers with a quorum, " + replace + "; only if it has none, " + restore
}
