package etcddir

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
)

// database returns what bbolt itself makes of so many members, with pages of a size.
func database(t testing.TB, members, pageSize int) []byte {
	path := t.TempDir() + "/db"
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: pageSize, NoSync: true, NoFreelistSync: true})
	if err != nil {
		t.Fatal(err)
	}
	put := func(bucket, key string, value []byte) {
		err := db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists([]byte(bucket))
			if err != nil {
				return err
			}
			return b.Put([]byte(key), value)
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for id := range members {
		put("members", fmt.Sprint(id), fmt.Appendf(nil, `{"id":%d,"name":%q}`, id, strings.Repeat("n", 60*id)))
	}
	for revision := range uint64(3 * members) {
		put("key", string(binary.BigEndian.AppendUint64(nil, revision+1))+"_"+string(make([]byte, 8)), make([]byte, 500))
	}
	put("meta", "consistent_index", binary.BigEndian.AppendUint64(nil, 41))
	put("meta", "consistent_index", binary.BigEndian.AppendUint64(nil, 42))
	content, _ := os.ReadFile(path)
	_ = db.Close()
	return content
}

func readAsDatabase(t *testing.T, content []byte) (c Contents) {
	path := t.TempDir() + "/db"
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := c.readDatabase(path); err != nil {
		t.Fatal(err)
	}
	return c
}

// The counts give an inline bucket, a leaf, a branch, and pages that overflow.
func TestReadsWhatBboltWrote(t *testing.T) {
	for _, pageSize := range []int{4 << 10, 16 << 10, 64 << 10} {
		for _, members := range []int{0, 1, 7, 30, 80} {
			c := readAsDatabase(t, database(t, members, pageSize))
			if c.Damage != "" || c.Applied != 42 || len(c.Peers) != members || members > 0 && len(c.Peers[members-1].Name) != 60*(members-1) {
				t.Errorf("pages of %d, %d members: got index %d, %d members and damage %q", pageSize, members, c.Applied, len(c.Peers), c.Damage)
			}
		}
	}
}

func TestOneTornMetaPageIsNoDamage(t *testing.T) {
	var applied uint64
	for page := range 2 {
		content := database(t, 3, 4096)
		content[page*4096+40] ^= 1
		c := readAsDatabase(t, content)
		if applied += c.Applied; c.Damage != "" {
			t.Errorf("page %d: %s", page, c.Damage)
		}
	}
	if applied != 41+42 {
		t.Errorf("the two transactions' indexes add up to %d", applied)
	}
}

func TestPagesThatLeadInACircle(t *testing.T) {
	content := database(t, 30, 4096)
	for id := 2; id < len(content)/4096; id++ {
		if page := content[id*4096:]; order.Uint16(page[8:]) == branchPage {
			order.PutUint64(page[pageHeader+8:], uint64(id))
		}
	}
	if c := readAsDatabase(t, content); !strings.Contains(c.Damage, "damaged page") {
		t.Errorf("got damage %q", c.Damage)
	}
}

func checkAsSnapshot(t *testing.T, content []byte) (Database, error) {
	f, err := os.CreateTemp(t.TempDir(), "db")
	if err == nil {
		defer f.Close()
		_, err = f.Write(content)
	}
	if err != nil {
		t.Fatal(err)
	}
	return CheckDatabase(t.Context(), f)
}

// A page that bbolt calls free may hold anything, and every other counts.
func TestEveryPageInUseIsChecked(t *testing.T) {
	whole, path := database(t, 30, 4096), t.TempDir()+"/db"
	if err := os.WriteFile(path, whole, 0o600); err != nil {
		t.Fatal(err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	_ = db.View(func(tx *bbolt.Tx) error {
		for id := 2; int64(id)*4096 < tx.Size(); id++ {
			page, _ := tx.Page(id)
			content := slices.Clone(whole)
			clear(content[id*4096:][:4096])
			if _, err := checkAsSnapshot(t, content); (err == nil) != (page.Type == "free") {
				t.Errorf("with the %s page %d zeroed: %v", page.Type, id, err)
			}
			if page.Type != "free" {
				id += page.OverflowCount
			}
		}
		return nil
	})
}

// FuzzDatabase overwrites part of a database. The reader must come back, and with no error: damage is a finding.
func FuzzDatabase(f *testing.F) {
	whole := database(f, 20, 1024)
	for page := range uint16(len(whole) / 1024) {
		f.Add(page*1024+8, []byte{branchPage, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
		f.Add(page*1024+20, []byte{0xff, 0xff, 0xff, 0xff})
	}
	f.Fuzz(func(t *testing.T, offset uint16, noise []byte) {
		content := slices.Clone(whole)
		copy(content[int(offset)%len(content):], noise)
		db, err := checkAsSnapshot(t, content)
		if c := readAsDatabase(t, content); slices.Equal(content, whole) && (c.Applied != 42 || err != nil || db.Revision != 60) {
			t.Fatalf("the whole database gives index %d, revision %d and %v", c.Applied, db.Revision, err)
		}
	})
}
