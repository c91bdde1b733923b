package member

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

// Verdicts lists them.
var Verdicts = []mounter.Reason{Missing, Damaged, Foreign, Stale}

// evidence is all that a verdict goes by.
type evidence struct {
	mark
	found etcddir.Contents
	// answers were given before the files were read, so the files must have all that they say.
	answers []etcd.Answer
	// ownURLs are the peer URLs under which the cluster lists this node.
	ownURLs []string
	// newCA means that etcd's CA is another than the known member's, and newManifest that kubeadm has just written one.
	newCA, newManifest bool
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
	case found.Empty() && (known != nil || e.listed(func(l listing) bool { return l.Started() })):
		return Missing
	case found.Empty(), found.Unknown != "":
		return ""
	case e.damage() != "", known != nil && known.MemberID != "" && found.MemberID == "" && !e.walMoved():
		return Damaged
	case (e.isAnother() || e.hasAnothersDatabase()) && !e.isSuccessor():
		return Foreign
	case e.behindMark() && !e.isSuccessor(), e.acknowledged() > found.Last, e.ranStale():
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

// startsOver is kubeadm reset, and then init.
func (e evidence) startsOver() bool { return e.newCA && e.newManifest }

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
	vouchedFor := e.listed(func(l listing) bool {
		return l.MemberID() == e.found.MemberID && l.by.ClusterID == e.found.ClusterID && l.by.ClusterID == e.Member.ClusterID
	})
	return e.newCA && e.found.Birth != e.Member.Birth || e.found.MemberID == e.Invited || e.isAnother() && vouchedFor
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
