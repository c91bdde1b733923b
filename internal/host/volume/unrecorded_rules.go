package volume

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The rules of mountgate run, which has no mark of its own. Nothing here does I/O.

// lack is an index that a leader has had the word of the member in this directory for.
type lack struct {
	Birth string `json:"birth"`
	Index uint64 `json:"index"`
}

// finding is what an earlier look has found, which the peers may not show again.
type finding struct {
	// HadCluster means that the volume was found to lack a member that a cluster has had.
	HadCluster bool `json:"hadCluster,omitempty"`
	// Foreign says why the peers have disowned the member whose directory has this Birth.
	Foreign string `json:"foreign,omitempty"`
	Birth   string `json:"birth,omitempty"`
}

type unrecordedFacts struct {
	settings etcd.Settings
	found    etcddir.Contents
	answers  []etcd.Answer
	// hadCluster means that this member is known to have been in a cluster, whose members may be silent now.
	hadCluster bool
	lacks      lack
	earlier    finding
	driver     driverWord
	// peersUnsure means that they have not said whether they were restored.
	peersRestored, peersUnsure bool
	// etcdIsNewer means that the etcd which is to start writes files that we do not know.
	etcdIsNewer bool
}

// judgement lets etcd start unless it has a verdict, or waits.
type judgement struct {
	verdict mounter.Reason
	waits   bool
	why     string
	// joins is the entry under which an empty etcd joins a cluster that exists, or zero.
	joins listing
	// lacks is set if a leader has proved the member stale. An election makes it forget.
	lacks lack
}

// findingAfter returns what the next look, in whatever process, must know of this one.
func (f unrecordedFacts) findingAfter(j judgement) finding {
	next := finding{HadCluster: f.earlier.HadCluster && !f.driver.Accepted || j.verdict == Missing}
	if j.verdict == Foreign && string(j.verdict) != f.driver.Verdict {
		next.Foreign, next.Birth = j.why, f.found.Birth
	}
	return next
}

func (f unrecordedFacts) evidence() evidence {
	e := evidence{found: f.found, answers: slices.DeleteFunc(slices.Clone(f.answers), isEmptyToo), ownURLs: f.settings.OwnPeerURLs()}
	if f.lacks.Birth == f.found.Birth && f.lacks.Index > 0 {
		e.Member = &marked{Acknowledged: f.lacks.Index}
	} else if f.found.Empty() && f.driver.MemberID != "" {
		e.Member = &marked{MemberID: f.driver.MemberID}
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
	listsFound := func(a etcd.Answer) bool { return ours(a) && slices.ContainsFunc(a.Members, isFound) }
	byDriver := judgement{verdict: mounter.Reason(f.driver.Verdict), why: f.driver.Why}
	switch {
	case found.Running:
		return judgement{}
	case byDriver.verdict == mounter.RecordTooNew:
		return byDriver
	case found.Empty():
		return f.judgeEmpty(e)
	case f.driver.Accepted:
		return judgement{}
	case found.Unknown != "" && !f.etcdIsNewer && f.driver.ID == "":
		return judgement{verdict: MemberUnknown, why: "its member cannot be judged: " + found.Unknown}
	case found.Unknown != "" && !found.LogRead:
		return byDriver
	case found.Damage != "":
		return judgement{verdict: Damaged, why: "its member is damaged: " + found.Damage}
	case found.Position.Term == 0: // etcd would run on it, and never serve
		return judgement{verdict: Damaged, why: "its first start was cut short, and has left a log with no state. That holds nothing: remove member/, and start it again"}
	case name != "" && name != f.settings.Name && !(etcddir.Peer{PeerURLs: own}).At(e.ownURLs):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, which is %.80q", who, name)}
	case leads >= 0 && !slices.ContainsFunc(e.answers, ours):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, and its peers are cluster %s", who, leader.ClusterID)}
	case leads >= 0 && ours(leader) && leader.Leader.Term >= found.Position.Term && !slices.ContainsFunc(leader.Members, isFound):
		return judgement{verdict: Foreign, why: fmt.Sprintf("it holds %s, which has been removed", who)}
	case e.acknowledged() > found.Last:
		why := fmt.Sprintf("its log ends at index %d, but the member has acknowledged %d to its leader", found.Last, e.acknowledged())
		return judgement{verdict: Stale, why: why, lacks: lack{found.Birth, e.acknowledged()}}
	case f.earlier.Foreign != "" && f.earlier.Birth == found.Birth && !slices.ContainsFunc(e.answers, listsFound):
		return judgement{verdict: Foreign, why: f.earlier.Foreign}
	}
	return byDriver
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
	case f.hadCluster && !f.driver.Accepted, f.driver.Verdict != "", e.listedAsStarted():
		return judgement{verdict: Missing, why: "it holds no member, although this one has been started"}
	case f.peersRestored:
		return judgement{verdict: Missing, why: "it holds no member, and its peers have been restored from a snapshot"}
	case f.driver.silence != nil:
		return judgement{waits: true, why: "it holds no member, and the node's driver, which may have seen one here, does not answer"}
	case len(listings) > 0 && (listings[newest].by.Leader != nil || anyStarted(listings[newest].by)):
		return judgement{joins: listings[newest]} // it gets the leader's database if the log does not reach back to the start
	case f.peersUnsure:
		return judgement{waits: true, why: "it holds no member, and its peers have not said whether they hold data"}
	case len(listings) > 0: // etcd joins no cluster that has yet to elect its first leader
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
