package capture

import (
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/history"
)

// Which files are merged, deleted and sent. Nothing here does I/O.

// stretch is the revisions after one, up to another.
type stretch struct{ after, last int64 }

// maxMerged is the most that files are merged to, or sent in one. That much is held in memory.
const maxMerged = 4 << 20

// mergeable returns runs of small files that follow each other: those of one minute that has ended, and later those of one hour.
// It leaves those for other keys alone, which would then be unable to restore what they could before.
func mergeable(t history.Timeline, keys string, now time.Time) (runs [][]history.File) {
	period := func(f history.File) time.Time {
		if hour := f.To.Truncate(time.Hour); hour.Add(time.Hour).Before(now) {
			return hour
		}
		return f.To.Truncate(time.Minute).Add(time.Nanosecond) // apart from the hour that begins with it
	}
	var run []history.File
	var size, reach int64
	for _, f := range append(t.Of(history.Changes), history.File{}) {
		isSettled := f.Name != "" && f.Keys == keys && f.To.Truncate(time.Minute).Add(time.Minute).Before(now) && f.Size < maxMerged/2
		if len(run) > 0 && (!isSettled || f.First > reach+1 || size+f.Size > maxMerged || !period(f).Equal(period(run[0]))) {
			if len(run) > 1 {
				runs = append(runs, run)
			}
			run, size, reach = nil, 0, 0
		}
		if isSettled {
			run, size, reach = append(run, f), size+f.Size, max(reach, f.Last)
		}
	}
	return runs
}

func stretchOf(run []history.File) stretch {
	s := stretch{after: run[0].First - 1}
	for _, f := range run {
		s.last = max(s.last, f.Last)
	}
	return s
}

// superseded returns a timeline's files that no restore needs: all before a snapshot, and every proof but the last.
func superseded(t history.Timeline, first history.File) []history.File {
	proof, rebuild := t.Newest(history.Proof), history.File{}
	for _, f := range t.Of(history.Rebuild) {
		if !f.To.After(first.To) {
			rebuild = f
		}
	}
	return slices.DeleteFunc(slices.Clone(t.Files), func(f history.File) bool {
		switch f.Kind {
		case history.Proof:
			return f == proof
		case history.Rebuild:
			return !f.To.Before(rebuild.To)
		case history.Snapshot:
			return f.Plain || !f.To.Before(first.To) // the schedule deletes its own
		case history.Changes, history.Hash:
			// The snapshot's own revision stays, to check it by.
			return f.Last >= first.Last
		}
		return true
	})
}

// expiredLocally follows the snapshots, of which the schedule keeps as many as it is told to.
func expiredLocally(c history.Catalog, current history.Timeline, isKept func(history.File) bool, window time.Duration, now time.Time) (expired []history.File) {
	for _, t := range c.Timelines {
		snapshots := t.Of(history.Snapshot)
		if len(snapshots) > 0 {
			expired = slices.Concat(expired, superseded(t, snapshots[0]), afterKept(t, isKept))
		} else if t.ID != current.ID && now.Sub(t.End()) > window && current.Newest(history.Proof).To.After(t.End()) {
			expired = append(expired, t.Files...) // its snapshots have been taken away
		}
	}
	return expired
}

// afterKept returns the changes that have lost their snapshot, between those that only the operator deletes and the schedule's oldest.
func afterKept(t history.Timeline, isKept func(history.File) bool) []history.File {
	snapshots := t.Of(history.Snapshot)
	oldest := slices.IndexFunc(snapshots, func(f history.File) bool { return !isKept(f) })
	if oldest <= 0 {
		return nil
	}
	keptUpTo := t.SpanOf(snapshots[oldest-1].Last).Last
	return slices.DeleteFunc(slices.Concat(t.Of(history.Changes), t.Of(history.Hash)), func(f history.File) bool {
		return f.Last <= keptUpTo || f.Last >= snapshots[oldest].Last
	})
}

