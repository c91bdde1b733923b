// Package changelog tells what was made, changed and deleted, and when. It never shows a value.
package changelog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/kubekey"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/words"
)

// Query may be zero, but for its Registry.
type Query struct {
	Prefix, Namespace string
	// Since and Until are both included.
	Since, Until when.When
	Registry     kubekey.Registry
}

// Change is one write.
type Change struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// Late means that it was made earlier than Time, while no change was being received.
	Late   bool   `json:"late,omitempty"`
	Action string `json:"action"`
	// Key is quoted if it has anything that cannot be printed.
	Key string `json:"key"`

	object kubekey.Object
}

func actionOf(w *history.Write) string {
	switch {
	case w.Deleted:
		return "deleted"
	case w.KV.Version == 1:
		return "made"
	}
	return "changed"
}

// overlaps reports whether anything of a stretch is asked for.
func (q Query) overlaps(s summary.Span) bool {
	isBefore := s.Last < q.Since.Revision || s.To.Before(q.Since.Time)
	isAfter := q.Until.Revision != 0 && s.First > q.Until.Revision || !q.Until.Time.IsZero() && s.From.After(q.Until.Time)
	return !isBefore && !isAfter
}

// toRead returns the revisions of a span among which the query's are. Changes that were fetched late may be from before their file's time.
func (q Query) toRead(ctx context.Context, r *history.Reader, t history.Timeline, span summary.Span) (after, last int64, _ error) {
	after, last = span.Last, span.First
	for _, f := range t.Of(history.Changes) {
		times := summary.Span{First: f.First, Last: f.Last, From: f.From, To: f.To}
		if f.Last <= last || f.First > span.Last || !q.overlaps(span) {
			continue
		} else if !q.Until.Time.IsZero() && f.From.After(q.Until.Time) {
			first, err := r.LastWrite(ctx, t, max(f.First, last+1))
			if err != nil || !first.Late {
				return after, last, err
			}
			times.From = time.Time{}
		}
		if q.overlaps(times) {
			after, last = min(after, max(f.First-1, span.First)), f.Last
		}
	}
	return after, last, nil
}

// Each visits the changes that a timeline has. It returns those stretches of the query of which it has none.
func (q Query) Each(ctx context.Context, r *history.Reader, t history.Timeline, visit func(Change) error) (gaps []summary.Span, _ error) {
	spans := t.Spans()
	for i, span := range spans {
		if i > 0 {
			if gap := (summary.Span{First: spans[i-1].Last + 1, Last: span.First, From: spans[i-1].To, To: span.From}); q.overlaps(gap) {
				gaps = append(gaps, gap)
			}
		}
		after, last, err := q.toRead(ctx, r, t, span)
		if err != nil {
			return gaps, err
		}
		isPast := false
		err = r.Walk(ctx, t, history.Position{Revision: after}, last, r.Showing("reading the changes", after, last, func(w *history.Write) error {
			key := string(w.KV.Key)
			object := q.Registry.Parse(key)
			made := summary.Span{First: w.Number, Last: w.Number, From: w.Time, To: w.Time}
			if isPast = isPast || !w.Late && w.Time.After(q.Until.Time); w.Late && !isPast {
				made.From = time.Time{} // it may be of any time since the last that is known
			}
			isThen := q.overlaps(made)
			if !isThen || !strings.HasPrefix(key, q.Prefix) || q.Namespace != "" && object.Home() != q.Namespace {
				return nil
			}
			return visit(Change{Revision: w.Number, Time: w.Time, Late: w.Late, Action: actionOf(w), Key: words.Plain(key), object: object})
		}))
		if err != nil {
			return gaps, err
		}
	}
	if f := t.Stranded(); f.Name != "" && f.Last > t.Summary().Window().Last {
		return gaps, fmt.Errorf("the later changes cannot be told, because a file before %s is missing", f.Name)
	}
	return gaps, nil
}

// Subject is a kind in a namespace for Kubernetes, and else a key.
type Subject struct {
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Key       string `json:"key,omitempty"`
	Action    string `json:"action"`
}

// Group is all that was done in one way to one subject.
type Group struct {
	Subject
	Count int `json:"count"`
	summary.Span
	// Late means that some were made earlier than their times say.
	Late bool `json:"late,omitempty"`

	firstIsLate, lastIsLate bool
}

// MaxGroups is how many are told apart.
const MaxGroups = 10_000

// Groups sums changes up.
type Groups map[Subject]*Group

// Add is a visit for Each.
func (all Groups) Add(c Change) error {
	s := Subject{Namespace: words.Plain(c.object.Home()), Kind: words.Plain(c.object.Kind), Action: c.Action}
	if s.Kind == "" {
		s.Key = c.Key
	}
	if all[s] == nil && len(all) >= MaxGroups {
		s = Subject{Kind: "(all others)", Action: c.Action}
	}
	if all[s] == nil {
		all[s] = &Group{Subject: s, Span: summary.Span{First: c.Revision, From: c.Time}, firstIsLate: c.Late}
	}
	g := all[s]
	g.Count, g.Last, g.To = g.Count+1, c.Revision, c.Time
	g.Late, g.lastIsLate = g.Late || c.Late, c.Late
	return nil
}

// Sorted has the most recent last.
func (all Groups) Sorted() []*Group {
	groups := slices.AppendSeq([]*Group{}, maps.Values(all))
	slices.SortFunc(groups, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(a.Last, b.Last), strings.Compare(a.Namespace+a.Kind+a.Key+a.Action, b.Namespace+b.Kind+b.Key+b.Action))
	})
	return groups
}
