// Package history is every change that an etcd has made, as it lies in a store: the names, the formats,
// which moments can be had again, and how they are read. Its subpackages write it, and use it.
package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
)

// What a timeline's files add up to. Nothing here does I/O.

// Timeline is one unbroken history of a cluster. Nothing is ever replayed across two.
type Timeline struct {
	ID, Cluster string
	Began       time.Time
	// Folder is "" for backups that have no changes beside them.
	Folder string
	// Anew means that its cluster began again, or was rolled back.
	Anew bool
	// Files are in the order of their first revisions, and then of their times. Changes may overlap.
	Files []File
}

func (t *Timeline) sort() {
	slices.SortFunc(t.Files, func(a, b File) int { return cmp.Or(cmp.Compare(a.First, b.First), a.From.Compare(b.From)) })
}

// Of returns the files of one kind.
func (t Timeline) Of(kind Kind) (files []File) {
	for _, f := range t.Files {
		if f.Kind == kind {
			files = append(files, f)
		}
	}
	return files
}

// Newest returns the last file of a kind, or a zero one.
func (t Timeline) Newest(kind Kind) File {
	for _, f := range slices.Backward(t.Files) {
		if f.Kind == kind {
			return f
		}
	}
	return File{}
}

// Head is the highest revision that any file tells of.
func (t Timeline) Head() (revision int64) {
	for _, f := range t.Files {
		revision = max(revision, f.Last)
	}
	return revision
}

// End is the latest time that any file tells of.
func (t Timeline) End() time.Time {
	end := t.Began
	for _, f := range t.Files {
		end = when.Later(end, f.To)
	}
	return end
}

// Spans are the stretches that can be restored: each is a snapshot, and the changes that follow on from it.
func (t Timeline) Spans() (spans []summary.Span) {
	changes := t.Of(Changes)
	for _, s := range t.Of(Snapshot) {
		if len(spans) == 0 || s.Last > spans[len(spans)-1].Last {
			spans = append(spans, summary.Span{First: s.Last, Last: s.Last, From: s.To, To: s.To})
		}
		span := &spans[len(spans)-1]
		for ; len(changes) > 0 && changes[0].First <= span.Last+1; changes = changes[1:] {
			if changes[0].Last > span.Last {
				span.Last, span.To = changes[0].Last, changes[0].To
			}
		}
		if s.Last == span.Last { // nothing had changed by then
			span.To = when.Later(span.To, s.To)
		}
	}
	return spans
}

// SpanOf returns the one that has a revision, or a zero one.
func (t Timeline) SpanOf(revision int64) summary.Span {
	for _, s := range t.Spans() {
		if s.First <= revision && revision <= s.Last {
			return s
		}
	}
	return summary.Span{}
}

// Bases are the snapshots from which a revision can be reached, the nearest first.
func (t Timeline) Bases(revision int64) []File {
	span := t.SpanOf(revision)
	bases := slices.DeleteFunc(t.Of(Snapshot), func(f File) bool { return span.First == 0 || f.Last < span.First || f.Last > revision })
	slices.Reverse(bases)
	return bases
}

// LeadingTo returns the snapshots from which the changes lead to this one, and itself. It returns none for one of another timeline.
func (t Timeline) LeadingTo(snapshot File) []File {
	bases := t.Bases(snapshot.Last)
	if !slices.ContainsFunc(bases, func(f File) bool { return f.Name == snapshot.Name }) {
		return nil
	}
	return bases
}

// ChangesWith returns the file that has a revision and reaches furthest, or a zero one.
func (t Timeline) ChangesWith(revision int64) (best File) {
	for _, f := range t.Files {
		if f.Kind == Changes && f.Has(revision) && f.Last > best.Last {
			best = f
		}
	}
	return best
}

// Stranded returns the first file that no snapshot leads to although an earlier one exists, or a zero one.
// That shows a file to be missing: after a gap, the changes begin at a snapshot.
func (t Timeline) Stranded() File {
	spans := t.Spans()
	for _, f := range t.Files {
		for len(spans) > 1 && spans[1].First <= f.Last {
			spans = spans[1:]
		}
		if (f.Kind == Changes || f.Kind == Hash) && (len(spans) == 0 || f.Last > spans[0].Last) {
			return f
		}
	}
	return File{}
}

// Summary describes it.
func (t Timeline) Summary() summary.Timeline {
	s := summary.Timeline{ID: t.ID, Cluster: t.Cluster, Spans: t.Spans(), Snapshots: len(t.Of(Snapshot)), Proved: t.Newest(Proof).To}
	for _, f := range t.Files {
		s.Bytes += f.Size
	}
	s.Incomplete = t.Stranded().Name != ""
	return s
}

// IsConcurrent reports whether both were written at one time, by nodes of one cluster. They are then one history.
func (t Timeline) IsConcurrent(other Timeline) bool {
	return t.Cluster == other.Cluster && t.Began.Before(other.End()) && other.Began.Before(t.End())
}

// leastBump is well below what a restore adds to the revision, and more than a cluster reaches unseen.
const leastBump = 100_000_000

// IsAbove reports whether it has taken up after the other: as the same cluster, or as a restore, which raises the revision.
// A cluster that began again has not, and nor has another one that shares the store.
func (t Timeline) IsAbove(other Timeline) bool {
	if t.IsConcurrent(other) {
		return true
	} else if len(t.Files) == 0 || !t.Began.After(other.Began) {
		return false
	}
	step := t.Files[0].First - other.Head()
	return step >= leastBump || step >= 0 && t.Cluster == other.Cluster && !t.Anew
}

// succeeds also needs the other to have ended. One that goes on is the original of a copy.
func (t Timeline) succeeds(other Timeline) bool {
	return t.IsConcurrent(other) || t.IsAbove(other) && other.End().Before(t.Began.Add(time.Minute))
}

// Add enters a file that has just been stored.
func (t *Timeline) Add(f File) {
	t.Files = append(t.Files, f)
	t.sort()
}