// expiredRemotely keeps the snapshot that covers the window's start, and deletes nothing unless something newer is proved.
func expiredRemotely(c history.Catalog, current history.Timeline, window time.Duration, now time.Time) (expired []history.File) {
	proof, snapshots := current.Newest(history.Proof), current.Of(history.Snapshot)
	proved := current.SpanOf(proof.Last)
	if proved.First == 0 {
		return nil
	}
	// A clock that has jumped ahead must not empty the window.
	start := slices.MinFunc([]time.Time{now, proof.To}, time.Time.Compare).Add(-window)
	first := snapshots[0]
	for _, s := range snapshots {
		if s.Last <= proof.Last && !s.To.After(start) {
			first = s
		}
	}
	expired = superseded(current, first)
	for _, t := range c.Timelines {
		// One that the cluster does not continue may be the only copy of what it has lost, or be another cluster's.
		if t.ID != current.ID && t.End().Before(start) && current.IsAbove(t) {
			expired = append(expired, t.Files...)
		}
	}
	return expired
}

// counterpart returns the remote timeline that a local one continues, or else a new one. revision is the cluster's, as of after the listing.
//
// Each node has its own timelines, and none can read a remote file. But a cluster has only one history at a time.
// So the two are the same if the remote one was still being written when the local one had begun.
func counterpart(remote history.Catalog, local history.Timeline, revision int64) history.Timeline {
	for _, t := range slices.Backward(remote.Timelines) {
		if t.Folder == t.ID && t.Cluster == local.Cluster && t.Head() <= revision && (t.ID == local.ID || t.End().After(local.Began)) {
			return t
		}
	}
	return history.NewTimeline("", local.Cluster, local.Began)
}

// floor is the revision from which the remote timeline is to have all. A new one begins with the newest snapshot.
func floor(local, remote history.Timeline) int64 {
	if snapshots := remote.Of(history.Snapshot); len(snapshots) > 0 {
		return snapshots[0].Last
	}
	return local.Newest(history.Snapshot).Last
}

// unsent returns the changes that only the local timeline has.
func unsent(local, remote history.Timeline) (missing []stretch) {
	sent := remote.Of(history.Changes)
	for _, span := range local.Spans() {
		after := max(span.First, floor(local, remote))
		for _, f := range append(sent, history.File{First: span.Last + 1, Last: span.Last}) {
			if before := min(f.First-1, span.Last); before > after {
				missing = append(missing, stretch{after, before})
			}
			after = max(after, f.Last)
		}
	}
	return missing
}

// unsentSnapshots returns the newest, and any that the remote timeline needs to get past a gap.
func unsentSnapshots(local, remote history.Timeline) (missing []history.File) {
	newest, newestSent := local.Newest(history.Snapshot), remote.Newest(history.Snapshot)
	if newest.Name != "" && newest.Last >= newestSent.Last && newest.To.After(newestSent.To) {
		missing = append(missing, newest)
	}
	for _, span := range local.Spans() {
		first := local.Bases(span.First)[0]
		if span.First > floor(local, remote) && remote.SpanOf(span.First).First == 0 && !slices.Contains(missing, first) {
			missing = append(missing, first)
		}
	}
	return missing
}

// needsOtherKeys reports whether a restore of a timeline's end reads a file that was written for other recipients.
func needsOtherKeys(t history.Timeline, keys string) bool {
	var newest history.File
	for _, f := range t.Of(history.Snapshot) {
		if f.Last > newest.Last || f.Keys == keys {
			newest = f
		}
	}
	isInTheWay := func(f history.File) bool { return f.Last > newest.Last && f.Keys != keys }
	return newest.Name != "" && (newest.Keys != keys || slices.ContainsFunc(t.Of(history.Changes), isInTheWay))
}

// trialBase is the snapshot from which a trial replays every change since the last that has passed.
func trialBase(t history.Timeline, revision int64, lastFailed bool) history.File {
	bases, proof := t.Bases(revision), t.Newest(history.Proof)
	if i := slices.IndexFunc(bases, func(f history.File) bool { return f.Last <= proof.Last }); i >= 0 && !lastFailed {
		return bases[i]
	}
	return append(bases, history.File{})[0]
}
