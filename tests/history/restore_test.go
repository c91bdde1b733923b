package history

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/moment/summary"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestALostDiskCostsNoChangeThatWasKept(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	last := n.put("key", "after the snapshot")
	n.LoseDisk()
	Contains(t, n.Do("restore", "etcd-main", "--dry-run"), fmt.Sprint("revision ", last, " of cluster"))
	for _, signal := range []unix.Signal{unix.SIGINT, unix.SIGHUP} {
		asking, _ := Ask(t, n.Command("restore", "etcd-main"))
		Must(t, unix.Kill(asking.Pid, signal))
		Equal(t, "the exit code", asking.Wait(), 69)
		Equal(t, "copies that are left", len(FilesBelow(n.backups, ".")), 0)
	}
	Contains(t, n.Do("restore", "etcd-main", "--yes"), fmt.Sprint("Restored revision ", last))
	n.Has("key", "after the snapshot")
	Equal(t, "copies that are left", len(FilesBelow(n.backups, ".")), 0)

	n.Start()
	n.untilKept()
	n.put("key", "restored")
	untilProved(t, n.own())
	Equal(t, "the timelines", len(must[[]summary.Timeline](t)(timelines(n.own()))), 2)
	serve(t, export(t, n.own())).Expect(t, "key", "restored")
	serve(t, export(t, n.own(), "--at", fmt.Sprint(last))).Expect(t, "key", "after the snapshot")
}

func TestThreeNodesGoBackToAMomentInTheBucket(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	q, nodes := cluster(t, QuorumOptions{}, bucket)
	a := nodes[0]
	good := a.put("key", "good")
	a.put("key", "bad")
	a.untilIn(bucket.From())
	restore := fmt.Sprintf("restore etcd-main --yes --at %d --from remote --identity %s", good, bucket.Identity)
	a.Fails(restore, "have a quorum")
	a.Fails(restore+" --snapshot x.db", "leave one out")
	Equal(t, "copies that are left", len(FilesBelow(a.backups, ".")), 0)
	for _, n := range nodes[1:] {
		n.Kubelet.Off()
	}
	out := a.Do(strings.Fields(restore + " --peers-lost")...)
	a.Has("key", "good")
	rejoin := regexp.MustCompile(`mountgate (rejoin .*)`).FindStringSubmatch(out)[1]
	for _, n := range nodes[1:] {
		n.Kubelet.Refuse(true)
		n.Kubelet.On()
		done := Start(t, n.Command(strings.Fields(rejoin+" --yes")...))
		Eventually(t, "the old member to be set aside", func() error { return Expect(strings.Contains(Names(t, n.DataDir), "set-aside"), true) })
		n.Kubelet.Refuse(false)
		Equal(t, "the exit code of "+done.Log(), done.Wait(), 0)
	}
	q.AllHave("key", "good")
	w := q.StartWriter()
	q.IsWhole(w)
	w.Stop()
	a.untilIn(bucket.From())
	serve(t, export(t, bucket.From())).Expect(t, "key", "good")
}

func TestBackupsOfTheReleaseAreListedAndRestore(t *testing.T) {
	m := NewQuorum(t, QuorumOptions{Size: 1}).Members[0]
	n := node{m, Dir(t)}
	n.schedule(nil, "")
	for _, value := range []string{"first", "second"} {
		Must(t, n.Put("key", value))
		// The release cannot read this one's state.
		out, err := OfRelease(releaseBackup(n, Dir(t))).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	t.Parallel()
	all := must[[]summary.Timeline](t)(timelines(n.own()))
	Equal(t, "the snapshots", fmt.Sprint(len(all), all[0].Snapshots), "1 2")
	n.Do("history", "verify")
	n.Do("restore", "etcd-main", "--yes", "--at", "3")
	n.Has("key", "first")
}

func releaseBackup(n node, stateDir string) *exec.Cmd {
	return exec.Command(Binary(), "backup", "etcd-main", "--config", n.Config, "--state-dir", stateDir)
}

func TestChangesFromBeforeARestoreStillReachTheBucket(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	first := untilProved(t, bucket.From()).Window().Last
	bucket.Set(Away)
	last := fmt.Sprint(n.put("key", "not sent yet"))
	n.Do("restore", "etcd-main", "--yes", "--at", fmt.Sprint(first))
	n.Has("key", "first")
	bucket.Set(Serving)
	Within(t, Patience, "the end of the old timeline", func() error {
		return Expect(fmt.Sprint(must[[]summary.Timeline](t)(timelines(bucket.From()))[0].Window().Last), last)
	})
	serve(t, export(t, bucket.From(), "--at", last)).Expect(t, "key", "not sent yet")
}

func TestANodeThatLagsDoesNotRestoreLessThanTheBucketHas(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	before := untilProved(t, bucket.From()).Window().Last
	n.put("key", "only in the bucket")
	n.untilIn(bucket.From())
	Contains(t, n.Do("restore", "etcd-main", "--dry-run"), fmt.Sprint("revision ", before+1))
	n.LoseDisk()
	Must(t, os.Remove(FilesBelow(n.backups, "changes-")[0]))
	n.Fails("restore etcd-main --yes", "--from remote", fmt.Sprint("--at ", before))
	n.Do("restore", "etcd-main", "--yes", "--from", "remote", "--identity", bucket.Identity)
	n.Has("key", "only in the bucket")
}
