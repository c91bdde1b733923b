package verdict

import (
	"cmp"
	"slices"

	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
)

// The next record. What the last one points to is never changed.

// advance brings the record up to a member against which there is no verdict.
func (e evidence) advance() record.Mark {
	m, found := e.Mark, e.found
	m.Stale, m.Damaged, m.Foreign, m.Unjudged, m.Successor = nil, nil, nil, nil, ""
	if found.Unknown != "" && e.mayRunUnjudged() {
		m.Unjudged = &found.Birth
	}
	switch {
	case found.Empty() && e.startsOver():
		return record.Mark{Accepted: Acceptance(found.Contents)}
	case found.Empty() && e.invitation().ID != 0:
		m.Invited = e.invitation().MemberID()
		return m
	case found.Empty(), found.Unknown != "" && !found.LogRead, found.Damage != "", found.HasLog && found.Position.Term == 0:
		return m
	}
	if m.Tolerated != nil && (e.isSuccessor() || slices.Contains(found.Removed, m.Tolerated.MemberID)) {
		m.Tolerated = nil
	}
	next := e.memberFound()
	if known := e.Known(); !found.RevisionRead && known.Birth == found.Birth {
		next.Revision = known.Revision
	}
	return e.follow(m, next)
}

// tolerate keeps a loss as a warning, and has the record go on from the member that etcd was let start on.
func (e evidence) tolerate(d Decision) record.Mark {
	m := e.Mark
	m.Stale, m.Damaged, m.Foreign = nil, nil, nil
	m.Tolerated = &record.Toleration{Notice: state.Notice{Reason: string(d.Reason), Expected: d.Expected, Found: d.Found}, MemberID: e.Known().MemberID}
	return e.follow(m, e.memberFound())
}

func (e evidence) follow(m record.Mark, next record.Member) record.Mark {
	m.Member, m.Revision, m.Invited = &next, max(m.Revision, next.Revision), ""
	if !e.isAccepted() {
		m.Accepted = ""
	}
	return m
}

// memberFound keeps what is known and cannot be seen just now: a running etcd's list cannot
// always be read, nor the CA at every moment, and a removed member's list lacks it.
func (e evidence) memberFound() record.Member {
	found, known, next := e.found, e.Known(), e.ownEntry()
	if len(next.OwnURLs) == 0 && !e.isAnother() {
		next.Listed = known.Listed
	}
	next.Place, next.Birth = found.Place, found.Birth
	next.MemberID, next.ClusterID, next.Version, next.CAKeys = found.MemberID, found.ClusterID, found.Version, e.site.CAKeys
	next.Position, next.Witness = found.Position, found.Witness()
	next.Unconfirmed = e.site.Name == "" && !found.Running && (known.MemberID == "" || known.Unconfirmed)
	if found.RevisionRead {
		next.Revision = found.Revision
	}
	if known.ClusterID != next.ClusterID {
		return next
	}
	next.Version = cmp.Or(next.Version, known.Version)
	if len(next.CAKeys) == 0 {
		next.CAKeys = known.CAKeys
	}
	if len(next.OwnURLs) == 0 {
		next.Name, next.OwnURLs, next.PeerURLs = known.Name, known.OwnURLs, known.PeerURLs
	}
	return next
}

// noteLoss keeps what a later check could no longer see of a verdict.
func (e evidence) noteLoss(d Decision) record.Mark {
	m, found := e.Mark, e.found
	m.Asked, m.Successor = record.Asked{}, e.restoredAs()
	// Files that were changed under a running etcd do not show that it has started on them.
	startedBefore := found.Running && found.Touched == e.Allowed
	switch {
	case d.Reason == Stale && m.Stale != nil && m.Stale.Birth == found.Birth:
		m.Stale = &record.Stale{Birth: found.Birth, At: m.Stale.At, Ran: m.Stale.Ran || found.Running}
	case d.Reason == Stale && !startedBefore:
		m.Stale = &record.Stale{Birth: found.Birth, At: found.Position, Ran: found.Running}
	case d.Reason == Damaged && found.Damage != "" && !found.Unreadable:
		m.Damaged = &record.Finding{Birth: found.Birth, What: found.Damage}
	case d.Reason == Foreign && e.site.Name != "" && !IsAnothers(m, found) && m.Successor == "":
		m.Foreign = &record.Finding{Birth: found.Birth, What: d.Found, InSettings: e.hasAnothersName()}
	}
	// The peers may fall silent, and an election makes a leader forget.
	if len(e.peers.Answers) > 0 && !e.peers.MaybeRestored && (d.Reason == Missing || d.Reason == Stale) {
		known := *cmp.Or(m.Member, &record.Member{Place: found.Place, MemberID: found.MemberID, ClusterID: found.ClusterID, Birth: found.Birth, CAKeys: e.site.CAKeys})
		if index := e.acknowledged(); index > found.Last {
			known.Acknowledged = index
		}
		m.Member = &known
	}
	return m
}
