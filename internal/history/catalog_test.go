package history

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/moment/when"
)

func minute(n int) time.Time { return noon.Add(time.Duration(n) * time.Minute) }

// storeOf reads lines of the forms "timeline MINUTE CLUSTER", "KIND MINUTE FIRST [LAST]" and "backup MINUTE REVISION CLUSTER [DOUBT]".
func storeOf(script string) *Reader {
	var entries []store.Entry
	var t Timeline
	for line := range strings.SplitSeq(script, ";") {
		var kind, a, b, c string
		var at int
		var f File
		_, _ = fmt.Sscan(line, &kind, &at, &a, &b, &c)
		_, _ = fmt.Sscan(a+" "+b+" "+a, &f.First, &f.Last)
		switch f.Kind, f.From, f.To = Kind(kind), minute(at), minute(at); kind {
		case "timeline":
			t = NewTimeline(backup.HistoryFolder("v", "0123abcd"), a, minute(at))
		case "backup":
			if c != "" {
				c = "-doubtful-" + c
			}
			entries = append(entries, store.Entry{Name: fmt.Sprintf("v-0123abcd-%s-cluster-%s%s-rev%s.db", minute(at).Format(backup.TimeInNames), b, c, a)})
		default:
			entries = append(entries, store.Entry{Name: path.Join(t.Folder, f.baseName())})
		}
	}
	return &Reader{Store: store.Dir("/store"), Catalog: catalogOf(entries, "")}
}

func TestWhatAStoreOffers(t *testing.T) {
	const start = "timeline 0 a; begin 0 10; backup 0 10 a; changes 1 11 20"
	for name, row := range map[string]struct{ script, spans, last string }{
		"changes":                     {start, "10-20", "20"},
		"an overlap":                  {start + "; changes 2 15 25; changes 2 21 22", "10-25", "25"},
		"a later snapshot":            {start + "; backup 2 20 a; changes 3 21 30", "10-30", "30"},
		"a gap":                       {start + "; backup 5 40 a; changes 6 41 50", "10-20 40-50", "50"},
		"a missing file":              {start + "; changes 3 31 40", "10-20", "is missing"},
		"a hash past the end":         {start + "; hash 3 25", "10-20", "is missing"},
		"no snapshot":                 {"timeline 0 a; changes 1 11 20", "", "no snapshot"},
		"a doubtful backup":           {start + "; backup 2 30 a no-quorum", "10-20", "20"},
		"backups from before":         {"backup -9 5 a; backup -8 7 a; " + start, "5-5 7-7 | 10-20", "20"},
		"a restore":                   {start + "; timeline 5 b; begin 5 1000000015; backup 5 1000000015 b", "10-20 | 1000000015-1000000015", "1000000015"},
		"a copy beside its original":  {start + "; changes 9 21 22; timeline 5 b; backup 5 1000000015 b; changes 10 1000000016 1000000016", "10-22 | 1000000015-1000000016", "--timeline"},
		"another cluster":             {start + "; backup 5 30 b", "10-20 | 30-30", "--timeline"},
		"one that is still empty":     {start + "; backup 5 0 b empty", "10-20 | 1-1", "20"},
		"a rollback":                  {start + "; backup 5 15 a", "10-20 | 15-15", "--timeline"},
		"a new start that has passed": {start + "; backup 5 30 a new-history; backup 6 40 a new-history", "10-20 | 30-30 40-40", "--timeline"},
		"one that capture has seen":   {start + "; timeline 5 a; anew 5 30; backup 5 30 a", "10-20 | 30-30", "--timeline"},
	} {
		r := storeOf(row.script)
		var timelines []string
		for _, timeline := range r.Timelines {
			var spans []string
			for _, s := range timeline.Spans() {
				spans = append(spans, fmt.Sprint(s.First, "-", s.Last))
			}
			timelines = append(timelines, strings.Join(spans, " "))
		}
		newest, err := r.Choose("", when.When{})
		var last int64
		if err == nil {
			last, err = End(newest)
		}
		if got := strings.Join(timelines, " | "); got != row.spans || err == nil && fmt.Sprint(last) != row.last || err != nil && !strings.Contains(err.Error(), row.last+" ") && !strings.Contains(err.Error(), row.last+".") {
			t.Errorf("%s: got %q, which ends at %d, and %v", name, got, last, err)
		}
	}
}

func TestAMomentThatTwoTimelinesHave(t *testing.T) {
	r := storeOf("timeline 0 a; backup 0 10 a; changes 1 11 20; timeline 5 a; anew 5 15; backup 5 15 a new-history; changes 6 16 30")
	if _, err := r.Choose("", when.When{Revision: 18}); err == nil || strings.Count(err.Error(), "--timeline") != 2 {
		t.Errorf("got %v", err)
	}
	for _, choice := range []struct {
		id string
		at when.When
	}{{"", when.When{Revision: 12}}, {"", when.When{Time: minute(1)}}, {"20300102T1200", when.When{Revision: 18}}} {
		if got, err := r.Choose(choice.id, choice.at); err != nil || !got.Began.Equal(noon) {
			t.Errorf("%v gives %s and %v", choice, got.ID, err)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("20300102T120000.000Z-a/changes-20300102T120000.000Z-20300102T120100.000Z-rev2-5.zst.age\n20300102T120000.000Z-a/snapshot-20300102T120000.000Z-rev1.db.zst\n" +
		"v-0123abcd-20300102T120000.000Z-cluster-a-rev3.db")
	f.Fuzz(func(t *testing.T, names string) {
		var entries []store.Entry
		for name := range strings.SplitSeq(names, "\n") {
			entries = append(entries, store.Entry{Name: name})
		}
		r := &Reader{Store: store.Dir("/store"), Catalog: catalogOf(entries, "")}
		_, _ = r.Choose("", when.When{})
		for _, timeline := range r.Timelines {
			for _, s := range timeline.Spans() {
				if len(timeline.Bases(s.Last)) == 0 || s.Last > s.First && timeline.ChangesWith(s.Last).Name == "" {
					t.Fatalf("%v is offered, and no file leads there", s)
				}
			}
		}
	})
}
