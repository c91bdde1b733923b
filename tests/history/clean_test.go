package history

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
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
