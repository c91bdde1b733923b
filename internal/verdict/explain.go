package verdict

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Cures are what an operator can do at a site.
type Cures struct {
	// Rejoin, Restore and Accept are commands.
	Rejoin, Restore, Accept string
	// PutBack says how the right data is put back, after "put it back".
	PutBack string
	// Otherwise, if set, is the advice of a site that can ask no peer.
	Otherwise string
	// WasReset means that kubeadm reset has just emptied the node.
	WasReset bool
}

// Explain returns the verdict with its cure, or else a loss that is tolerated, or nil.
func (d Decision) Explain(volume string, c Cures) *mounter.Refusal {
	r := &mounter.Refusal{Volume: volume, Reason: d.Reason, Expected: words.Plain(d.Expected), Found: words.Plain(d.Found)}
	switch loss := d.Next.Tolerated; {
	case d.Reason == "" && loss == nil:
		return nil
	case d.Reason == "":
		r.Reason, r.Expected, r.Found = mounter.Reason(loss.Reason), words.Plain(loss.Expected), "etcd was let start on a loss, under onLoss: warn: "+words.Plain(loss.Found)
		r.Next = "If that was not meant, replace the member, or restore a snapshot. To end this warning, run: " + c.Accept
		return r
	case d.Reason == Unknown:
		r.Next = "If a newer etcd wrote it, upgrade mountgate. If you know it to be this node's newest data, run: " + c.Accept
		return r
	}
	heard, cure := d.evidence.describePeers(c)
	r.Found += heard
	meant := "as after a restore by hand"
	if d.Reason == Missing {
		meant = "and etcd is to start empty"
	}
	switch {
	case d.Reason == Missing && c.WasReset:
		r.Next = "After kubeadm reset this is as it should be: run kubeadm init or join, and the gate opens"
	case heard == peersHaveAQuorum: // the usual case, in which nothing is lost
		r.Next = fmt.Sprintf("To replace the member with the peers' data, run: %s (or put its own data back, %s; or, only if this was meant, %s: %s)", c.Rejoin, c.PutBack, meant, c.Accept)
	default:
		r.Next = fmt.Sprintf("If you have the right data, put it back, %s. If not, %s. If this was meant, %s, run: %s", c.PutBack, cure, meant, c.Accept)
	}
	return r
}

const peersHaveAQuorum = "; its peers have a quorum"

// describePeers returns a clause on what they say, and the cure that follows from it.
func (e evidence) describePeers(c Cures) (heard, cure string) {
	known, replace, restore := e.Known(), "replace the member ("+c.Rejoin+")", "restore a snapshot ("+c.Restore+")"
	ours := slices.DeleteFunc(slices.Clone(e.peers.Answers), func(a etcd.Answer) bool { return known.ClusterID != "" && a.ClusterID != known.ClusterID })
	switch {
	case c.Otherwise != "":
		return "", c.Otherwise
	case e.peers.Restored:
		return "; its peers have been restored from a snapshot", restore + " as they have, or " + replace
	case e.peers.MaybeRestored:
		return "; its peers may have been restored, and cannot be asked", "give etcd --initial-cluster-state=existing, with which it takes their data"
	case e.found.Empty() && e.site.BootstrapsAlone && e.listed(Listing.Added):
		return "; its peers have added it, but etcd is set to found a cluster of its own", replace + ", or give etcd their --initial-cluster, and --initial-cluster-state=existing"
	case slices.ContainsFunc(ours, func(a etcd.Answer) bool { return a.Leader != nil }):
		return peersHaveAQuorum, ""
	case len(ours) > 0:
		return "; its peers answer, and show no leader", "bring the other members up, and then " + replace + "; only if most of them are lost too, " + restore
	case len(e.peers.Answers) > 0:
		return "; its peers answer as another cluster", restore + " as they have"
	case e.peers.Known && !e.peers.Asked:
		return "", "and its peers have a quorum, " + replace
	case e.peers.Refused:
		return "; its peers are up, and cannot be asked with this node's certificates", "fix those, and look again"
	case e.peers.Asked:
		return "; no peer answers", "wait for the peers, which may only be booting, and look again"
	case len(known.OwnURLs) > 0:
		return "; it was its cluster's only member", restore
	}
	return "; no peer of it is known", "and it has peers with a quorum, " + replace + "; only if it has none, " + restore
}
