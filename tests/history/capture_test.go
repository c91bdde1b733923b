package history

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAMomentIsHadByItsTime(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	untilProved(t, n.own())
	n.put("key", "second")
	between := time.Now()
	last := n.put("key", "a secret value")
	serve(t, export(t, n.own(), "--at", between.In(time.FixedZone("", 5*3600)).Format(time.RFC3339Nano))).Expect(t, "key", "second")
	serve(t, export(t, n.own())).Expect(t, "key", "a secret value")

	out := []string{"history", "export", "--out", Dir(t) + "/never.db"}
	fails(t, with(n.own(), append(out, "--at", "2d ago")...), "is not in the history", "--at 3 ")
	fails(t, with(n.own(), append(out, "--at", "9999")...), "is not in the history", fmt.Sprint("--at ", last))
	fails(t, with(n.own(), append(out, "--at", "yesterday")...), "10m ago")
	fails(t, with(n.own(), "history", "export", "--out", n.Config), "exists already")
	Equal(t, "what the refusals have left", Names(t, filepath.Dir(out[3])), "")

	changes := n.Do("history", "changes", "--keys", "--since", when.When{Time: between}.String())
	Contains(t, changes, fmt.Sprintf("REVISION  TIME                  WHAT     KEY\n%-8d  ", last), "Z  changed  key")
	Equal(t, "the header, and the changes since", strings.Count(changes, "\n"), 2)
	Contains(t, n.Do("history", "changes", "--keys", "--prefix", "none"), "There is no such change.")
	Lacks(t, changes+n.Do("history", "changes", "-o", "json"), "secret")
	Eventually(t, "status", func() error {
		return Expect(strings.Contains(n.Says(), fmt.Sprintf("(revision %d), in %s; lag 0s; proved", last, n.backups)), true)
	})
}

func TestChangesThatAreFetchedLateHaveNoTime(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.put("watch", "has begun")
	before := n.put("key", "second")
	n.Kill()
	Must(t, n.Put("key", "third"))
	unknown := time.Now()
	Must(t, n.Put("key", "fourth"))
	n.Start()
	Equal(t, "the gaps", n.untilKept().Gaps(), 0)
	fails(t, with(n.own(), "history", "export", "--out", Dir(t)+"/x.db", "--at", when.When{Time: unknown}.String()), "times are not known", fmt.Sprint("--at ", before), "\n  mountgate history changes --keys")
	serve(t, export(t, n.own(), "--at", fmt.Sprint(before+1))).Expect(t, "key", "third")
	n.put("other", "on time")
	until := []string{"history", "changes", "--prefix", "key", "--until", when.When{Time: unknown}.String()}
	summed := n.Do(until...)
	Contains(t, summed, fmt.Sprint("Z or earlier  ", before, "-", before+2))
	Equal(t, "the times that are not known: the last, and not the first", strings.Count(summed, "or earlier"), 1)
	Contains(t, n.Do(append(until, "--keys")...), "Z  changed  key  (at that time or earlier)")
	Lacks(t, n.Do("history", "changes", "--keys", "--until", when.When{Time: unknown}.String()), "other")
}

func TestChangesAreFetchedFromBehindALaterSnapshot(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	before := n.put("key", "second")
	n.Kill()
	for i := range 4 {
		if Must(t, n.Put("key", fmt.Sprint("unseen ", i))); i%2 == 1 {
			n.Backup()
		}
	}
	Equal(t, "the gaps", n.untilKept().Gaps(), 2)
	n.Start()
	untilNewest(t, n.own(), "no gap", func(t summary.Timeline) bool { return t.Gaps() == 0 })
	serve(t, export(t, n.own(), "--at", fmt.Sprint(before+1))).Expect(t, "key", "unseen 0")
}

func TestACompactionThatOvertakesLeavesAGapAndASnapshot(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	before := n.put("key", "second")
	n.Kill()
	for i := range 3 {
		Must(t, n.Put("key", fmt.Sprint("lost ", i)))
	}
	n.Etcdctl(t, "compact", fmt.Sprint(before+3))
	n.Start()
	n.untilKept()
	n.put("key", "later")
	timeline := n.untilKept()
	Equal(t, "the gaps", timeline.Gaps(), 1)
	Contains(t, n.Do("history", "list"), "GAP")
	fails(t, with(n.own(), "history", "export", "--out", Dir(t)+"/x.db", "--at", fmt.Sprint(before+1)), fmt.Sprint("--at ", before, " "), fmt.Sprint("--at ", before+3, " "))
	Contains(t, n.Do("history", "changes"), "No change was kept from")
	n.Do("history", "verify")
	serve(t, export(t, n.own())).Expect(t, "key", "later")
}

