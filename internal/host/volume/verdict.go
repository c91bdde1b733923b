package volume

import (
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The rules on whether etcd may start on what a volume holds. Nothing here does I/O.

// The verdicts. With none, the member is whole, or is meant to be new.
const (
	Missing mounter.Reason = "MemberMissing"
	Damaged mounter.Reason = "MemberDamaged"
	Foreign mounter.Reason = "MemberForeign"
	Stale   mounter.Reason = "MemberStale"
)

// MemberUnknown is for files that cannot be judged. That is no proof of a loss, so no member is replaced for it.
const MemberUnknown mounter.Reason = "MemberUnknown"

// Verdicts lists those that prove a loss.
var Verdicts = []mounter.Reason{Missing, Damaged, Foreign, Stale}

// evidence is all that a verdict goes by.
type evidence struct {
	mark
	found etcddir.Contents
	// answers were given before the files were read, so the files must have all that they say.
	answers []etcd.Answer
	// ownURLs are the peer URLs under which the cluster lists this node.
	ownURLs []string
	// barred means that a peer is up, and has refused this node's certificate.
	barred bool
	// unasked means that there are peers, and that this look has not asked them.
	unasked bool
	// peersRestored means that the peers have data which their log does not, so an etcd that bootstraps beside them would never get it.
	// peersUnsure means that they may have.
	peersRestored, peersUnsure bool
	// begunAgain means that the log is not the known member's, nor a copy of it.
	begunAgain bool
	// inUse means that a process has files on the volume locked as etcd does, even ones that we cannot find.
	inUse bool
	// newCA means that etcd trusts none of the known member's CAs any more, and newManifest that kubeadm has just written one.
	newCA, newManifest bool
	// joins means that etcd is set to join a cluster that exists, whose leader then sends what the log lacks.
	joins bool
	// foundsAlone means that an empty etcd would not join anyone, whoever expects it.
	foundsAlone bool
}

// decide returns the verdict, or "". The first row that fits wins.
func decide(e evidence) mounter.Reason {
	found, known := e.found, e.Member
	switch {
	case e.Accepted == acceptanceOf(found):
		return ""
	case found.Empty() && (e.invitation() != "" || e.startsOver() || e.awaitsSnapshot()):
		return ""
	case found.Empty() && (known != nil || e.listedAsStarted() || e.peersRestored || e.peersUnsure && !e.joins):
		return Missing
	case found.Unknown != "" && !e.mayRunUnjudged():
		return MemberUnknown
	case found.Empty(), found.Unknown != "" && !found.LogRead:
		return ""
	case e.damage() != "", known != nil && known.MemberID != "" && found.MemberID == "" && !e.walMoved():
		return Damaged
	case (e.isAnother() || e.hasAnothersDatabase()) && !e.isSuccessor():
		return Foreign
	case (e.behindMark() || e.behindRevision() || e.begunAgain) && !e.isSuccessor(), e.acknowledged() > found.Last, e.ranStale() && !e.startedOver():
		return Stale
	}
	return ""
}

// listing is a peer's entry for this node.
type listing struct {
	etcddir.Peer
	by etcd.Answer
}

// added reports whether the entry is what member add leaves. A restore too lists members that have not started, but by name.
func (l listing) added() bool { return !l.Started() && l.Name == "" }

func (e evidence) listings() (all []listing) {
	for _, answer := range e.answers {
		for _, p := range answer.Members {
			if p.At(e.ownURLs) {
				all = append(all, listing{p, answer})
			}
		}
	}
	return all
}

func (e evidence) listed(as func(listing) bool) bool { return slices.ContainsFunc(e.listings(), as) }

func (e evidence) listedAsStarted() bool {
	return e.listed(func(l listing) bool { return l.Started() })
}

// mayRunUnjudged reports whether an etcd has been seen at work on these files, as after an upgrade to one that is newer than we know.
func (e evidence) mayRunUnjudged() bool {
	seenBefore := e.Unjudged != nil && *e.Unjudged == e.found.Birth
	return seenBefore || e.inUse && e.Stale == nil && e.Damaged == nil
}

// invitation returns the id under which peers have added this node and wait for its first start, or "".
func (e evidence) invitation() string {
	for _, l := range e.listings() {
		// A peer that is behind has not seen a start that another, or this node itself, knows of.
		outOfDate := e.listed(func(other listing) bool { return other.ID == l.ID && other.Started() }) ||
			e.Member != nil && e.Member.MemberID == l.MemberID() && l.by.Leader == nil
		if l.added() && !outOfDate && !e.foundsAlone {
			return l.MemberID()
		}
	}
	return ""
}

// startsOver is kubeadm reset, and then init. That is a guess, which any sign of the old cluster outranks.
func (e evidence) startsOver() bool {
	oldCluster := func(a etcd.Answer) bool { return e.Member != nil && a.ClusterID == e.Member.ClusterID }
	return e.newCA && e.newManifest && !e.unasked && !e.barred && !e.listedAsStarted() && !slices.ContainsFunc(e.answers, oldCluster)
}

// startedOver is the same, where kubeadm has started etcd before the gate could look.
func (e evidence) startedOver() bool {
	return e.startsOver() && e.found.Running && e.found.Birth != e.Member.Birth
}

// awaitsSnapshot is a new member whose log lies on another volume. The peers list it as started before it has applied anything.
func (e evidence) awaitsSnapshot() bool {
	return e.found.HasDB && e.walMoved() && (e.Invited != "" || e.Member == nil)
}

// walMoved means that etcd's settings now put the log on another volume.
func (e evidence) walMoved() bool { return e.found.Place.WAL == "" }

func (e evidence) damage() string {
	if e.found.Running && e.Damaged != nil && e.Damaged.Birth == e.found.Birth {
		return e.Damaged.What
	}
	return e.found.Damage
}

func (e evidence) isAnother() bool {
	known, found := e.Member, e.found
	return known != nil && known.MemberID != "" && found.HasLog && (found.MemberID != known.MemberID || found.ClusterID != known.ClusterID)
}

// hasAnothersDatabase goes by the list of members, because only the log has ids. A running etcd's list may be misread.
func (e evidence) hasAnothersDatabase() bool {
	return e.Member != nil && len(e.Member.Listed) > 0 && len(e.found.Peers) > 0 && !e.found.Running &&
		!slices.ContainsFunc(e.found.Peers, func(p etcddir.Peer) bool { return slices.Contains(e.Member.Listed, p.MemberID()) })
}

// isSuccessor reports whether the member has taken the known one's place on purpose.
func (e evidence) isSuccessor() bool {
	if e.Member == nil {
		return false
	}
	vouchedFor := e.listed(func(l listing) bool {
		return l.MemberID() == e.found.MemberID && l.by.ClusterID == e.found.ClusterID && l.by.ClusterID == e.Member.ClusterID
	})
	invited := e.Invited != "" && (e.found.MemberID == e.Invited || e.walMoved())
	return e.startedOver() || invited || e.isAnother() && (vouchedFor || e.replacedByItsOwnList())
}

// replacedByItsOwnList needs no peer: the database shows that its cluster has removed the known member, and added this one at the same URL.
func (e evidence) replacedByItsOwnList() bool {
	_, own, _ := rosterOf(e.found)
	return e.found.ClusterID == e.Member.ClusterID && slices.Contains(e.found.Removed, e.Member.MemberID) && etcddir.Peer{PeerURLs: own}.At(e.Member.OwnURLs)
}

// behindRevision allows for what etcd has yet to replay, each entry of which adds one revision at most.
func (e evidence) behindRevision() bool {
	found := e.found
	if e.Member == nil || !found.RevisionRead || !found.HasLog && found.Birth == e.Member.Birth {
		return false
	}
	toReplay := max(found.Last, found.Position.Index, found.Applied) - found.Applied
	return max(found.Revision, 1)+int64(toReplay) < e.Member.Revision
}

func (e evidence) behindMark() bool {
	return e.Member != nil && e.found.HasLog && !e.found.Position.Reaches(e.Member.Position)
}

// acknowledged returns the last index that a leader has had this member's word for.
// One of an earlier term does not count: a later one may have overwritten its entries.
func (e evidence) acknowledged() (index uint64) {
	if e.found.Running || !e.found.HasLog {
		return 0 // of a running member only the newest segment is read, which may have no entry yet
	}
	if e.Member != nil && !e.isSuccessor() {
		index = e.Member.Acknowledged
	}
	for _, a := range e.answers {
		if a.Leader != nil && a.ClusterID == e.found.ClusterID && a.Leader.Term >= e.found.Position.Term {
			index = max(index, a.Leader.Progress[e.found.MemberID].Match)
		}
	}
	return index
}

// ranStale: catching up does not give a member back the votes that it forgot.
func (e evidence) ranStale() bool {
	return e.Stale != nil && e.Stale.Birth == e.found.Birth && !e.isAnother() && (e.Stale.Ran || e.found.Running)
}

// acceptanceOf names what an operator accepts: these very files, or no member.
func acceptanceOf(found etcddir.Contents) string {
	if found.Empty() {
		return "empty"
	}
	return found.Signature
}
