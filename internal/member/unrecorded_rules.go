package member

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The rules of mountgate run, which has no mark to go by. Nothing here does I/O.

// lack is an index that a leader has had the word of the member in this directory for.
type lack struct {
	Birth string `json:"birth"`
	Index uint64 `json:"index"`
}

type unrecordedFacts struct {
	settings etcd.Settings
	found    etcddir.Contents
	answers  []etcd.Answer
	// hadCluster means that this member is known to have been in a cluster, whose members may be silent now.
	hadCluster bool
	lacks      lack
}

// judgement lets etcd start unless it has a verdict, or waits.
type judgement struct {
	verdict mounter.Reason
	waits   bool
	why     string
	// joins is the entry under which an empty etcd joins a cluster that exists, or zero.
	joins listing
}

func (f unrecordedFacts) evidence() evidence {
	e := evidence{found: f.found, answers: slices.DeleteFunc(slices.Clone(f.answers), isEmptyToo), ownURLs: f.settings.OwnPeerURLs()}
	if f.lacks.Birth == f.found.Birth && f.lacks.Index > 0 {
		e.Member = &marked{Acknowledged: f.lacks.Index}
	}
	return e
}

// judgeUnrecorded: the first row that fits wins.
func judgeUnrecorded(f unrecordedFacts) judgement {
	e, found := f.evidence(), f.found
	name, own, _ := rosterOf(found)
	who := nameOf(found.MemberID, found.ClusterID)
	leads := slices.IndexFunc(e.answers, func(a etcd.Answer) bool { return a.Leader != nil })
	var leader etcd.Answer
	if leads >= 0 {
		leader = e.answers[leads]
	}
	ours := func(a etcd.Answer) bool { return a.ClusterID == found.ClusterID }
	isFound := func(p etcddir.Peer) bool { return p.MemberID() == found.MemberID }
	switch {
	case found.Running || found.Unknown != "":
		return judgement{}
	case found.Empty():
		return f.judgeEmpty(e)
	case found.Damage != "":
		return judgement{verdict: Damaged, why: "its member is damaged: " + found.Damage}
	case found.Position.Term == 0: // etcd would run on it, and never serve
		return judgement{verdict: Damaged, why: "its first start was cut short, and has left a log with no state"}
	case name != "" && name != f.settings.Name && !(etcddir.Peer{PeerURLs: own}).At(e.ownURLs):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, which is %.80q", who, name)}
	case leads >= 0 && !slices.ContainsFunc(e.answers, ours):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, and its peers are cluster %s", who, leader.ClusterID)}
	case leads >= 0 && ours(leader) && leader.Leader.Term >= found.Position.Term && !slices.ContainsFunc(leader.Members, isFound):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, which has been removed", who)}
	case e.acknowledged() > found.Last:
		return judgement{verdict: Stale, why: fmt.Sprintf("its log ends at index %d, but the member has acknowledged %d to its leader", found.Last, e.acknowledged())}
	}
	return judgement{}
}

func (f unrecordedFacts) judgeEmpty(e evidence) judgement {
	listings, invitation := e.listings(), e.invitation()
	// The leader's list is the newest.
	newest := max(slices.IndexFunc(listings, func(l listing) bool { return l.by.Leader != nil }), 0)
	silent := slices.DeleteFunc(f.settings.Peers(), func(url string) bool {
		return slices.ContainsFunc(f.answers, func(a etcd.Answer) bool { return a.URL == url })
	})
	switch {
	case invitation != "":
		return judgement{joins: listings[slices.IndexFunc(listings, func(l listing) bool { return l.MemberID() == invitation })]}
	case f.hadCluster || e.listed(func(l listing) bool { return l.Started() }):
		return judgement{verdict: Missing, why: "it holds no member, although this one has been started"}
	case len(listings) > 0 && listings[newest].by.Leader != nil:
		return judgement{joins: listings[newest]}
	case len(listings) > 0:
		return judgement{}
	case len(e.answers) > 0:
		return judgement{verdict: Missing, why: "it holds no member, and its peers do not list this one"}
	case len(silent) > 0:
		return judgement{waits: true, why: fmt.Sprintf("it holds no member, and %q may hold the cluster's data", silent)}
	case f.settings.InitialClusterState == "existing":
		return judgement{waits: true, why: "it holds no member, and there is no cluster to join"}
	}
	return judgement{}
}
