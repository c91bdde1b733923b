package capture

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/history"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

func minute(n float64) time.Time {
	return time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC).Add(time.Duration(n * float64(time.Minute)))
}

// timeline reads lines of the form "KIND MINUTE FIRST [LAST]", each of which is also the file's name.
func timeline(cluster string, began float64, script string) history.Timeline {
	t := history.NewTimeline("", cluster, minute(began))
	for line := range strings.SplitSeq(script, "; ") {
		f, at := history.File{Name: line, Size: 100}, 0.0
		if n, _ := fmt.Sscan(line, &f.Kind, &at, &f.First, &f.Last); n == 3 {
			f.Last = f.First
		}
		f.From, f.To = minute(at), minute(at)
		t.Add(f)
	}
	return t
}

func names(files []history.File) string {
	var all []string
	for _, f := range files {
		all = append(all, f.Name)
	}
	return strings.Join(all, "; ")
}

func TestWhatARemoteStoreDeletes(t *testing.T) {
	const days = "snapshot 0 10; changes 5 11 20; snapshot 10 20; changes 15 21 30; snapshot 20 30; changes 25 31 40"
	earlier, other := timeline("a", -50, "snapshot -50 5"), timeline("b", -50, "snapshot -50 7")
	for name, row := range map[string]struct {
		more string
		now  float64
		want string
	}{
		"nothing is proved":            {"", 999, ""},
		"the proof is stranded":        {"; proof 30 60", 999, ""},
		"the start is covered":         {"; proof 29 40", 29, "snapshot -50 5"},
		"the next snapshot covers it":  {"; proof 41 40", 41, "snapshot 0 10; changes 5 11 20; snapshot 10 20; snapshot -50 5"},
		"the clock has jumped":         {"; proof 29 40", 99999, "snapshot -50 5"},
		"files for a rebuild stay":     {"; files 0 10; files 5 15; files 25 35; proof 31 40", 31, "snapshot 0 10; files 0 10; snapshot -50 5"},
		"only the last proof is kept":  {"; proof 11 20; proof 21 30", 21, "proof 11 20; snapshot -50 5"},
		"an old one inside its window": {"; proof -40 10", 0, ""},
	} {
		current := timeline("a", 0, days+row.more)
		got := expiredRemotely(history.Catalog{Timelines: []history.Timeline{earlier, other, current}}, current, 20*time.Minute, minute(row.now))
		if names(got) != row.want {
			t.Errorf("%s: got %q", name, names(got))
		}
	}
}

func TestWhichRemoteTimelineIsContinued(t *testing.T) {
	remote := history.Catalog{Timelines: []history.Timeline{timeline("a", 0, "snapshot 0 10; changes 9 11 20")}}
	for name, row := range map[string]struct {
		cluster   string
		began     float64
		revision  int64
		continues bool
	}{
		"another node of the cluster": {"a", 1, 25, true}, "another cluster": {"b", 1, 25, false},
		"one that began after its end": {"a", 10, 25, false}, "one that is behind it, by a wrong clock": {"a", 1, 15, false},
	} {
		if got := counterpart(remote, history.NewTimeline("node", row.cluster, minute(row.began)), row.revision); (len(got.Files) > 0) != row.continues || got.Folder != got.ID {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestWhatIsMerged(t *testing.T) {
	files := timeline("a", -90, "changes -50 2 3; changes -20 4 5; changes 0.1 6 7; changes 0.9 8 9; changes 1.1 10 11; changes 1.2 13 14; changes 2.1 15 16; changes 2.2 17 18")
	var got []stretch
	for _, run := range mergeable(files, "", minute(2.5)) {
		got = append(got, stretchOf(run))
	}
	if fmt.Sprint(got) != "[{1 5} {5 9}]" {
		t.Errorf("got %v", got)
	}
}

func randomTimeline(t *rapid.T) history.Timeline {
	made, revision := history.NewTimeline("", "a", minute(0)), int64(1)
	for i := range rapid.IntRange(1, 12).Draw(t, "files") {
		at := minute(float64(i))
		f := history.File{Name: fmt.Sprint(i), Kind: history.Snapshot, From: at, To: at}
		switch kind, step := rapid.IntRange(0, 4).Draw(t, "kind"), rapid.Int64Range(1, 3).Draw(t, "step"); {
		case kind == 0 || i == 0: // after a gap
			f.First, f.Last = revision+step, revision+step
		case kind == 1:
			f.First, f.Last = revision, revision
		default:
			f.Kind, f.First, f.Last = history.Changes, revision+1, revision+step
		}
		made.Add(f)
		revision = f.Last
	}
	return made
}

func TestSendingWhatIsMissingRestoresAllFromTheFloorOn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		local := randomTimeline(t)
		remote := local
		remote.Files = slices.DeleteFunc(slices.Clone(local.Files), func(history.File) bool { return rapid.Bool().Draw(t, "is unsent") })
		from, stretches, snapshots := floor(local, remote), unsent(local, remote), unsentSnapshots(local, remote)
		for _, s := range stretches {
			remote.Add(history.File{Name: "sent", Kind: history.Changes, First: s.after + 1, Last: s.last})
		}
		for _, f := range snapshots {
			remote.Add(f)
		}
		for revision := from; revision <= local.Head(); revision++ {
			if (local.SpanOf(revision).First == 0) != (remote.SpanOf(revision).First == 0) {
				t.Fatalf("revision %d: %v against %v", revision, local.Spans(), remote.Spans())
			}
		}
		if len(unsent(local, remote))+len(unsentSnapshots(local, remote)) > 0 {
			t.Fatalf("more is to be sent")
		}
	})
}

func TestPruningCostsNoMomentOfTheWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, now := randomTimeline(t), minute(12)
		before.Add(history.File{Name: "proof", Kind: history.Proof, First: before.Head(), Last: before.Head(), From: now, To: now})
		window := time.Duration(rapid.IntRange(1, 12).Draw(t, "window")) * time.Minute
		expired, after := expiredRemotely(history.Catalog{}, before, window, now), before
		after.Files = slices.DeleteFunc(slices.Clone(before.Files), func(f history.File) bool { return slices.Contains(expired, f) })
		for i, f := range before.Files {
			coversTheStart := i+1 < len(before.Files) && before.Files[i+1].To.After(now.Add(-window))
			if (coversTheStart || f.To.After(now.Add(-window))) && after.SpanOf(f.Last).First == 0 {
				t.Fatalf("revision %d is lost: %v", f.Last, after.Spans())
			}
		}
	})
}

func TestFilesForOtherKeysAreNotMergedAndCallForASnapshot(t *testing.T) {
	files := timeline("a", 0, "snapshot 0 10; changes 0.1 11 12; changes 0.2 13 14; changes 0.3 15 16; changes 0.4 17 18")
	files.Files[3].Keys, files.Files[4].Keys = "new", "new"
	if runs := mergeable(files, "new", minute(5)); len(runs) != 1 || names(runs[0]) != "changes 0.3 15 16; changes 0.4 17 18" {
		t.Errorf("the runs are %v", runs)
	}
	for revision, want := range map[int64]bool{10: true, 12: true, 14: false, 18: false} {
		with := files
		with.Files = slices.Clone(files.Files)
		with.Add(history.File{Name: "new", Kind: history.Snapshot, First: revision, Last: revision, Keys: "new"})
		if needsOtherKeys(with, "new") != want {
			t.Errorf("with a snapshot for the new key at revision %d: want %t", revision, want)
		}
	}
}
