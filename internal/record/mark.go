package record

import (
	"cmp"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/state"
)

// Mark is the part of a record that the verdict goes by, and returns anew.
type Mark struct {
	// Member is nil until there has been one. It changes only while there is no verdict.
	Member *Member `json:"member,omitempty"`
	// Revision is the highest that any member here has had. A restore must pass it.
	Revision int64 `json:"revision,omitempty"`
	// Invited is the id under which peers were last seen to wait for this node.
	Invited string `json:"invited,omitempty"`
	// Accepted names the files that the operator has let etcd start on, until it has.
	Accepted string `json:"accepted,omitempty"`
	// Lost means that the last check gave a verdict, and Warned that it was made under the policy Warn.
	Lost   bool `json:"lost,omitempty"`
	Warned bool `json:"warned,omitempty"`
	// MayHaveRun is from format 1, which noted a loss under Warn, and not whether etcd had run on it.
	MayHaveRun bool `json:"mayHaveRun,omitempty"`
	// Allowed tells the last start of etcd that nothing held from any later one. It is the data directory's time of change.
	Allowed int64 `json:"allowed,omitempty"`
	// These keep what a later check might not see. Each is about one directory.
	Stale   *Stale   `json:"stale,omitempty"`
	Damaged *Finding `json:"damaged,omitempty"`
	Foreign *Finding `json:"foreign,omitempty"`
	// Successor is the cluster that a peer has proved to be a restore of this member's.
	Successor string `json:"successor,omitempty"`
	// Unjudged is the birth of a directory of files in an unknown form, which an etcd has been seen to run on.
	Unjudged *string `json:"unjudged,omitempty"`
	// Tolerated is a loss that etcd was let start on. It stays a warning, and Member has gone on from there.
	Tolerated *Toleration `json:"tolerated,omitempty"`
	// Rebuilt means that an earlier record could not be read.
	Rebuilt bool   `json:"rebuilt,omitempty"`
	Asked   Asked  `json:"asked,omitzero"`
	Starts  Starts `json:"starts,omitzero"`
}

// AnyFiles stands in Accepted for files that another process has compared.
const AnyFiles = "*"

// Known returns the member, which is zero if there has been none.
func (m Mark) Known() Member { return *cmp.Or(m.Member, &Member{}) }

// Reset forgets all but the highest revision. member may be nil.
func (m *Mark) Reset(member *Member) { *m = Mark{Revision: m.Revision, Member: member} }

// Member is a member, and how far its log is known to have come on stable storage. Any field may be unknown.
type Member struct {
	etcddir.Place
	Name      string           `json:"name,omitempty"`
	MemberID  string           `json:"memberID,omitempty"`
	ClusterID string           `json:"clusterID,omitempty"`
	Position  raftlog.Position `json:"position,omitzero"`
	// Revision and Witness tell its history from one that began again, and has grown as long.
	Revision int64           `json:"revision,omitempty"`
	Witness  etcddir.Witness `json:"witness,omitzero"`
	// Birth tells its directory from any other.
	Birth string `json:"birth,omitempty"`
	// CAKeys are digests of the keys of the CAs that it trusts.
	CAKeys   []string        `json:"caKeys,omitempty"`
	Version  etcddir.Version `json:"version,omitzero"`
	OwnURLs  []string        `json:"ownURLs,omitempty"`
	PeerURLs []string        `json:"peerURLs,omitempty"`
	// Listed are the ids that its database last listed, with its own.
	Listed []string `json:"listed,omitempty"`
	// Acknowledged is the last index acknowledged to the leader, if its log was found to lack that.
	Acknowledged uint64 `json:"acknowledged,omitempty"`
	// Unconfirmed means that it was found by a site that knew no settings, and has not been seen to run.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// IDs are its cluster's, its own, and those of its peers. Some may be "".
func (m Member) IDs() []string { return append([]string{m.ClusterID, m.MemberID}, m.Listed...) }

// WithIDs stands for a member that a search has found, and that has yet to be judged. It is nil for one that has no ids.
func WithIDs(found *etcddir.Member) *Member {
	if found == nil || found.MemberID == "" {
		return nil
	}
	return &Member{MemberID: found.MemberID, ClusterID: found.ClusterID}
}

// Listed returns the member with this id as a list has it, with its peers. It is zero if the list lacks it.
func Listed(id string, list []etcddir.Peer) (m Member) {
	for _, p := range list {
		if m.Listed = append(m.Listed, p.MemberID()); p.MemberID() == id {
			m.Name, m.OwnURLs = p.Name, p.PeerURLs
		} else {
			m.PeerURLs = append(m.PeerURLs, p.PeerURLs...)
		}
	}
	if len(m.OwnURLs) == 0 {
		return Member{}
	}
	return m
}

// Peers returns the URLs of every other member that the record, etcd's settings or more names.
func (m Member) Peers(s etcd.Settings, more ...string) []string {
	isOwn := func(url string) bool { return etcddir.Peer{PeerURLs: []string{url}}.At(s.PeerURLs) }
	urls := slices.DeleteFunc(slices.Concat(m.PeerURLs, s.Peers(), more), isOwn)
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

// Stale is an old copy, and whether etcd has run on it.
type Stale struct {
	Birth string           `json:"birth"`
	At    raftlog.Position `json:"at"`
	Ran   bool             `json:"ran,omitempty"`
}

// Finding is what was found wrong with a directory.
type Finding struct {
	Birth string `json:"birth"`
	What  string `json:"what"`
	// InSettings means that it rests on etcd's settings, which may be corrected.
	InSettings bool `json:"inSettings,omitempty"`
}

// Toleration is a verdict that did not hold etcd.
type Toleration struct {
	state.Notice
	// MemberID is the member that was lost. Once its cluster has removed it, the loss is repaired.
	MemberID string `json:"memberID,omitempty"`
}

// Asked notes that the peers have just been asked about some files, and had nothing against them.
type Asked struct {
	Question string `json:"question"`
	// A machine that is rolled back brings its notes with it, so one counts only in its own boot.
	state.Instant
}

// Starts counts those that etcd has made with no progress.
type Starts struct {
	Touched int64  `json:"touched"`
	Index   uint64 `json:"index"`
	Failed  int    `json:"failed,omitempty"`
	// Damage is what a full read has found in the files that have this Signature, which is "" until then.
	Signature string `json:"signature,omitempty"`
	Damage    string `json:"damage,omitempty"`
}
