package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/mountgate/mountgate/internal/history/store"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// written is a store of one timeline.
type written struct {
	*Reader
	to Writer
}

func newWritten(t testing.TB) written {
	dir := store.Dir(t.TempDir())
	return written{&Reader{Store: dir}, Writer{Store: dir, Folder: NewTimeline("", "c1", noon).Folder}}
}

// put stores a put and a delete for each revision, and returns the batch that follows.
func (s written) put(t testing.TB, b *Batch, first, last int64, value string) *Batch {
	for n := first; n <= last; n++ {
		revision := Revision{Number: n, Time: noon.Add(time.Duration(n) * time.Second), Late: n == first, Compacted: n - 1}
		deleted, _ := (&mvccpb.KeyValue{Key: []byte("gone")}).Marshal()
		stored, _ := (&mvccpb.KeyValue{Key: []byte("key"), Value: []byte(value), ModRevision: n, Lease: 7}).Marshal()
		must(t, b.Add(&Write{Revision: revision, Deleted: true, Stored: deleted}))
		must(t, b.Add(&Write{Revision: revision, Stored: stored, TTL: 30}))
	}
	must(t, s.to.PutBatch(t.Context(), b))
	return b.Next()
}

func (s written) walk(t testing.TB, after, last int64) (seen string, err error) {
	if len(s.Timelines) == 0 {
		must(t, s.List(t.Context()))
	}
	err = s.Walk(t.Context(), s.Timelines[0], Position{Revision: after}, last, func(w *Write) error {
		seen += fmt.Sprintln(w.Number, w.Sub, w.Time.Sub(noon), w.Late, w.Compacted, w.Deleted, string(w.KV.Key), string(w.KV.Value), w.TTL)
		return nil
	})
	return seen, err
}

func TestChangesComeBackAsTheyWereWritten(t *testing.T) {
	s := newWritten(t)
	s.put(t, s.put(t, &Batch{}, 2, 3, "v"), 4, 5, "v")
	const want = "3 0 3s false 2 true gone  0\n3 1 3s false 2 false key v 30\n4 0 4s true 3 true gone  0\n4 1 4s true 3 false key v 30\n"
	if got, err := s.walk(t, 2, 4); err != nil || got != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestFilesThatOverlapMustAgree(t *testing.T) {
	for value, want := range map[string]error{"v": nil, "another": ErrAnotherHistory} {
		for _, first := range []int64{3, 5} {
			s, other := newWritten(t), newWritten(t)
			s.put(t, &Batch{}, 2, 4, "v")
			s.put(t, other.put(t, &Batch{}, 2, first-1, value), first, 6, value)
			if got, err := s.walk(t, 1, 6); !errors.Is(err, want) || err == nil && strings.Count(got, "\n") != 10 {
				t.Errorf("with %s from %d on, got %v and\n%s", value, first, err, got)
			}
		}
	}
}

func TestAWalkFollowsAMerge(t *testing.T) {
	s := newWritten(t)
	s.put(t, s.put(t, &Batch{}, 2, 3, "v"), 4, 5, "v")
	must(t, s.List(t.Context()))
	s.put(t, &Batch{}, 2, 5, "v")
	must(t, s.Store.Delete(t.Context(), s.Timelines[0].Files[1].Name))
	if got, err := s.walk(t, 1, 5); err != nil || strings.Count(got, "\n") != 8 {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func oneFile(t testing.TB) (s written, path string, whole []byte) {
	s = newWritten(t)
	s.put(t, &Batch{}, 2, 5, "v")
	must(t, s.List(t.Context()))
	path = s.Store.(store.Dir).Path(s.Timelines[0].Files[0].Name)
	whole, err := os.ReadFile(path)
	must(t, err)
	return s, path, whole
}

func TestNoCutAndNoFlippedBitChangesWhatIsRead(t *testing.T) {
	s, path, whole := oneFile(t)
	want, _ := s.walk(t, 1, 3)
	for at := range whole {
		must(t, os.WriteFile(path, whole[:at], 0o600))
		if _, err := s.walk(t, 1, 3); err == nil {
			t.Errorf("a cut at byte %d has passed", at)
		}
		for bit := range 8 {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 1 << bit
			must(t, os.WriteFile(path, flipped, 0o600))
			if got, err := s.walk(t, 1, 3); err == nil && got != want {
				t.Errorf("a flip in byte %d gives\n%s", at, got)
			}
		}
	}
}

func TestANewerFormatNamesItsRelease(t *testing.T) {
	s, path, whole := oneFile(t)
	must(t, os.WriteFile(path, bytes.Replace(whole, []byte(`"format":1`), []byte(`"format":2`), 1), 0o600))
	if _, err := s.walk(t, 1, 5); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

// readsWhole fails if what is accepted does not have the file's revisions.
func readsWhole(t *testing.T, content io.Reader, f File) error {
	last := f.First - 1
	err := readChanges(content, f, func(w *Write) error {
		if w.Number != last && w.Number != last+1 || len(w.KV.Key) == 0 {
			t.Fatalf("revision %d follows %d, with the key %q", w.Number, last, w.KV.Key)
		}
		last = w.Number
		return nil
	})
	if err == nil && last != f.Last {
		t.Fatalf("it has ended at %d", last)
	}
	return err
}

func FuzzFile(f *testing.F) {
	s, _, whole := oneFile(f)
	file := s.Timelines[0].Files[0]
	f.Add(whole)
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = unwrap(bytes.NewReader(data), file.Name, func(_ header, content io.Reader) error { return readsWhole(t, content, file) })
	})
}

func FuzzChanges(f *testing.F) {
	s, _, _ := oneFile(f)
	file := s.Timelines[0].Files[0]
	must(f, s.Read(f.Context(), file, func(content io.Reader) error {
		records, err := io.ReadAll(content)
		f.Add(records)
		return err
	}))
	f.Fuzz(func(t *testing.T, records []byte) { _ = readsWhole(t, bytes.NewReader(records), file) })
}
