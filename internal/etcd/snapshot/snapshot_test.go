package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/mountgate/mountgate/internal/etcddir"
)

const lastRevision = 200

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// database returns an open one in etcd's format, with an alarm.
func database(t *testing.T) *bolt.DB {
	db, err := bolt.Open(t.TempDir()+"/db", 0o600, &bolt.Options{NoSync: true})
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	must(t, db.Update(func(tx *bolt.Tx) error {
		put := func(bucket string, key, value []byte) {
			b, err := tx.CreateBucketIfNotExists([]byte(bucket))
			must(t, err)
			must(t, b.Put(key, value))
		}
		for revision := range uint64(lastRevision) {
			value, _ := (&mvccpb.KeyValue{Key: []byte("key"), Value: make([]byte, 30*revision)}).Marshal()
			put("key", append(binary.BigEndian.AppendUint64(nil, revision+1), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), value)
		}
		put("meta", []byte("consistent_index"), binary.BigEndian.AppendUint64(nil, 42))
		alarm, _ := (&etcdserverpb.AlarmMember{MemberID: 7, Alarm: etcdserverpb.AlarmType_NOSPACE}).Marshal()
		put("alarm", alarm, nil)
		return nil
	}))
	return db
}

func save(t *testing.T, from Source, goOn GoOn) ([]byte, error) {
	f, err := os.Create(t.TempDir() + "/snapshot")
	must(t, err)
	defer f.Close()
	_, saveErr := Save(t.Context(), from, f, goOn)
	content, err := os.ReadFile(f.Name())
	must(t, err)
	return content, saveErr
}

func saved(t *testing.T) []byte {
	content, err := save(t, FromFile(database(t).Path()), func(int64, int64) error { return nil })
	must(t, err)
	return content
}

func verified(t *testing.T, content []byte) (File, error) {
	path := t.TempDir() + "/snapshot"
	must(t, os.WriteFile(path, content, 0o600))
	return Verify(t.Context(), path, func(int64, int64) {})
}

func TestASavedDatabaseIsASnapshot(t *testing.T) {
	whole := saved(t)
	file, err := verified(t, whole)
	if err != nil || file.Bare || file.Revision != lastRevision || file.Applied != 42 || !slices.Equal(file.Alarms, []string{"NOSPACE"}) {
		t.Fatalf("got %+v and %v", file, err)
	}
	if bare, err := verified(t, whole[:len(whole)-sha256.Size]); err != nil || !bare.Bare || bare.Sum != file.Sum {
		t.Errorf("without its checksum, got %+v and %v", bare, err)
	}
}

func TestASaveThatIsStoppedOrOvertaken(t *testing.T) {
	db, full := database(t), errors.New("the disk is full")
	if _, err := save(t, FromFile(db.Path()), func(int64, int64) error { return full }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	write := func(int64, int64) error { return db.Update(func(*bolt.Tx) error { return nil }) }
	if _, err := save(t, FromFile(db.Path()), write); err == nil {
		t.Error("a database that was written meanwhile was saved")
	}
}

func TestWhatIsNoSnapshot(t *testing.T) {
	whole := saved(t)
	for want, content := range map[string][]byte{
		"is empty":       nil,
		"is no snapshot": bytes.Repeat([]byte("text"), 5000),
		"is cut short":   whole[:len(whole)/2],
		"checksum":       slices.Concat(whole[:len(whole)-sha256.Size], make([]byte, sha256.Size)),
	} {
		if _, err := verified(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for want, path := range map[string]string{"is no plain file": t.TempDir(), "cannot be read": t.TempDir() + "/none", "an etcd that runs": database(t).Path()} {
		if _, err := Verify(t.Context(), path, func(int64, int64) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoFlippedBitPasses(t *testing.T) {
	whole, random := saved(t), rand.New(rand.NewPCG(1, 2))
	for range 40 {
		damaged, at := slices.Clone(whole), random.IntN(len(whole))
		damaged[at] ^= 1 << random.IntN(8)
		if _, err := verified(t, damaged); err == nil {
			t.Errorf("a flip in byte %d has passed", at)
		}
	}
}

func restoreOf(t *testing.T) Restore {
	file, err := verified(t, saved(t))
	must(t, err)
	// Nothing connects to these.
	return Restore{File: file, ID: "one", Bump: 1000, InitialCluster: "a=http://127.0.0.1:1,b=http://127.0.0.1:2"}
}

func TestARestoreBuildsTheMemberThatItHasPromised(t *testing.T) {
	r, dir := restoreOf(t), t.TempDir()+"/data"
	id, members, err := r.Cluster()
	must(t, err)
	var done int64
	must(t, r.Build(t.Context(), members[0], dir, func(now, _ int64) { done = now }))
	outline, err := etcddir.PlaceAt(".").OutlineBelow(etcddir.Top{Path: dir})
	must(t, err)
	built, err := outline.Check(t.Context())
	if err != nil || built.Damage != "" || built.ClusterID != id || built.MemberID != members[0].MemberID() || built.Revision != lastRevision+1000 {
		t.Errorf("got %+v and %v", built, err)
	}
	if alarms, err := alarmsIn(databaseIn(dir)); err != nil || len(alarms) > 0 || done != r.Size {
		t.Errorf("got the alarms %v and %v, with %d of %d bytes done", alarms, err, done, r.Size)
	}
}

func TestASnapshotThatHasChangedIsNotRestored(t *testing.T) {
	r := restoreOf(t)
	_, members, _ := r.Cluster()
	another, _ := verified(t, saved(t))
	must(t, os.Rename(another.Path, r.Path))
	if r.Build(t.Context(), members[0], t.TempDir()+"/data", func(int64, int64) {}) == nil {
		t.Error("it was restored")
	}
}

func TestRestoresThatDifferGiveDifferentClusters(t *testing.T) {
	base, seen := restoreOf(t), map[string]string{}
	for name, change := range map[string]func(*Restore){
		"nothing": func(*Restore) {}, "the id": func(r *Restore) { r.ID = "two" }, "the bump": func(r *Restore) { r.Bump++ }, "the file": func(r *Restore) { r.Sum = "00" },
	} {
		r := base
		change(&r)
		id, _, err := r.Cluster()
		if err != nil || seen[id] != "" {
			t.Errorf("changing %s gives the cluster that changing %s does: %v", name, seen[id], err)
		}
		seen[id] = name
	}
}
