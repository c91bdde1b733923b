package leftovers

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history"
)

// timelineOf reads CLUSTER and then its files, a second apart: oldN and newN are snapshots at revision N, and N-M are changes.
func timelineOf(text string) (t history.Timeline, earlier []backup.Backup) {
	words := strings.Fields(text)
	t = history.Timeline{Folder: "folder", Cluster: words[0]}
	for i, word := range words[1:] {
		b := backup.Backup{Path: word, Time: time.Unix(int64(i), 0)}
		changes := history.FileAt(history.Changes, 0, b.Time)
		if _, err := fmt.Sscanf(word, "%d-%d", &changes.First, &changes.Last); err == nil {
			t.Add(changes)
			continue
		}
		_, _ = fmt.Sscan(word[3:], &b.Revision)
		if t.Add(history.FileOf(b)); strings.HasPrefix(word, "old") {
			earlier = append(earlier, b)
		}
	}
	return t, earlier
}

func TestWhatGoesWithTheEarlierBackups(t *testing.T) {
	for text, want := range map[string]string{
		"other old2 3-5 old5 6-7":  "folder old2 old5",
		"other 3-5":                "folder",
		"own old2 3-5":             "folder old2",
		"own old2 3-5 new11":       "folder old2", // the daemon has not seen the new history yet
		"own old2 3-5 new11 12-13": "old2",
		"own old2 3-5 new5":        "",
		"own old2 3-9 new5":        "",
		"own new2":                 "",
		"own 3-5":                  "",
	} {
		timeline, earlier := timelineOf(text)
		ended, backups := dispensable(history.Catalog{Timelines: []history.Timeline{timeline}}, earlier, "own")
		var got []string
		for _, timeline := range ended {
			got = append(got, timeline.Folder)
		}
		for _, b := range backups {
			got = append(got, b.Path)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %q, %q go; want %q", text, got, want)
		}
	}
}
