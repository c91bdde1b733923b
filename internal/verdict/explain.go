package verdict

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Cures are what an operator can do at a site.
type Cures struct {
	// These are commands. Retire may be "".
	Rejoin, Restore, Accept, Retire string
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
		r.Reason, r.Expected, r.Found = mounter.Reason(loss.Reason), words.Plain(loss.Expected), "etcd was allowed to start after a loss, because onLoss is warn: "+words.Plain(loss.Found)
		r.Next = "If that was a mistake, replace the member, or restore a backup. To end this warning, run: " + c.Accept
		return r
	case d.EmptyWAL:
		r.Next = "It holds no data. To remove it, so that etcd can begin again, run: " + c.Accept
		if d.evidence.site.OnLoss == record.Warn {
			r.Next = "etcd is not held, so stop it first. " + r.Next
		}
		return r
	case d.Reason == Unknown:
		r.Next = "If a newer etcd wrote it, upgrade mountgate. If you know it to be this node's newest data, run: " + c.Accept
		return r
	}
	var cure string
	if r.Cluster, cure = d.evidence.describePeers(c); r.Cluster != "" {
		r.Found += "; " + r.Cluster
	}
	meant := "If this data is meant to be here, as after a restore by hand"
	if d.Reason == Missing {
		meant = "If etcd is meant to start EMPTY"
	}
	switch {
	case d.Reason == Missing && c.WasReset:
		r.Next = "After kubeadm reset this is as it should be: run kubeadm init or join, and the gate opens"
		if c.Retire != "" {
			r.Next += ". If the node is not to come back, run: " + c.Retire
		}
	case r.Cluster == peersHaveAQuorum && c.Retire != "" && slices.ContainsFunc(d.evidence.peers.Answers, d.evidence.hasRemovedFound):
		r.Next = "Nothing was changed. If this node is being retired, run: " + c.Retire + ". To make it a member again, run: " + c.Rejoin
	case r.Cluster == peersHaveAQuorum || d.evidence.restoredAs() != "": // one command is right, and loses nothing
		r.Next = cure
	default:
		r.Next = fmt.Sprintf("If you have the right data, put it back, %s. If not, %s. %s, run: %s", c.PutBack, cure, meant, c.Accept)
	}
	return r
}

const peersHaveAQuorum = "its peers have a quorum"

// describePeers returns what they say, and the cure that follows from it.
func (e evidence) describePeers(c Cures) (heard, cure string) {
	known, replace, restore := e.Known(), "replace the member: "+c.Rejoin, "restore a backup: "+c.Restore
	ours := slices.DeleteFunc(slices.Clone(e.peers.Answers), func(a etcd.Answer) bool { return known.ClusterID != "" && a.ClusterID != known.ClusterID })
	awaited := e.listed(func(l Listing) bool { return l.By.ClusterID == e.restoredAs() && !l.Started() && !l.Added() })
	switch {
	case c.Otherwise != "":
		return "", c.Otherwise
	case e.restoredAs() != "" && awaited:
		return "its peers have been restored as cluster " + e.restoredAs() + ", and wait for this node", "Run here the restore command that was printed on the first of them"
	case e.restoredAs() != "":
		return "its peers have been restored as cluster " + e.restoredAs() + ", without this member", "Nothing was changed. To set the old data aside, and join them, run: " + c.Rejoin
	case e.peers.Restored:
		return "its peers have been restored from a snapshot", "run the same restore here, or " + replace
	case e.peers.MaybeRestored:
		return "its peers may have been restored, and cannot be asked", "give etcd --initial-cluster-state=existing, so that it takes their data"
	case e.found.Empty() && e.site.BootstrapsAlone && e.listed(Listing.Added):
		return "its peers have added it, but etcd is set to bootstrap a cluster of its own", "give etcd their --initial-cluster and --initial-cluster-state=existing, or " + replace
	case slices.ContainsFunc(ours, func(a etcd.Answer) bool { return a.Leader != nil }):
		return peersHaveAQuorum, "Nothing was changed. To take the data from them, run: " + c.Rejoin
	case len(ours) > 0:
		return "its peers answer, and show no leader", "start the other members, and then " + replace + ". Only if most of them are lost too, " + restore
	case len(e.peers.Answers) > 0:
		return "its peers answer as another cluster", "run here the restore that they have had"
	case e.peers.Known && !e.peers.Asked:
		return "", "and its peers have a quorum, " + replace
	case e.peers.Refused:
		return "its peers are up, and cannot be asked with this node's certificates", "fix those, and look again"
	case e.peers.Asked:
		return "no peer answers", "wait for the peers, which may only be booting, and look again"
	case len(known.OwnURLs) > 0:
		return "it was its cluster's only member", restore
	}
	return "no peer of it is known", "and it has peers with a quorum, " + replace + ". Only if it has none, " + restore
}
