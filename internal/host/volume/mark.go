package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// mark is what the node knows that a volume's member must have. It lies off the
// volume, and outlives both a change of disk and mountgate forget.
type mark struct {
	state.Header
	// OnLoss is the policy at the last look. A CSI volume's stands until it is published with another.
	OnLoss OnLoss `json:"onLoss,omitempty"`
	// Member changes only while there is no verdict.
	Member *marked `json:"member,omitempty"`
	// Revision is the highest that any member here has had. A restore must pass it.
	Revision int64 `json:"revision,omitempty"`
	// Invited is the id under which peers were last seen to wait for this node.
	Invited string `json:"invited,omitempty"`
	// Accepted names what the operator has let etcd start on, until it has.
	Accepted string `json:"accepted,omitempty"`
	Asked    asking `json:"asked,omitzero"`
	// Stale is the directory that was last found stale.
	Stale *staleness `json:"stale,omitempty"`
	// Damaged is the directory that was last found damaged. That cannot be seen while a program holds its files.
	Damaged *damage `json:"damaged,omitempty"`
	// Spared is the process that no verdict stops: it started before the loss, or while nothing was held.
	Spared string `json:"spared,omitempty"`
	// Tolerated is a loss that etcd was let start on. It stays a warning, and the mark has gone on from there.
	Tolerated *toleration `json:"tolerated,omitempty"`
	// Unjudged names the directory of files in an unknown form, which an etcd has been seen to run on.
	Unjudged *string `json:"unjudged,omitempty"`
	// Starts counts those of etcd that have come to nothing.
	Starts starts `json:"starts,omitzero"`
	// Rebuilt means that an earlier mark could not be read.
	Rebuilt bool `json:"rebuilt,omitempty"`
	// Run is zero unless mountgate run starts a CSI volume's etcd.
	Run podRun `json:"run,omitzero"`
}

// marked is a member, and how far its log is known to have come on stable storage.
type marked struct {
	etcddir.Place
	Name      string           `json:"name,omitempty"`
	MemberID  string           `json:"memberID,omitempty"`
	ClusterID string           `json:"clusterID,omitempty"`
	Position  etcddir.Position `json:"position"`
	// Revision and Witness tell its history from one that began again, and has grown as long.
	Revision int64           `json:"revision,omitempty"`
	Witness  etcddir.Witness `json:"witness,omitzero"`
	Birth    string          `json:"birth,omitempty"`
	CA       string          `json:"ca,omitempty"`
	Version  etcddir.Version `json:"version,omitzero"`
	OwnURLs  []string        `json:"ownURLs,omitempty"`
	PeerURLs []string        `json:"peerURLs,omitempty"`
	// Listed are the ids that its database last listed, with its own.
	Listed []string `json:"listed,omitempty"`
	// Acknowledged is an index that a leader had its word for, and that its log was found to lack.
	Acknowledged uint64 `json:"acknowledged,omitempty"`
}

type staleness struct {
	Birth string           `json:"birth"`
	At    etcddir.Position `json:"at"`
	Ran   bool             `json:"ran,omitempty"`
}

type toleration struct {
	state.Notice
	// MemberID is the member that was lost. Once its cluster has removed it, the loss is repaired.
	MemberID string `json:"memberID,omitempty"`
}

type damage struct {
	Birth string `json:"birth"`
	What  string `json:"what"`
}

