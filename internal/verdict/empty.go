package verdict

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
)

// The rows for a directory that holds no member.

func (e evidence) judgeEmpty() Decision {
	missing := e.verdict(Missing, "%s holds no member")
	hasBeenStarted := e.listed(Listing.Started) || e.peers.Restored
	switch invitation := e.invitation(); {
	case invitation.ID != 0:
		return Decision{Join: invitation}
	case e.isAccepted() && e.site.Wrapped && hasBeenStarted: // it would be set to join under an id that has voted
		return missing
	case e.isAccepted(), e.startsOver(), e.awaitsSnapshot():
	case e.hadMember(), hasBeenStarted, e.peers.MaybeRestored && !e.site.Joins && !e.site.Wrapped:
		return missing
	case e.site.FormerCluster != "":
		missing.Found += ", although there has been one of cluster " + e.site.FormerCluster + " in its place"
		return missing
	}
	if !e.site.Wrapped {
		return Decision{}
	}
	return e.judgeNew(missing)
}

// hadMember is false if all that was ever seen may be the very database that is there, which has applied nothing.
func (e evidence) hadMember() bool {
	onlyThis := e.found.HasDB && e.Known().Unconfirmed && e.Known().Birth == ""
	return e.Member != nil && !onlyThis
}

// judgeNew lets a member that has never run join its cluster, or found it with the others.
func (e evidence) judgeNew(missing Decision) Decision {
	wait := func(why string) Decision {
		return Decision{Wait: "it holds no member, and " + why + ", so no new cluster is bootstrapped"}
	}
	listings := e.listings()
	newest := max(slices.IndexFunc(listings, func(l Listing) bool { return l.By.Leader != nil }), 0)
	switch {
	case e.site.RecordAway != "":
		return wait(e.site.RecordAway + " does not answer")
	case len(listings) > 0 && (listings[newest].By.Leader != nil || slices.ContainsFunc(listings[newest].By.Members, etcddir.Peer.Started)):
		return Decision{Join: listings[newest]} // it gets the leader's database if the log does not reach back to the start
	case e.peers.MaybeRestored:
		return wait("its peers have not said whether they hold data")
	case len(listings) > 0: // etcd joins no cluster that has yet to elect its first leader
		return Decision{}
	case len(e.peers.Answers) > 0 && e.site.Wanted:
		return wait("its peers have yet to add it")
	case len(e.peers.Answers) > 0:
		missing.Found += ", and its peers do not list this one"
		return missing
	case len(e.peers.Silent) > 0:
		return wait(fmt.Sprintf("%q may hold the cluster's data", e.peers.Silent))
	case e.site.Joins:
		return wait("there is no cluster to join")
	}
	return Decision{}
}

// Listing is a peer's entry for this node.
type Listing struct {
	etcddir.Peer
	By etcd.Answer
}

// Added reports whether the entry is what member add leaves. A restore too lists members that have not started, but by name.
func (l Listing) Added() bool { return !l.Started() && l.Name == "" }

// Listings returns every entry that the answers have at these peer URLs.
func Listings(answers []etcd.Answer, urls []string) (all []Listing) {
	for _, answer := range answers {
		for _, p := range answer.Members {
			if p.At(urls) {
				all = append(all, Listing{p, answer})
			}
		}
	}
	return all
}

func (e evidence) listings() []Listing {
	return Listings(e.peers.Answers, slices.Concat(e.site.PeerURLs, e.Known().OwnURLs))
}

func (e evidence) listed(as func(Listing) bool) bool { return slices.ContainsFunc(e.listings(), as) }

// isUnlisted needs a leader, since any other peer's list may be old.
func (e evidence) isUnlisted() bool {
	leads := func(a etcd.Answer) bool { return a.Leader != nil }
	return slices.ContainsFunc(e.peers.Answers, leads) && !e.listed(func(l Listing) bool { return leads(l.By) })
}

// invitation returns the entry under which peers have added this node and wait for its first start, or zero.
func (e evidence) invitation() Listing {
	for _, l := range e.listings() {
		// A peer that is behind has not seen a start that another, or this node itself, knows of.
		outOfDate := e.listed(func(other Listing) bool { return other.ID == l.ID && other.Started() }) ||
			e.Known().MemberID == l.MemberID() && l.By.Leader == nil
		if l.Added() && !outOfDate && (e.site.Wrapped || !e.site.BootstrapsAlone) {
			return l
		}
	}
	return Listing{}
}

// HasNewCA reports whether the CAs of both the member and the site are known, and have no key in common.
func HasNewCA(known record.Member, site Site) bool {
	inCommon := func(key string) bool { return slices.Contains(site.CAKeys, key) }
	return len(known.CAKeys) > 0 && len(site.CAKeys) > 0 && !slices.ContainsFunc(known.CAKeys, inCommon)
}

// startsOver is kubeadm reset, and then init. That is a guess, which any sign of the old cluster outranks.
func (e evidence) startsOver() bool {
	oldCluster := func(a etcd.Answer) bool { return a.ClusterID == e.Known().ClusterID }
	mayLive := e.peers.Known && !e.peers.Asked || e.peers.Refused || e.listed(Listing.Started) || slices.ContainsFunc(e.peers.Answers, oldCluster)
	return HasNewCA(e.Known(), e.site) && e.site.NewManifest && !mayLive
}

// startedOver is the same, where kubeadm has started etcd before the gate could look.
func (e evidence) startedOver() bool {
	return e.startsOver() && e.found.Running && e.found.Birth != e.Known().Birth
}

// awaitsSnapshot is a new member whose WAL lies on another volume. The peers list it as started before it has applied anything.
func (e evidence) awaitsSnapshot() bool {
	return e.found.HasDB && e.walElsewhere() && (e.Invited != "" || e.Member == nil)
}
