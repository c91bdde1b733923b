package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// filled returns copies of a node's directory and of its remote store, which have three files of changes each.
func filled(t *testing.T, value string) (plain, encrypted, identity string) {
	bucket := NewBucket(t)
	n := lone(t, bucket)
	untilProved(t, bucket.From())
	for i := range 3 {
		n.put("key", fmt.Sprint(value, i))
		n.untilIn(bucket.From())
	}
	n.Kill()
	return n.backups, bucket.Dir, bucket.Identity
}

func TestADamagedStoreNeverRestoresShort(t *testing.T) {
	t.Parallel()
	ours, oursEncrypted, identity := filled(t, "ours")
	theirs, _, _ := filled(t, "theirs")
	isSnapshot := func(path string) bool { return filepath.Ext(path) == ".db" || filepath.Base(path)[:8] == "snapshot" }
	snapshotIn := func(dir string) string {
		all := FilesBelow(dir, "")
		return all[slices.IndexFunc(all, isSnapshot)]
	}
	cut := func(path string, to int) {
		Must(t, os.Truncate(path, int64((to+len(Read(t, path)))%len(Read(t, path)))))
	}
	type damage struct {
		do   func(changes []string, snapshot string)
		says string
	}
	for name, d := range map[string]damage{
		"changes cut at the end":   {func(c []string, _ string) { cut(c[len(c)-1], -1) }, "cannot be used"},
		"changes cut in the start": {func(c []string, _ string) { cut(c[0], 30) }, "cannot be used"},
		"changes that are empty":   {func(c []string, _ string) { cut(c[0], 0) }, "cannot be used"},
		"changes flipped":          {func(c []string, _ string) { flip(t, c[len(c)-1], -8) }, "cannot be used"},
		"changes missing":          {func(c []string, _ string) { Must(t, os.Remove(c[0])) }, "is missing"},
		"changes swapped":          {func(c []string, _ string) { Run(t, "cp", c[0], c[1]) }, "swapped"},
		"another cluster's":        {func(c []string, _ string) { Run(t, "cp", FilesBelow(theirs, "changes-")[0], c[0]) }, "cannot be used"},
		"snapshot cut":             {func(_ []string, s string) { cut(s, -32) }, "cannot be used"},
		"snapshot flipped":         {func(_ []string, s string) { flip(t, s, -40) }, "cannot be used"},
		"snapshot missing":         {func(_ []string, s string) { Must(t, os.Remove(s)) }, "is missing"},
	} {
		for _, whole := range []string{ours, oursEncrypted} {
			dir := Dir(t) + "/" + name
			Run(t, "cp", "-a", whole, dir)
			from := []string{"--from", dir, "--identity", identity}
			changes := FilesBelow(dir, "changes-")
			if len(changes) == 1 { // a minute has ended meanwhile, and they were merged
				continue
			}
			d.do(changes, snapshotIn(dir))
			out := Dir(t)
			fails(t, with(from, "history", "export", "--out", out+"/x.db"), d.says)
			Equal(t, "what is left", Names(t, out), "")
			fails(t, with(from, "history", "verify"), "DAMAGED")
		}
	}
}

func TestADamagedFileHasAWayRoundAndAFullDiskIsNoDamage(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	proved := untilProved(t, n.own()).Window().Last
	last := n.put("key", "second")
	n.Kill()
	tiny := Dir(t)
	Must(t, unix.Mount("tmpfs", tiny, "tmpfs", 0, "size=16k"))
	defer func() { Must(t, unix.Unmount(tiny, 0)) }()
	n.Fails("history export --out "+tiny+"/x.db", "cannot be unpacked in "+tiny+": no space left", "Make room there, or give --out")
	Equal(t, "what is left", Names(t, tiny), "")
	_, err := mountgate(with(n.own(), "history", "verify", "--work-dir", tiny)...)
	Contains(t, fmt.Sprint(err), "Make room there, or name another directory with --work-dir")
	n.Fails("restore etcd-main --dry-run --work-dir "+tiny, "nothing was changed", "name another directory with --work-dir")
	Lacks(t, fmt.Sprint(err), "DAMAGED")
	n.Fails("history list --timeline 1999", "there is no timeline")

	changes, moved := FilesBelow(n.backups, "changes-")[0], Dir(t)+"/moved"
	Must(t, os.Rename(changes, moved))
	Must(t, os.Symlink(moved, changes))
	serve(t, export(t, n.own())).Expect(t, "key", "second")
	flip(t, moved, -8)
	flip(t, FilesBelow(n.backups, "hash-")[0], -8)
	n.Fails("history export --out "+Dir(t)+"/x.db", fmt.Sprint("--at ", last-1))
	serve(t, export(t, n.own(), "--at", fmt.Sprint(proved))).Expect(t, "key", "first")
}

func TestAnotherHistorysSnapshotUnderOurName(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.put("other", "ours")
	other := StartEtcd(t, Dir(t))
	for range 2 { // which gives it the revision of our snapshot
		Must(t, other.Put("key", "theirs"))
	}
	n.Kill()
	Run(t, "cp", other.Snapshot(t), FilesBelow(n.backups, "etcd-main-")[0])
	fails(t, with(n.own(), "history", "export", "--out", Dir(t)+"/x.db"), "another history")
}

func TestAnEarlierSnapshotStandsInForADamagedOne(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.put("key", "second")
	newest := n.Backup()
	n.put("key", "third")
	n.Kill()
	flip(t, newest, -40)
	path := Dir(t) + "/x.db"
	Contains(t, n.Do("history", "export", "--out", path), "An earlier snapshot")
	serve(t, path).Expect(t, "key", "third")
	n.Fails("history verify", "DAMAGED", filepath.Base(newest))
}
