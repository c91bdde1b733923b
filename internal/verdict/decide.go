package verdict

import (
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Decide judges a member. Under the policy Warn, a loss that etcd runs on is no verdict, but is Tolerated in the next record.
func Decide(mark record.Mark, files Files, peers Peers, site Site) Decision {
	e := evidence{mark, files, peers, site}
	d := e.judge()
	if known := e.Known(); d.Reason == Foreign && e.restoredAs() != "" {
		d.Expected = "a member of cluster " + e.restoredAs()
	} else if d.Reason != "" && known.MemberID != "" {
		d.Expected = fmt.Sprintf("%s, at %s or later", Describe(known.MemberID, known.ClusterID), known.Position)
	}
	switch d.evidence = e; {
	case e.wasLetStart(d.Reason):
		d = Decision{Next: e.tolerate(d), evidence: e}
	case d.Reason == "":
		d.Next, d.RolledForward = e.advance(), site.OnLoss != record.Warn && e.Stale != nil && !e.Stale.Ran && files.HasLog
	default:
		d.Next = e.noteLoss(d)
		d.StartedOnLoss = (d.Reason == Stale || d.Reason == Foreign) && files.Running && mark.Allowed != 0 && files.Touched != mark.Allowed
	}
	if files.Running && (d.Reason == "" || site.Paused) {
		d.Next.Allowed = files.Touched
	}
	d.Add = site.Wanted && (d.Reason != "" && d.Reason != Unknown || d.Wait != "") && e.isUnlisted()
	d.Next.MayHaveRun = mark.MayHaveRun && d.Reason != ""
	d.Next.Lost, d.Next.Warned = d.Reason != "", site.OnLoss == record.Warn && d.Next.Member != nil
	return d
}

// judge: the first row that fits wins.
func (e evidence) judge() Decision {
	found := e.found
	switch {
	case found.Empty():
		return e.judgeEmpty()
	case e.isAccepted() && (found.Damage != "" || found.Unknown != "" || found.DatabaseMayHaveData):
		return Decision{}
	case e.isAccepted():
		return e.cutShort()
	case found.Unknown != "" && !e.mayRunUnjudged():
		return e.verdict(Unknown, "the member in %s cannot be checked, and no etcd has been seen to run on it: %s", found.Unknown)
	case found.Unknown != "" && !found.LogRead:
		return Decision{}
	}
	return firstVerdict(e.damaged(), e.foreign(), e.stale(), e.cutShort())
}

func firstVerdict(rows ...Decision) Decision {
	if i := slices.IndexFunc(rows, func(d Decision) bool { return d.Reason != "" }); i >= 0 {
		return rows[i]
	}
	return Decision{}
}

// verdict gives the format the member's directory, before args.
func (e evidence) verdict(reason mounter.Reason, format string, args ...any) Decision {
	return Decision{Reason: reason, Found: fmt.Sprintf(format, append([]any{e.found.Dir}, args...)...)}
}

// Acceptance names what an operator accepts: these very files, or no member.
func Acceptance(found etcddir.Contents) string {
	if found.Empty() {
		return "empty"
	}
	return found.Signature
}

func (e evidence) isAccepted() bool {
	return e.Accepted == Acceptance(e.found.Contents) || e.Accepted == record.AnyFiles
}

// mayRunUnjudged reports whether an etcd is known to work on these files, as after an upgrade to one that is newer than we know.
func (e evidence) mayRunUnjudged() bool {
	seenBefore := e.Unjudged != nil && *e.Unjudged == e.found.Birth
	return seenBefore || (e.found.InUse || e.site.NewerEtcd) && e.Stale == nil && e.Damaged == nil
}

// walElsewhere means that etcd's settings put the WAL on another volume.
func (e evidence) walElsewhere() bool { return e.found.Place.WAL == "" }

func (e evidence) damaged() Decision {
	const damaged = "the member in %s is damaged: %s"
	switch found := e.found; {
	case found.Running && e.Damaged != nil && e.Damaged.Birth == found.Birth: // it cannot be seen while a program holds the files
		return e.verdict(Damaged, damaged, e.Damaged.What)
	case found.Damage != "":
		return e.verdict(Damaged, damaged, found.Damage)
	case e.Known().MemberID != "" && found.MemberID == "" && !e.walElsewhere():
		return e.verdict(Damaged, damaged, "its WAL is gone, or cannot be read")
	}
	return Decision{}
}

// cutShort is a log with no entry. etcd runs on it, and serves only if a leader sends it the rest.
func (e evidence) cutShort() Decision {
	found := e.found
	mayHaveLeader := e.site.Name == "" || e.site.Joins || e.Invited == found.MemberID || slices.ContainsFunc(e.peers.Answers, e.isOwnCluster)
	if found.Running || !found.HasLog || found.Position.Term > 0 || mayHaveLeader {
		return Decision{}
	} else if found.DatabaseMayHaveData {
		return e.verdict(Damaged, "the WAL in %s has no entry, but the database, which lies elsewhere, has data or cannot be read")
	}
	d := e.verdict(Damaged, "the first start in %s was cut short, and has left an empty WAL, on which etcd would never serve")
	d.EmptyWAL = true
	return d
}

func (e evidence) stale() Decision {
	found, known := e.found, e.Known()
	switch {
	case e.isSuccessor():
	case found.LogRead && found.Position.Term == 0 && known.Position.Term > 0:
		return e.verdict(Stale, "the WAL in %s has no entry, but the member was last seen at %s", known.Position)
	case found.HasLog && !found.Position.Reaches(known.Position):
		return e.verdict(Stale, "the member in %s is at %s, but was last seen at %s", found.Position, known.Position)
	case e.behindRevision():
		return e.verdict(Stale, "the member in %s is at revision %d, but was last seen at revision %d", found.Revision, known.Revision)
	case found.BegunAgain:
		return e.verdict(Stale, "the WAL in %s lacks the last record that the member is known to have written, so it has begun again or was rolled back")
	}
	switch {
	case e.acknowledged() > found.Last:
		return e.verdict(Stale, "the WAL in %s ends at index %d, but the member has acknowledged %d to its leader", found.Last, e.acknowledged())
	case e.ranStale() && !e.startedOver():
		return e.verdict(Stale, "etcd has run on an old copy in %s, from %s on, and has forgotten its votes", e.Stale.At)
	}
	return Decision{}
}

// behindRevision allows for what etcd has yet to replay, each entry of which adds one revision at most.
func (e evidence) behindRevision() bool {
	found, known := e.found, e.Known()
	if !found.RevisionRead || !found.HasLog && found.Birth == known.Birth {
		return false
	}
	toReplay := max(found.Last, found.Position.Index, found.Applied) - found.Applied
	return max(found.Revision, 1)+int64(toReplay) < known.Revision
}

// acknowledged returns the last index that the member has acknowledged to a leader.
// One of an earlier term does not count: a later one may have overwritten its entries.
func (e evidence) acknowledged() (index uint64) {
	if e.found.Running || !e.found.HasLog {
		return 0 // of a running member only the newest segment is read, which may have no entry yet
	}
	if !e.isSuccessor() {
		index = e.Known().Acknowledged
	}
	for _, a := range e.peers.Answers {
		if e.isOwnLeader(a) {
			index = max(index, a.Leader.Progress[e.found.MemberID].Match)
		}
	}
	return index
}

// ranStale: catching up does not give a member back the votes that it forgot.
func (e evidence) ranStale() bool {
	return e.Stale != nil && e.Stale.Birth == e.found.Birth && !e.isAnother() && (e.Stale.Ran || e.found.Running)
}

// wasLetStart reports whether etcd has run on a loss under the policy Warn, at this check or up to the last.
// To hold such a member later would stop one that serves, and bring nothing back.
func (e evidence) wasLetStart(reason mounter.Reason) bool {
	found := e.found
	if reason != Stale && reason != Foreign && reason != Damaged || found.Damage != "" || found.HasLog && found.Position.Term == 0 {
		return false
	}
	runs := found.Running && (found.HasLog || e.walElsewhere()) && (reason != Damaged || e.Damaged != nil)
	if e.site.OnLoss == record.Warn {
		return runs
	}
	ranBefore := reason == Stale && e.ranStale() || reason == Foreign && e.MayHaveRun && found.Position.Term > 1
	return e.Warned && (runs || ranBefore)
}
