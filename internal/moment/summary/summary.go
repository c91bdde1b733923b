// Package summary is what an operator is told of a history. It builds for any system.
package summary

import (
	"fmt"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/moment/when"
)

// Span is a stretch in which every revision can be restored.
type Span struct {
	First int64     `json:"firstRevision"`
	Last  int64     `json:"lastRevision"`
	From  time.Time `json:"from"`
	To    time.Time `json:"to"`
}

func (s Span) String() string {
	if s.First == s.Last && s.From.Equal(s.To) {
		return fmt.Sprintf("%s (revision %d)", when.UTC(s.From), s.First)
	}
	return fmt.Sprintf("%s (revision %d) to %s (revision %d)", when.UTC(s.From), s.First, when.UTC(s.To), s.Last)
}

// Timeline is one unbroken history.
type Timeline struct {
	ID      string `json:"id"`
	Cluster string `json:"clusterID"`
	// Spans have a gap between each two.
	Spans     []Span `json:"spans"`
	Snapshots int    `json:"snapshots"`
	Bytes     int64  `json:"bytes"`
	// Proved is when a trial restore last gave etcd's own hash.
	Proved time.Time `json:"proved,omitzero"`
	// Incomplete means that it has changes to which no snapshot leads.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Window reaches from the first span to the last. It is zero if there is none.
func (t Timeline) Window() Span {
	if len(t.Spans) == 0 {
		return Span{}
	}
	first, last := t.Spans[0], t.Spans[len(t.Spans)-1]
	return Span{First: first.First, Last: last.Last, From: first.From, To: last.To}
}

// Gaps counts them.
func (t Timeline) Gaps() int { return max(len(t.Spans)-1, 0) }

// Store is how a store stands, and the timeline that is being written to it.
type Store struct {
	URL      string   `json:"url"`
	Timeline Timeline `json:"timeline,omitzero"`
	// BehindSince is the time from which it may lack changes, or zero.
	BehindSince time.Time `json:"behindSince,omitzero"`
}

// Lag is how long it has been behind.
func (s Store) Lag(now time.Time) time.Duration {
	if s.BehindSince.IsZero() {
		return 0
	}
	return max(now.Sub(s.BehindSince), 0)
}

// Describe says it in a line.
func (s Store) Describe(now time.Time) string {
	t := s.Timeline
	parts := []string{"nothing can be restored from " + s.URL + " yet"}
	if len(t.Spans) > 0 {
		parts[0] = fmt.Sprintf("%s, in %s", t.Window(), s.URL)
	}
	if t.Gaps() > 0 {
		parts = append(parts, fmt.Sprint("gaps: ", t.Gaps()))
	}
	parts = append(parts, fmt.Sprint("lag ", s.Lag(now).Round(time.Second)))
	if t.Proved.IsZero() {
		return strings.Join(append(parts, "not proved yet"), "; ")
	}
	return strings.Join(append(parts, fmt.Sprint("proved ", now.Sub(t.Proved).Round(time.Second), " ago")), "; ")
}

// Status is a node's word of its history.
type Status struct {
	// Time is when this held.
	Time  time.Time `json:"time"`
	Local Store     `json:"local"`
	// Remote is zero if there is none.
	Remote   Store     `json:"remote,omitzero"`
	Warnings []Warning `json:"warnings,omitempty"`
}

// Warning has the form of any other.
type Warning struct {
	Reason string `json:"reason"`
	Found  string `json:"found"`
	Next   string `json:"next"`
}

// Moment is one revision of a timeline, and the time at which that was received.
type Moment struct {
	Store    string    `json:"store"`
	Timeline string    `json:"timeline"`
	Cluster  string    `json:"clusterID"`
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

func (m Moment) String() string {
	return fmt.Sprintf("revision %d of cluster %s, from %s", m.Revision, m.Cluster, when.Both(m.Time))
}

// Export is a snapshot that has been made of a moment.
type Export struct {
	Moment
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	Keys  int    `json:"keys"`
	// HashChecked means that etcd's own hash of this very revision was on record, and is the file's.
	HashChecked bool `json:"hashChecked"`
}