func TestAClusterThatBeganAgainUnderItsOldIDsIsAnotherTimeline(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	n.put("key", "precious")
	old := n.untilIn(bucket.From())
	n.Wipe()
	n.Do("accept", "etcd-main", "--yes")
	n.Boot()
	for i := range 3 { // which takes it past the old revision
		Eventually(t, "a write", func() error { return n.Put("key", fmt.Sprint("new ", i)) })
	}
	n.Start()
	n.put("key", "newest")
	fresh := untilNewest(t, bucket.From(), "a second timeline", func(t summary.Timeline) bool { return t.ID != old.ID && t.Window().Last == n.revision() })
	Equal(t, "its cluster", fresh.Cluster, old.Cluster)
	for _, from := range [][]string{n.own(), bucket.From()} {
		all := must[[]summary.Timeline](t)(timelines(from))
		Equal(t, "the timelines", len(all), 2)
		fails(t, with(from, "history", "export", "--out", Dir(t)+"/x.db"), "began again", "--timeline "+all[0].ID, "--timeline "+all[1].ID)
		serve(t, export(t, from, "--timeline", all[0].ID)).Expect(t, "key", "precious")
		serve(t, export(t, from, "--timeline", all[1].ID)).Expect(t, "key", "newest")
	}
}

func TestAKeyKeepsALeaseThatWasGrantedAfterTheSnapshot(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	client := clientOf(t, n.URL)
	granted := must[*clientv3.LeaseGrantResponse](t)(client.Grant(t.Context(), 5))
	must[*clientv3.PutResponse](t)(client.Put(t.Context(), "leased", "value", clientv3.WithLease(granted.ID)))
	restored := serve(t, export(t, n.own(), "--at", fmt.Sprint(n.untilKept().Window().Last)))
	restored.Expect(t, "leased", "value")
	Eventually(t, "the key to expire", func() error {
		value, _ := restored.Get("leased")
		return Expect(value, "")
	})
}

func TestANewUserCallsForASnapshot(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.Etcdctl(t, "user", "add", "alice:password")
	untilNewest(t, n.own(), "a second snapshot", func(t summary.Timeline) bool { return t.Snapshots == 2 })
	Contains(t, serve(t, export(t, n.own())).Etcdctl(t, "user", "list"), "alice")
}

func TestARevisionThatComesInFragments(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	client, long := clientOf(t, n.URL), strings.Repeat("k", 300<<10)
	for i := range 12 {
		must[*clientv3.PutResponse](t)(client.Put(t.Context(), fmt.Sprint("big/", i, long), ""))
	}
	must[*clientv3.DeleteResponse](t)(client.Delete(t.Context(), "big/", clientv3.WithPrefix()))
	last := n.untilKept().Window().Last
	for revision, keys := range map[int64]int{last - 1: 13, last: 1} {
		made := must[summary.Export](t)(decoded[summary.Export](with(n.own(), "history", "export", "--at", fmt.Sprint(revision), "--out", Dir(t)+"/x.db")...))
		Equal(t, "the keys", made.Keys, keys)
	}
}

func TestADirectoryThatIsFullOrAwayIsCaughtUpWith(t *testing.T) {
	t.Parallel()
	m := NewQuorum(t, QuorumOptions{Size: 1}).Members[0]
	n, disk := node{m, Dir(t)}, NewDisk(t).Mkfs("ext4")
	disk.Mount(n.backups)
	n.schedule(nil, "")
	Must(t, n.Put("key", "first"))
	n.Start()
	untilProved(t, n.own())

	Run(t, "fallocate", "-l", "240M", n.backups+"/filler")
	Must(t, n.Put("key", "while full"))
	n.untilWarns("HistoryNotCaptured", "not enough space")
	Must(t, os.Remove(n.backups+"/filler"))
	n.untilKept()
	n.untilNoWarning("HistoryNotCaptured")

	Must(t, unix.Unmount(n.backups, unix.MNT_DETACH))
	Must(t, n.Put("key", "while away"))
	n.untilWarns("BackupDirUnavailable")
	Equal(t, "the gate lets etcd start", n.CanStart(), true)
	Equal(t, "what lies on the disk underneath", Names(t, n.backups), "")
	disk.Mount(n.backups)
	n.untilKept()
	untilNewest(t, n.own(), "no gap", func(t summary.Timeline) bool { return t.Gaps() == 0 })
	serve(t, export(t, n.own())).Expect(t, "key", "while away")
}

