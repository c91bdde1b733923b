package history

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/linux/paths"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestTheHistoryFromBeforeARestoreIsDeletedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	count := func() string {
		snapshots, _ := filepath.Glob(n.backups + "/*.db")
		timelines, _ := filepath.Glob(n.backups + "/*.history/*")
		return fmt.Sprintf("%d snapshots, %d timelines", len(snapshots), len(timelines))
	}
	Contains(t, n.Do("clean", "--earlier-backups", "--yes"), "Nothing is set aside.")
	wanted := n.put("key", "wanted")
	undone := n.put("key", "undone")
	elsewhere := n.Member.Backup()
	n.Do("restore", "etcd-main", "--at", fmt.Sprint(wanted), "--yes")
	n.Has("key", "wanted")
	Eventually(t, "the new timeline", func() error { return Expect(count(), "2 snapshots, 2 timelines") })
	later := n.put("key", "later")

	Contains(t, n.Do("clean", "--yes"), "Deleted", "Left to you", "mountgate clean etcd-main --earlier-backups")
	Contains(t, n.Do("clean", "--earlier-backups", "--dry-run"), "of an earlier history", "will be DELETED")
	serve(t, export(t, n.own(), "--at", fmt.Sprint(undone))).Expect(t, "key", "undone")

	Lacks(t, n.Do("clean", "--earlier-backups", "--yes"), "Left to you")
	Equal(t, "what is left", count(), "1 snapshots, 1 timelines")
	Equal(t, "the warning", Warns(n.Status(), backup.Kept), false)
	Equal(t, "beside the backup that was put elsewhere", Names(t, filepath.Dir(elsewhere)), filepath.Base(elsewhere))
	n.put("key", "last")
	serve(t, export(t, n.own(), "--at", fmt.Sprint(later))).Expect(t, "key", "later")
	n.Do("history", "verify")
}

func TestCleanLeavesTheWholeOfAHistoryThatIsAccepted(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.Rebuild()
	n.Start()
	Eventually(t, "the new timeline", func() error { return Expect(len(FilesBelow(n.backups, "anew-")), 1) })
	for range 10 {
		Must(t, n.Put("key", "new"))
	}
	n.Do("backup", "etcd-main", "--accept-history")
	n.Do("clean", "--earlier-backups", "--yes")
	n.put("key", "later")
	Equal(t, "the warning", Warns(n.Status(), backup.Kept), false)
	serve(t, export(t, n.own(), "--at", "2")).Expect(t, "key", "new")
}

func TestCleanDeletesOldChangesThatTheDaemonHasNotLeftYet(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	n.put("key", "secret")
	n.Rebuild()
	for range 10 {
		Must(t, n.Put("key", "new"))
	}
	n.Do("backup", "etcd-main", "--accept-history")
	n.Do("clean", "--earlier-backups", "--yes")
	Equal(t, "the files of changes", len(FilesBelow(n.backups, "changes-")), 0)
}

func TestCleanLeavesAHistoryThatTheClusterHasReturnedTo(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	first := n.put("key", "a")
	n.put("key", "b")
	n.Do("restore", "etcd-main", "--at", fmt.Sprint(first), "--yes")
	n.put("key", "c")
	n.PowerOff()
	n.Disk.UntilFree()
	n.Disk.With(func(root string) {
		Run(t, "sh", "-ec", `cd "$0/data"; rm -r member; mv member.set-aside-* member`, root)
	})
	n.Boot()
	n.Do("accept", "etcd-main", "--yes")
	n.Has("key", "b")
	n.Do("backup", "etcd-main", "--accept-history")
	Contains(t, n.Do("clean", "--earlier-backups", "--yes"), "Deleted")
	Equal(t, "the warning", Warns(n.Status(), backup.Kept), false)
	serve(t, export(t, n.own(), "--at", fmt.Sprint(first))).Expect(t, "key", "a")
}

func TestTheChangesShowThatABackupWhichWasOnlyFoundIsContinued(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	last := n.put("key", "overwritten")
	n.Stop()
	saved, _ := filepath.Glob(n.backups + "/*.db")
	found := saved[0]
	Must(t, os.RemoveAll(n.StateDir+"/host/backups"))
	n.schedule(nil, ", keep: 1")
	n.Do("host", "--once")
	n.Etcdctl(t, "compact", "--physical", fmt.Sprint(last))
	n.Backup()
	Equal(t, "it is kept while nothing shows that", paths.IsThere(found) && Warns(n.Status(), backup.Kept), true)
	n.Start()
	Eventually(t, "the warning to end", func() error { return Expect(Warns(n.Status(), backup.Kept), false) })
	n.Backup()
	Equal(t, "it is there", paths.IsThere(found), false)
}

func TestChangesExpireBehindABackupThatIsKept(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	beforeTheGap := n.put("key", "before the gap")
	n.Stop()
	for range 3 {
		Must(t, n.Put("key", "in the gap"))
	}
	n.Etcdctl(t, "compact", "--physical", fmt.Sprint(n.revision()))
	Must(t, os.RemoveAll(n.StateDir+"/host/backups"))
	n.schedule(nil, ", keep: 1")
	n.Start()
	n.put("key", "after the gap")
	n.put("key", "expiring")
	n.put("key", "last")
	n.Stop()
	n.Backup()
	Equal(t, "the first backup is kept", Warns(n.Status(), backup.Kept), true)
	n.Start()
	Eventually(t, "the changes to expire", func() error {
		list, _ := n.Try("history", "list")
		return Expect(strings.Contains(list, "DAMAGED"), false)
	})
	n.Do("history", "verify")
	serve(t, export(t, n.own(), "--at", fmt.Sprint(beforeTheGap))).Expect(t, "key", "before the gap")
}
