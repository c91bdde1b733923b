package etcddir

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

// writes is a run of revisions, whose values begin with a text.
type writes struct {
	from, to uint64
	text     string
}

func databaseOf(t *testing.T, runs ...writes) *os.File {
	t.Helper()
	db, err := bolt.Open(t.TempDir()+"/db", 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	err = db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte("key"))
		for _, run := range runs {
			for revision := run.from; revision <= run.to && err == nil; revision++ {
				key := append(binary.BigEndian.AppendUint64(nil, revision), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
				err = bucket.Put(key, fmt.Append(nil, strings.Repeat("x", int(revision%5)*1500), run.text, revision))
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	f, err := os.Open(db.Path())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestWhetherADatabaseHasGrownOutOfAnother(t *testing.T) {
	earlier := databaseOf(t, writes{5, 9, "a"}, writes{100, 900, "a"})
	for name, c := range map[string]struct {
		later []writes
		want  History
	}{
		"unchanged":               {[]writes{{5, 9, "a"}, {100, 900, "a"}}, HistorySame},
		"grown and compacted":     {[]writes{{7, 7, "a"}, {433, 433, "a"}, {2000, 2500, "b"}}, HistorySame},
		"all compacted":           {[]writes{{901, 950, "b"}}, HistoryUnknown},
		"empty":                   {nil, HistoryUnknown},
		"begun again":             {[]writes{{2, 1000, "b"}}, HistoryDiffers},
		"rolled back":             {[]writes{{5, 9, "a"}, {100, 899, "a"}, {900, 1000, "b"}}, HistoryDiffers},
		"has what was compacted":  {[]writes{{50, 50, "a"}, {2000, 2001, "b"}}, HistoryDiffers},
		"differs only at the top": {[]writes{{5, 5, "b"}, {100, 900, "a"}}, HistoryDiffers},
	} {
		if got, _, err := CompareHistory(earlier, databaseOf(t, c.later...)); got != c.want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", name, got, err, c.want)
		}
	}
}