func TestATrialRestoreFindsADamagedFile(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	untilProved(t, n.own())
	n.put("key", "second")
	n.put("key", "third")
	n.Kill()
	flip(t, FilesBelow(n.backups, "changes-")[0], -10)
	n.Backup()
	n.Start()
	n.untilWarns("HistoryTrialFailed", "changes-")
	n.Fails("history verify", "DAMAGED")
	n.put("key", "fourth")
	serve(t, export(t, n.own())).Expect(t, "key", "fourth")
}

// flip changes a bit. A negative place counts from the end.
func flip(t T, path string, at int) {
	content := []byte(Read(t, path))
	content[(at+len(content))%len(content)] ^= 0x10
	Must(t, os.WriteFile(path, content, 0o600))
}

func TestSmallFilesAreMergedAndOldOnesFollowTheSnapshots(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	untilProved(t, bucket.From())
	for i := range 6 {
		n.put("key", fmt.Sprint(i))
		n.untilIn(bucket.From())
	}
	last := n.revision()
	n.Kill()
	time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))) // a minute is merged once it has ended
	n.Start()
	for _, dir := range []string{n.backups, bucket.Dir} {
		Within(t, Patience, "the merge in "+dir, func() error { return Expect(len(FilesBelow(dir, "changes-")) <= 2, true) })
	}
	for _, from := range [][]string{n.own(), bucket.From()} {
		serve(t, export(t, from, "--at", fmt.Sprint(last-2))).Expect(t, "key", "3")
		must[string](t)(mountgate(with(from, "history", "verify")...))
	}

	n.Kill()
	n.schedule(bucket, ", keep: 1")
	n.Start()
	n.put("key", "after")
	n.Backup()
	kept := n.put("key", "last")
	Within(t, Patience, "the old changes to go", func() error { return Expect(len(FilesBelow(n.backups, "changes-")), 2) })
	Equal(t, "the window", n.untilKept().Window().First, kept-1)
	Equal(t, "that of the bucket", n.untilIn(bucket.From()).Window().First, 3)
}

func TestALeaseKeepsItsTTLIfEtcdHangsAtTheQuestion(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.put("key", "watched")
	untilProved(t, n.own())
	c, etcd := clientOf(t, n.URL), n.Kubelet.Pid()
	Must(t, unix.Kill(n.Pid, unix.SIGSTOP))
	lease := must[*clientv3.LeaseGrantResponse](t)(c.Grant(t.Context(), 3000))
	put := must[*clientv3.PutResponse](t)(c.Put(t.Context(), "key", "leased", clientv3.WithLease(lease.ID)))
	time.Sleep(200 * time.Millisecond) // for the write to reach the daemon's socket
	Must(t, unix.Kill(etcd, unix.SIGSTOP))
	Must(t, unix.Kill(n.Pid, unix.SIGCONT))
	time.Sleep(3 * time.Second) // longer than the daemon waits for a TTL
	Must(t, unix.Kill(etcd, unix.SIGCONT))
	n.untilKept()

	id, revision, path := int64(lease.ID), put.Header.Revision, Dir(t)+"/export.db"
	m := model{t: t, client: c, last: revision - 1, states: map[int64][]*mvccpb.KeyValue{}, hashes: map[[2]int64]uint32{}, ttls: map[int64]int64{id: lease.TTL}, open: []clientv3.LeaseID{lease.ID}}
	m.nodes = []node{n}
	Must(t, m.observe(t.Context()))
	must[string](t)(mountgate(with(n.own(), "history", "export", "--out", path)...))
	m.compare(path, revision)
}
