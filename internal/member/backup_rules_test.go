package member

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPruningKeepsWhatMayBeNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l ledger
		keep, needed := rapid.IntRange(1, 3).Draw(t, "keep"), map[string]bool{}
		for i := range 30 {
			b := Backup{
				Path:     fmt.Sprint(rapid.SampledFrom([]string{"/a/", "/a/", "/b/"}).Draw(t, "dir"), i),
				Revision: int64(i + rapid.IntRange(-4, 1).Draw(t, "drift")), Doubt: rapid.SampledFrom([]string{"", "", "a verdict stands"}).Draw(t, "doubt"),
			}
			fallen := false
			for _, old := range l.Backups {
				if old.Revision > b.Revision {
					needed[old.Path], fallen = true, true
				}
			}
			_, pruned := l.add(b, keep)
			if len(pruned) > 0 && (fallen || b.Doubt != "") {
				t.Fatalf("%+v has pushed out %+v", b, pruned)
			}
			l.Backups = slices.DeleteFunc(l.Backups, func(b Backup) bool { return slices.Contains(pruned, b) })
			good := slices.DeleteFunc(slices.Clone(l.Backups), func(old Backup) bool { return old.Doubt != "" || old.Kept || old.Path[:3] != b.Path[:3] })
			for _, gone := range pruned {
				if needed[gone.Path] || gone.Path[:3] != b.Path[:3] || len(good) != keep {
					t.Fatalf("%+v is deleted, and %+v are left", gone, good)
				}
			}
		}
	})
}

func TestWhenABackupIsDue(t *testing.T) {
	now := time.Now()
	for age, want := range map[time.Duration]time.Duration{20 * time.Minute: 40 * time.Minute, 2 * time.Hour: 0, -time.Hour: 0} {
		l := ledger{Backups: []Backup{{Path: "/a/1", Time: now.Add(-age)}, {Path: "/elsewhere/2", Time: now}}}
		if got := l.due(BackupPolicy{Dir: "/a", Every: time.Hour}, now); got != want {
			t.Errorf("at the age of %s: got %s, want %s", age, got, want)
		}
	}
}
