package leftovers

import (
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history"
)

func TestWhichTimelinesGoWithTheEarlierBackups(t *testing.T) {
	earlier := []backup.Backup{{Path: "/backups/old"}, {Path: "/backups/older"}}
	// Each timeline is FOLDER:CLUSTER:SNAPSHOTS, and the member's cluster is b.
	for timelines, want := range map[string]string{
		"1:a:old,older 2:b:new": "1",
		"1:a:old":               "1",
		"1:a: 2:b:new":          "1",
		"1:b:old 2:b:new":       "1",
		"1:b:old :b:new":        "", // the daemon may still write to it
		"1:b:old,new 2:b:newer": "",
		":a:old 2:b:new":        "",
	} {
		var c history.Catalog
		for _, timeline := range strings.Fields(timelines) {
			part := strings.Split(timeline, ":")
			next := history.Timeline{Folder: part[0], Cluster: part[1]}
			for _, name := range strings.Fields(strings.ReplaceAll(part[2], ",", " ")) {
				next.Add(history.FileOf(backup.Backup{Path: name}))
			}
			c.Timelines = append(c.Timelines, next)
		}
		var got []string
		for _, timeline := range ended(c, earlier, "b") {
			got = append(got, timeline.Folder)
		}
		if strings.Join(got, " ") != want || len(got) != len(strings.Fields(want)) {
			t.Errorf("of %q, %q go; want %q", timelines, got, want)
		}
	}
}
