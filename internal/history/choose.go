package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
)

// Which moment an operator means. Where that is not sure, they are given the choices.

// Moment is one that can be restored.
type Moment struct {
	Timeline Timeline
	Revision
}

// Describe says it for people.
func (r *Reader) Describe(m Moment) summary.Moment {
	return summary.Moment{Store: r.Store.String(), Timeline: m.Timeline.ID, Cluster: m.Timeline.Cluster, Revision: m.Number, Time: m.Time}
}

// ErrEmpty is a store that has nothing to restore.
var ErrEmpty = errors.New("has no history, and no good backup")

// Choose returns the timeline that has a moment, or with none the newest. id, or its start, may name it. It reads no file.
func (r *Reader) Choose(id string, at when.When) (Timeline, error) {
	all := slices.DeleteFunc(slices.Clone(r.Timelines), func(t Timeline) bool { return len(t.Files) == len(t.Of(Begin))+len(t.Of(Anew)) })
	if len(all) == 0 {
		return Timeline{}, fmt.Errorf("%s %w; name another store with --from", r.Store, ErrEmpty)
	}
	slices.SortStableFunc(all, func(a, b Timeline) int { return b.End().Compare(a.End()) })
	named := slices.DeleteFunc(slices.Clone(all), func(t Timeline) bool { return !strings.HasPrefix(t.ID, strings.TrimSpace(id)) })
	if len(named) == 0 {
		return Timeline{}, noSuchTimeline(id, all)
	}
	if at.IsZero() {
		return chooseNewest(named)
	}
	having := slices.DeleteFunc(slices.Clone(named), func(t Timeline) bool { return spanAt(t, at).First == 0 })
	switch {
	case len(having) == 0:
		return Timeline{}, outside(named, at)
	case slices.ContainsFunc(having[1:], func(t Timeline) bool { return !t.IsConcurrent(having[0]) && !meet(t, having[0], at.Revision) }):
		return Timeline{}, choices("more than one timeline has "+describe(at), having)
	}
	return having[0], nil
}

// CheckTimeline fails unless one has an id that begins so.
func (c Catalog) CheckTimeline(id string) error {
	if slices.ContainsFunc(c.Timelines, func(t Timeline) bool { return strings.HasPrefix(t.ID, strings.TrimSpace(id)) }) || len(c.Timelines) == 0 {
		return nil
	}
	return noSuchTimeline(id, c.Timelines)
}

func noSuchTimeline(id string, among []Timeline) error {
	return choices(fmt.Sprintf("there is no timeline %.80q", id), among)
}

// meet reports whether one timeline of a cluster ends at the very revision at which the other begins.
func meet(earlier, next Timeline, revision int64) bool {
	return earlier.Cluster == next.Cluster && !next.Anew && earlier.Head() == revision && next.Files[0].First == revision
}

// chooseNewest is given them in that order. One that has had no write is no choice beside one that has.
func chooseNewest(all []Timeline) (Timeline, error) {
	written := slices.DeleteFunc(slices.Clone(all), func(t Timeline) bool { return t.Head() == 1 })
	if len(written) == 0 {
		return all[0], nil
	}
	if slices.ContainsFunc(written[1:], func(t Timeline) bool { return !written[0].succeeds(t) }) {
		return Timeline{}, choices("the newest timeline does not follow from the others: its cluster began again, or is another", written)
	}
	// Of one cluster's nodes, one may have had a later change than the one that wrote last.
	best := written[0]
	for _, t := range written {
		if t.IsConcurrent(best) && t.Head() > best.Head() {
			best = t
		}
	}
	return best, nil
}

func spanAt(t Timeline, at when.When) summary.Span {
	if at.Revision != 0 {
		return t.SpanOf(at.Revision)
	}
	for _, s := range t.Spans() {
		// Times are printed to the second, and the first of a span must be one that can be pasted.
		if !at.Time.Before(s.From.Truncate(time.Second)) && !at.Time.After(s.To) {
			return s
		}
	}
	return summary.Span{}
}

func describe(at when.When) string {
	if at.Revision != 0 {
		return fmt.Sprint("revision ", at.Revision)
	}
	return when.Both(at.Time)
}

