package verdict

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
)

// The rows on whose member it is.

func (e evidence) foreign() Decision {
	found, who := e.found, Describe(e.found.MemberID, e.found.ClusterID)
	switch {
	case e.isSuccessor():
	case e.isAnother():
		return e.verdict(Foreign, "%s holds %s, which is not this node's", who)
	case e.hasAnothersDatabase():
		return e.verdict(Foreign, "the database in %s lists none of this cluster's members, so it is another's")
	case found.Running || !found.HasLog:
	case e.hasAnothersName():
		return e.verdict(Foreign, "%s holds %s, which is %.80q", who, e.ownEntry().Name)
	case e.restoredAs() != "":
		return e.verdict(Foreign, "%s holds %s, which is from before a restore", who)
	case slices.ContainsFunc(e.peers.Answers, e.listsFound):
	case slices.ContainsFunc(e.peers.Answers, e.hasRemovedFound):
		return e.verdict(Foreign, "%s holds %s, which has been removed", who)
	case e.leaderOfAnotherCluster() != "":
		return e.verdict(Foreign, "%s holds %s, and its peers are cluster %s", who, e.leaderOfAnotherCluster())
	case e.Foreign != nil && e.Foreign.Birth == found.Birth && (!e.Foreign.InSettings || e.site.Name == ""):
		return Decision{Reason: Foreign, Found: e.Foreign.What}
	}
	return Decision{}
}

// restoredAs returns the cluster that has taken the place of the member's own, or "". Old members must not go on
// as a second cluster, so the proof stands when that peer falls silent. It ends if their cluster has a leader all the same.
func (e evidence) restoredAs() string {
	if slices.ContainsFunc(e.peers.Answers, e.isOwnLeader) {
		return e.peers.Successor
	}
	return cmp.Or(e.peers.Successor, e.Successor)
}

func (e evidence) ownEntry() record.Member { return record.Listed(e.found.MemberID, e.found.Peers) }

// IsAnothers reports whether the files have other ids than the known member, or another cluster's database.
func IsAnothers(mark record.Mark, files Files) bool {
	e := evidence{Mark: mark, found: files}
	return e.isAnother() || e.hasAnothersDatabase()
}

func (e evidence) isAnother() bool {
	known, found := e.Known(), e.found
	return known.MemberID != "" && found.HasLog && (found.MemberID != known.MemberID || found.ClusterID != known.ClusterID)
}

// hasAnothersDatabase goes by the list of members, because only the log has ids. A running etcd's list may be misread.
func (e evidence) hasAnothersDatabase() bool {
	listed := e.Known().Listed
	return len(listed) > 0 && len(e.found.Peers) > 0 && !e.found.Running &&
		!slices.ContainsFunc(e.found.Peers, func(p etcddir.Peer) bool { return slices.Contains(listed, p.MemberID()) })
}

// isOnRecord means that the member has been this node's. It stays so under a new name, or beside strangers.
func (e evidence) isOnRecord() bool {
	return e.Known().MemberID == e.found.MemberID && !e.Known().Unconfirmed
}

func (e evidence) hasAnothersName() bool {
	entry := e.ownEntry()
	return !e.isOnRecord() && entry.Name != "" && e.site.Name != "" && entry.Name != e.site.Name && !etcddir.Peer{PeerURLs: entry.OwnURLs}.At(e.site.PeerURLs)
}

// leaderOfAnotherCluster returns that cluster's id, if no peer is of the member's own. A cluster of one needs no peer to be.
func (e evidence) leaderOfAnotherCluster() string {
	leads := slices.IndexFunc(e.peers.Answers, func(a etcd.Answer) bool { return a.Leader != nil })
	standsAlone := len(e.found.Peers) == 1 && len(e.listings()) == 0
	if leads < 0 || standsAlone || e.isOnRecord() || slices.ContainsFunc(e.peers.Answers, e.isOwnCluster) {
		return ""
	}
	return e.peers.Answers[leads].ClusterID
}

func (e evidence) isOwnCluster(a etcd.Answer) bool { return a.ClusterID == e.found.ClusterID }

func (e evidence) isOwnLeader(a etcd.Answer) bool {
	return e.isOwnCluster(a) && a.Leader != nil && a.Leader.Term >= e.found.Position.Term
}

func (e evidence) listsFound(a etcd.Answer) bool {
	return e.isOwnCluster(a) && slices.ContainsFunc(a.Members, func(p etcddir.Peer) bool { return p.MemberID() == e.found.MemberID })
}

// hasRemovedFound needs a leader that has all of the member's log. A peer that has started empty keeps the cluster's id too.
func (e evidence) hasRemovedFound(a etcd.Answer) bool {
	if !e.isOwnLeader(a) || e.listsFound(a) {
		return false
	}
	hasAll := func(p etcd.Progress) bool { return p.Match >= e.found.Position.Index }
	return slices.ContainsFunc(slices.Collect(maps.Values(a.Leader.Progress)), hasAll)
}

// isSuccessor reports whether the member has taken the known one's place on purpose.
func (e evidence) isSuccessor() bool {
	if e.Member == nil {
		return false
	}
	vouchedFor := e.listed(func(l Listing) bool {
		return l.MemberID() == e.found.MemberID && e.isOwnCluster(l.By) && l.By.ClusterID == e.Member.ClusterID
	})
	invited := e.Invited != "" && (e.found.MemberID == e.Invited || e.walElsewhere())
	return e.startedOver() || invited || e.isAnother() && (vouchedFor || e.replacedByItsOwnList())
}

// replacedByItsOwnList needs no peer: the database shows that its cluster has removed the known member, and added this one at the same URL.
func (e evidence) replacedByItsOwnList() bool {
	atSameURL := etcddir.Peer{PeerURLs: e.ownEntry().OwnURLs}.At(e.Member.OwnURLs)
	return e.found.ClusterID == e.Member.ClusterID && slices.Contains(e.found.Removed, e.Member.MemberID) && atSameURL
}