// withMark runs work on a volume's mark, and saves what it makes of it. A root disk
// that takes no write only makes the mark lag, so that error is for those who care.
func (n *Node) withMark(ctx context.Context, id string, work func(*mark) error) (unsaved, err error) {
	unlock, unsaved := state.Patiently(ctx, n.marks.Lock, id)
	if unsaved == nil {
		defer unlock()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m, err := n.marks.Load(id)
	if !state.Replaceable(err) {
		return nil, err
	}
	existed, policy := err == nil, m.OnLoss
	m.Rebuilt = m.Rebuilt || errors.Is(err, state.ErrDamaged)
	if err := work(m); err != nil {
		return nil, err
	}
	m.OnLoss = cmp.Or(m.OnLoss, policy)
	if unsaved == nil && (existed || *m != mark{Header: m.Header}) {
		unsaved = n.marks.Save(m)
	}
	if unsaved != nil {
		klog.V(1).ErrorS(unsaved, "Cannot save the member's mark", "volume", id)
	}
	return unsaved, nil
}

// advance brings the mark up to a member against which there is no verdict.
func (m *mark) advance(e evidence, ca string) {
	found := e.found
	if m.Stale, m.Damaged, m.Unjudged = nil, nil, nil; found.Unknown != "" && e.mayRunUnjudged() {
		m.Unjudged = &found.Birth
	}
	switch {
	case found.Empty() && e.startsOver():
		*m = mark{Header: m.Header, OnLoss: m.OnLoss, Accepted: acceptanceOf(found)}
		return
	case found.Empty():
		m.Invited = cmp.Or(e.invitation(), m.Invited)
		return
	case found.Unknown != "" && !found.LogRead, found.Damage != "", found.HasLog && found.Position.Term == 0:
		return
	}
	if m.Tolerated != nil && (e.isSuccessor() || slices.Contains(found.Removed, m.Tolerated.MemberID)) {
		m.Tolerated = nil
	}
	m.Run.Replacing = m.Run.Replacing && !found.Running
	m.follow(e, ca)
}

// follow makes what was found the known member.
func (m *mark) follow(e evidence, ca string) {
	found := e.found
	next := marked{
		Place: found.Place, MemberID: found.MemberID, ClusterID: found.ClusterID, Position: found.Position,
		Witness: found.Witness(), Birth: found.Birth, CA: ca, Version: found.Version,
	}
	if found.RevisionRead {
		next.Revision = found.Revision
	} else if m.Member != nil && m.Member.Birth == found.Birth && m.Tolerated == e.Tolerated {
		next.Revision = m.Member.Revision
	}
	m.Revision = max(m.Revision, next.Revision)
	next.Name, next.OwnURLs, next.PeerURLs = rosterOf(found)
	if len(next.OwnURLs) > 0 {
		for _, p := range found.Peers {
			next.Listed = append(next.Listed, p.MemberID())
		}
	} else if m.Member != nil && !e.isAnother() {
		next.Listed = m.Member.Listed
	}
	if old := m.Member; old != nil && old.ClusterID == next.ClusterID {
		// A running etcd's list cannot always be read, nor the CA at every moment. A removed member's list lacks it.
		next.Version = cmp.Or(next.Version, old.Version)
		if next.CA = cmp.Or(next.CA, old.CA); len(next.OwnURLs) == 0 {
			next.Name, next.OwnURLs, next.PeerURLs = old.Name, old.OwnURLs, old.PeerURLs
		}
	}
	if m.Member, m.Invited = &next, ""; m.Accepted != acceptanceOf(found) {
		m.Accepted = ""
	}
}

// tolerate keeps a loss as a warning, and has the mark go on from the member that etcd was let start on.
func (m *mark) tolerate(e evidence, verdict *mounter.Refusal, ca string) {
	m.Stale, m.Damaged = nil, nil
	m.Tolerated = &toleration{state.Notice{Reason: string(verdict.Reason), Expected: verdict.Expected, Found: verdict.Found}, cmp.Or(e.Member, &marked{}).MemberID}
	m.follow(e, ca)
}

// rosterOf reads a member's name and URLs, and its peers' URLs, from its own list.
func rosterOf(found etcddir.Contents) (name string, own, peers []string) {
	if !slices.ContainsFunc(found.Peers, func(p etcddir.Peer) bool { return p.MemberID() == found.MemberID }) {
		return "", nil, nil
	}
	for _, p := range found.Peers {
		if p.MemberID() == found.MemberID {
			name, own = p.Name, p.PeerURLs
		} else {
			peers = append(peers, p.PeerURLs...)
		}
	}
	return name, own, peers
}

// noteLoss keeps what a later look could no longer see of a verdict. process is the etcd that runs, or "".
func (m *mark) noteLoss(reason mounter.Reason, e evidence, process, ca string) {
	switch {
	case reason == Stale && (process == "" || process != m.Spared || m.Stale != nil):
		m.noteStale(e.found)
	case reason == Damaged && e.found.Damage != "" && !e.found.Unreadable:
		m.Damaged = &damage{e.found.Birth, e.found.Damage}
	}
	if len(e.answers) > 0 && !e.peersUnsure && (reason == Missing || reason == Stale) {
		m.noteTestimony(e, ca)
	}
}

// noteTestimony keeps what only the peers could prove. They may fall silent, and an election makes a leader forget.
func (m *mark) noteTestimony(e evidence, ca string) {
	found := e.found
	known := *cmp.Or(m.Member, &marked{Place: found.Place, MemberID: found.MemberID, ClusterID: found.ClusterID, Birth: found.Birth, CA: ca})
	if word := e.acknowledged(); word > found.Last {
		known.Acknowledged = word
	}
	m.Member = &known
}

// noteStale keeps a stale member from clearing itself by running.
func (m *mark) noteStale(found etcddir.Contents) {
	if m.Stale == nil || m.Stale.Birth != found.Birth {
		m.Stale = &staleness{Birth: found.Birth, At: found.Position}
	}
	m.Stale.Ran = m.Stale.Ran || found.Running
}

// HoldsWhenEmpty reports whether etcd would be kept off an empty disk. policy is "" for a CSI volume.
func (n *Node) HoldsWhenEmpty(id string, policy OnLoss) bool {
	m, _ := n.marks.Load(id)
	return n.policyOf(policy, m).holds() && decide(evidence{mark: *m}) == Missing
}

// dropMark has the next look take whatever member is there, unless the volume is to be held.
func (n *Node) dropMark(ctx context.Context, id string, policy OnLoss) error {
	unsaved, err := n.withMark(ctx, id, func(m *mark) error {
		if !n.policyOf(policy, m).holds() {
			*m = mark{Header: m.Header, Revision: m.Revision}
		}
		return nil
	})
	return cmp.Or(err, unsaved)
}