func choices(why string, among []Timeline) error {
	lines := []string{why + ". Add one of:"}
	for _, t := range among[:min(len(among), 20)] {
		lines = append(lines, fmt.Sprintf("  --timeline %s   # %s", t.ID, t.Summary().Window()))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// outside names the nearest moments that there are, on either side.
func outside(among []Timeline, at when.When) error {
	lines := []string{describe(at) + " is not in the history: it lies in a gap, before its start, or after its last change. The nearest are:"}
	for _, t := range among[:min(len(among), 20)] {
		spans, flag := t.Spans(), ""
		if len(among) > 1 {
			flag = " --timeline " + t.ID
		}
		next := slices.IndexFunc(spans, func(s summary.Span) bool {
			return at.Revision != 0 && s.First > at.Revision || at.Revision == 0 && s.From.After(at.Time)
		})
		if next < 0 {
			next = len(spans)
		}
		if next > 0 {
			lines = append(lines, fmt.Sprintf("  --at %d%s   # before it: %s", spans[next-1].Last, flag, when.Both(spans[next-1].To)))
		}
		if next < len(spans) {
			lines = append(lines, fmt.Sprintf("  --at %d%s   # after it: %s", spans[next].First, flag, when.Both(spans[next].From)))
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}

// End returns a timeline's last revision. It refuses if files show that there were later ones.
func End(t Timeline) (int64, error) {
	last := t.Summary().Window().Last
	if last == 0 {
		return 0, fmt.Errorf("timeline %s has changes, but no snapshot to replay them on: that is missing, or is still being uploaded. Try another store, with --from", t.ID)
	} else if last < t.Head() {
		return 0, fmt.Errorf("timeline %s reaches revision %d, but the file with revision %d is missing. Try another store, with --from. To give up all that is later, add: --at %d", t.ID, t.Head(), last+1, last)
	}
	return last, nil
}

// Find returns a moment, or with none the last change that was kept.
func (r *Reader) Find(ctx context.Context, id string, at when.When) (Moment, error) {
	t, err := r.Choose(id, at)
	revision := at.Revision
	switch {
	case err != nil:
	case at.IsZero():
		revision, err = End(t)
	case revision == 0:
		revision, err = r.revisionAt(ctx, t, at)
	}
	if err != nil {
		return Moment{}, err
	}
	if base := t.Bases(revision)[0]; base.Last == revision { // so it needs no file of changes
		return Moment{t, Revision{Number: revision, Time: base.To}}, nil
	}
	last, err := r.LastWrite(ctx, t, revision)
	return Moment{t, last.Revision}, WithWayRound(err)
}

// revisionAt returns the last that was received by a time which the timeline has.
func (r *Reader) revisionAt(ctx context.Context, t Timeline, at when.When) (int64, error) {
	span := spanAt(t, at)
	i := slices.IndexFunc(t.Files, func(f File) bool { return f.Kind == Changes && f.Last > span.First && f.To.After(at.Time) })
	if i < 0 || t.Files[i].First > span.Last {
		return span.Last, nil
	}
	f, next := t.Files[i], Revision{}
	err := r.Walk(ctx, t, Position{Revision: max(f.First-1, span.First)}, f.Last, func(w *Write) error {
		if next.Number == 0 && w.Time.After(at.Time) {
			next = w.Revision
		}
		return nil
	})
	if err != nil {
		return 0, err
	} else if next.Number == 0 { // another node's file has these revisions too, with earlier times
		return f.Last, nil
	}
	revision := next.Number - 1
	if base := t.Bases(revision)[0]; next.Late && (base.Last != revision || base.To.Before(at.Time)) {
		return 0, fmt.Errorf("no change was being received at %s, and those of that time were fetched only at %s, so their times are not known. "+
			"The last revision that is surely earlier is: --at %d\nTo choose a later one, run this on the same store: mountgate history changes --keys --since %d", describe(at), when.Both(next.Time), revision, next.Number)
	}
	return revision, nil
}

// ChooseAround is Choose for a moment that need not be in the history. It then returns the newest timeline.
func (r *Reader) ChooseAround(id string, at when.When) (Timeline, error) {
	if !slices.ContainsFunc(r.Timelines, func(t Timeline) bool { return strings.HasPrefix(t.ID, id) && spanAt(t, at).First != 0 }) {
		at = when.When{}
	}
	return r.Choose(id, at)
}

// CheckNotBehind keeps a node that has lagged from restoring less than the remote store has.
func (c Catalog) CheckNotBehind(remote Timeline) error {
	theirs, ours := remote.Summary().Window(), int64(0)
	for _, t := range c.Timelines {
		if t.Cluster == remote.Cluster {
			ours = max(ours, t.Summary().Window().Last)
		} else if t.IsAbove(remote) {
			return nil
		}
	}
	if theirs.Last <= max(ours, 1) {
		return nil
	}
	err := fmt.Errorf("the remote store has later changes than this node: up to revision %d, from %s. To restore those, add: --from remote --identity KEY_FILE", theirs.Last, when.Both(theirs.To))
	if ours > 0 {
		err = fmt.Errorf("%w\nTo give them up, add: --at %d", err, ours)
	}
	return err
}
