// Package verdict is the one rule on whether etcd may start on what a volume holds.
// It does no I/O: facts go in, and a decision comes out, with the next record.
//
// No site has a rule of its own. One that lacks a fact leaves it zero, and no row then rests on it.
package verdict

import (
	"cmp"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The verdicts. With none, the member is whole, or is meant to be new.
const (
	Missing mounter.Reason = "MemberMissing"
	Damaged mounter.Reason = "MemberDamaged"
	Foreign mounter.Reason = "MemberForeign"
	Stale   mounter.Reason = "MemberStale"
	// Unknown is for files that cannot be checked. That is no proof of a loss, so no member is replaced for it.
	Unknown mounter.Reason = "MemberUnknown"
)

// Losses lists those that prove a loss.
var Losses = []mounter.Reason{Missing, Damaged, Foreign, Stale}

// Files are what the member's directories hold.
type Files struct {
	etcddir.Contents
	// Dir is where the operator sees them.
	Dir string
	// InUse means that a process has files on the volume locked as etcd does, even ones that cannot be found.
	InUse bool
	// DatabaseMayHaveData means that the WAL has no entry, and that its database, on another volume, is not seen to be as new.
	DatabaseMayHaveData bool
	// BegunAgain means that the log lacks the known member's last record.
	BegunAgain bool
}

// Peers are what the other members say. They were asked before the files were read, so the files must have all that they say.
type Peers struct {
	// Answers are from those that have data.
	Answers []etcd.Answer
	// Known means that there are any, and Asked that they have been asked.
	Known, Asked bool
	// Silent are the initial members that have said nothing.
	Silent []string
	// Refused means that one is up, and has refused this node's certificate.
	Refused bool
	// Restored means that they have data which their log does not, so an etcd that bootstraps beside them would never get it.
	// MaybeRestored means that they have not said.
	Restored, MaybeRestored bool
	// Successor is another cluster, which one of them has proved to be a restore of this very one. Another id alone is no proof.
	Successor string
}

// Site is what is known of the etcd that would start, and of what starts it.
type Site struct {
	OnLoss record.OnLoss
	// Name and PeerURLs are those of its settings, and CAKeys those of the CAs that it trusts.
	Name     string
	PeerURLs []string
	CAKeys   []string
	// Joins means that it is set to join a cluster that exists. BootstrapsAlone means that, given no data, it would ask nobody.
	Joins, BootstrapsAlone bool
	// Paused means that the operator is at work on its files, and may start it on any.
	Paused bool
	// NewManifest means that kubeadm has just written one.
	NewManifest bool
	// NewerEtcd means that it writes files which this release does not know.
	NewerEtcd bool
	// Wrapped means that the site starts it. So it can set etcd to join, and until then says on the
	// peer port that the member is empty, as its peers do. Elsewhere a silent peer may only be as new.
	Wrapped bool
	// RecordAway says what cannot be asked just now, and may know of an earlier member or of its peers. It is "" if all can.
	RecordAway string
	// FormerCluster is one that has had a member in this one's place, going by something that outlives the volume.
	FormerCluster string
	// Wanted means that its StatefulSet is to have this member.
	Wanted bool
}

// Decision lets etcd start, unless it has a Reason or a Wait.
type Decision struct {
	Reason          mounter.Reason
	Found, Expected string
	// Wait says why an empty member, against which there is no verdict, may not found a cluster yet.
	Wait string
	// Join is the entry under which an empty member joins a cluster that exists, or zero.
	Join Listing
	// Add means that the member is Wanted, and its cluster has no entry for it: the site is to add one, whatever the verdict.
	Add bool
	// EmptyWAL means that the Reason is a WAL in which etcd has never committed or voted, so nothing is lost with it.
	EmptyWAL bool
	// RolledForward means that the right copy is back, and that etcd never ran on the old one.
	RolledForward bool
	// StartedOnLoss means that an etcd runs on the old or foreign files, and was started while no gate listened.
	StartedOnLoss bool
	// Next is what the record must be from now on.
	Next record.Mark

	evidence evidence
}

// evidence is all that a decision goes by.
type evidence struct {
	record.Mark
	found Files
	peers Peers
	site  Site
}

// Describe names a member for people.
func Describe(memberID, clusterID string) string {
	if memberID == "" {
		return "an etcd member"
	}
	return "member " + memberID + " of cluster " + cmp.Or(clusterID, "unknown")
}
