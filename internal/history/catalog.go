package history

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history/store"
)

// Catalog is what the names in a store tell.
type Catalog struct {
	// Timelines come the oldest first.
	Timelines []Timeline
	// Doubtful are the backups that are in none, and are restored only by name.
	Doubtful []backup.Backup
	// Others are the files that are no part of a timeline.
	Others []store.Entry
}

// Timeline returns the one in a folder, or one that has no file.
func (c Catalog) Timeline(like Timeline) Timeline {
	if i := slices.IndexFunc(c.Timelines, func(t Timeline) bool { return t.Folder == like.Folder && t.ID == like.ID }); i >= 0 {
		return c.Timelines[i]
	}
	like.Files = nil
	return like
}

// With returns the timeline that has a file, or a zero one.
func (c Catalog) With(name string) Timeline {
	for _, t := range c.Timelines {
		if slices.ContainsFunc(t.Files, func(f File) bool { return f.Name == name }) {
			return t
		}
	}
	return Timeline{}
}

// list returns the files at the top, and in the folders of timelines. With only, it leaves other nodes' out.
func list(ctx context.Context, s store.Store, folder, only string) (files []store.Entry, _ error) {
	entries, err := s.List(ctx, folder)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be listed: %w", s, err)
	}
	_, inTimeline := parseTimeline(folder)
	for _, e := range entries {
		_, isTimeline := parseTimeline(e.Name)
		isNode := folder == "" && strings.HasSuffix(e.Name, backup.HistorySuffix) && cmp.Or(only, e.Name) == e.Name
		if !e.IsFolder {
			files = append(files, e)
		} else if isNode || isTimeline && !inTimeline && (only == "" || folder != "") {
			below, err := list(ctx, s, e.Name, only)
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
		}
	}
	return files, nil
}

// catalogOf does no I/O.
func catalogOf(entries []store.Entry, only string) (c Catalog) {
	timelines, backups := map[string]*Timeline{}, map[string][]backup.Backup{}
	for _, e := range entries {
		f, isFile := parseFile(e.Name)
		t, inTimeline := parseTimeline(path.Dir(e.Name))
		b, volume, node := backup.ParseName(e.Name)
		switch folder := backup.HistoryFolder(volume, node); {
		case isFile && inTimeline:
			if f.Size = e.Size; timelines[t.Folder] == nil {
				timelines[t.Folder] = &t
			}
			timelines[t.Folder].Files = append(timelines[t.Folder].Files, f)
			timelines[t.Folder].Anew = timelines[t.Folder].Anew || f.Kind == Anew
		case node == "" || inTimeline:
			c.Others = append(c.Others, e)
		case cmp.Or(only, folder) != folder:
		case b.IsBase():
			b.Size = e.Size
			backups[folder] = append(backups[folder], b)
		default:
			c.Doubtful = append(c.Doubtful, b)
		}
	}
	for _, t := range timelines {
		c.Timelines = append(c.Timelines, *t)
	}
	byAge := func(a, b Timeline) int { return cmp.Or(a.Began.Compare(b.Began), strings.Compare(a.Folder, b.Folder)) }
	slices.SortFunc(c.Timelines, byAge)
	for folder, saved := range backups {
		c.place(folder, saved)
	}
	for i := range c.Timelines {
		c.Timelines[i].sort()
	}
	slices.SortFunc(c.Timelines, byAge)
	return c
}

// place gives each of a node's backups to the timeline that ran at its time. The rest make timelines of their own.
// This goes by names, which can mislead. So a replay also compares the snapshot's last write with the changes.
func (c *Catalog) place(folder string, saved []backup.Backup) {
	slices.SortFunc(saved, func(a, b backup.Backup) int { return a.Time.Compare(b.Time) })
	last := -1
	for _, b := range saved {
		f, cluster := FileOf(b), cmp.Or(b.Cluster, "0")
		fits := func(i int) bool {
			t := c.Timelines[i]
			hasFallen := slices.ContainsFunc(t.Files, func(other File) bool { return other.To.Before(f.To) && other.Last > f.Last })
			return t.Cluster == cluster && !hasFallen && (t.Anew || !b.BeganAgain())
		}
		at := -1
		for i, t := range c.Timelines {
			if path.Dir(t.Folder) == folder && t.Cluster == cluster && !t.Began.After(f.To) {
				at = i
			}
		}
		switch {
		case at >= 0 && fits(at):
			last = at
		case last >= 0 && c.Timelines[last].Folder == "" && fits(last):
		default:
			loose := NewTimeline("", cluster, f.To)
			// One of the same cluster comes here only if its revision has fallen.
			hasFallen := at >= 0 || last >= 0 && c.Timelines[last].Cluster == cluster
			loose.Folder, loose.Anew, last = "", hasFallen || b.BeganAgain(), len(c.Timelines)
			c.Timelines = append(c.Timelines, loose)
		}
		c.Timelines[last].Files = append(c.Timelines[last].Files, f)
	}
}
