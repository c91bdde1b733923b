package backup

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcddir"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

func TestPruningKeepsWhatMayBeNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l ledger
		keep := rapid.IntRange(1, 3).Draw(t, "keep")
		for i := range 30 {
			b := Backup{
				Path: fmt.Sprint(rapid.SampledFrom([]string{"/a/", "/a/", "/b/"}).Draw(t, "dir"), i), Revision: int64(i + 2),
				Cluster: rapid.SampledFrom([]string{"1", "1", "2"}).Draw(t, "cluster"), Doubt: rapid.SampledFrom([]Doubt{"", "", doubtCorrupt}).Draw(t, "doubt"),
			}
			l.add(b)
			pruned := prunable(l.Backups, keep)
			if len(pruned) > 0 && !b.isGood() {
				t.Fatalf("%+v has pushed out %+v", b, pruned)
			}
			l.Backups = slices.DeleteFunc(l.Backups, func(b Backup) bool { return slices.Contains(pruned, b) })
			isLike := func(old Backup) bool { return !old.Kept && old.Cluster == b.Cluster && old.dir() == b.dir() }
			good := slices.DeleteFunc(slices.Clone(l.Backups), func(old Backup) bool { return !old.isGood() || !isLike(old) })
			for _, gone := range pruned {
				if !isLike(gone) || len(good) != keep || !slices.Contains(good, b) {
					t.Fatalf("%+v is deleted, and %+v are left", gone, good)
				}
			}
			l.keep(func(Backup) bool { return rapid.IntRange(0, 20).Draw(t, "kept") == 0 })
		}
	})
}

func TestWhetherABackupContinuesAnother(t *testing.T) {
	const same, differs, unknown = etcddir.HistorySame, etcddir.HistoryDiffers, etcddir.HistoryUnknown
	earlier := Backup{Cluster: "1", Member: "a", Birth: "then", Revision: 100}
	for name, c := range map[string]struct {
		cluster, member, birth string
		revision               int64
		index                  uint64
		history                etcddir.History
		want                   string
	}{
		"it has grown":                   {"1", "a", "then", 200, 250, same, "continues"},
		"all is compacted":               {"1", "a", "then", 200, 250, unknown, "continues"},
		"it has moved to another disk":   {"1", "a", "now", 200, 250, same, "continues"},
		"the member is replaced":         {"1", "b", "now", 200, 250, unknown, "continues"},
		"the revision has fallen":        {"1", "a", "then", 90, 250, same, "doubtful"},
		"it began again, and has grown":  {"1", "a", "now", 5000, 5050, differs, "doubtful"},
		"and has been compacted since":   {"1", "a", "now", 5000, 5050, unknown, "doubtful"},
		"it began again at a new URL":    {"2", "b", "now", 5000, 5050, unknown, "doubtful"},
		"it is restored":                 {"2", "b", "now", 1e9, 5, same, "restored"},
		"from another cluster's backup":  {"2", "b", "now", 1e9, 5, differs, "restored"},
		"by hand, under the same id":     {"1", "a", "now", 1e9, 5, same, "restored"},
		"by hand, with no bump or token": {"1", "a", "now", 90, 5, same, "doubtful"},
	} {
		later, files := Backup{Cluster: c.cluster, Member: c.member, Birth: c.birth, Revision: c.revision}, comparison{c.history, 150, c.index}
		got := "doubtful"
		if continues(earlier, later, files) {
			got = "continues"
		} else if restoredSince(earlier, later, files) {
			got = "restored"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestARollbackOfARestoredClusterIsNoRestore(t *testing.T) {
	earlier := Backup{Cluster: "1", Revision: 1e9 + 100}
	for revision, want := range map[int64]bool{1e9 + 90: false, 1e9 + 200: false, 2e9: true} {
		if got := restoredSince(earlier, Backup{Cluster: "1", Revision: revision}, comparison{etcddir.HistoryDiffers, 150, 210}); got != want {
			t.Errorf("at revision %d: restored is %t", revision, got)
		}
	}
}

func TestWhenABackupIsDue(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		last      Backup
		age, want time.Duration
	}{
		{Backup{}, 20 * time.Minute, 40 * time.Minute},
		{Backup{}, 2 * time.Hour, 0},
		{Backup{}, -time.Hour, 0},
		{Backup{Cluster: "2"}, time.Minute, 0},
		{Backup{Doubt: doubtNoQuorum}, time.Minute, 0},
		{Backup{Doubt: doubtNewHistory}, time.Minute, 59 * time.Minute},
	} {
		c.last.Path, c.last.Time = "/a/1", now.Add(-c.age)
		l := ledger{Backups: []Backup{c.last, {Path: "/elsewhere/2", Time: now}}}
		if got := l.due(Policy{Dir: "/a", Every: time.Hour}, "1", now); got != c.want {
			t.Errorf("after %+v: got %s, want %s", c.last, got, c.want)
		}
	}
}

func TestABackupIsDueAfterAClusterOfOneWasLeft(t *testing.T) {
	now := time.Now()
	l := ledger{Backups: []Backup{{Path: "/a/1", Cluster: "1", Time: now}, {Path: "/a/2", Cluster: "2", Time: now, Doubt: doubtNewHistory, Left: true}}}
	if got := l.due(Policy{Dir: "/a", Every: time.Hour}, "1", now); got != 0 {
		t.Errorf("it is due in %s", got)
	}
}

func TestABackupsNameDescribesIt(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 6e6, time.UTC)
	for name, want := range map[string]Backup{
		"a-b-0123abcd-20300102T030405.006Z-rev7.db":                                {Time: at, Revision: 7},
		"a-b-0123abcd-20300102T030405.006Z-cluster-f00-rev7.db":                    {Time: at, Revision: 7, Cluster: "f00"},
		"a-b-0123abcd-20300102T030405.006Z-cluster-f00-doubtful-no-quorum-rev7.db": {Time: at, Revision: 7, Cluster: "f00", Doubt: doubtNoQuorum},
	} {
		want.Path = "/d/" + name
		if got, volume, node := ParseName(want.Path); got != want || volume != "a-b" || node != "0123abcd" || want.fileName("a-b", node) != name {
			t.Errorf("%s: got %+v of %q", name, got, node)
		}
	}
}
