package recovery

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// Which backups count, and which are deleted.

// backUp takes a backup in the schedule's directory, and returns its file.
func backUp(m *Member, dir string) string {
	m.T.Helper()
	m.Do("backup", "etcd-main")
	return slices.Max(backupsIn(dir))
}

// backupWarnings returns the reasons of the warnings about backups.
func backupWarnings(r mounter.Report) string {
	var reasons []string
	for _, w := range r.Warnings {
		if strings.Contains(string(w.Reason), "Backup") {
			reasons = append(reasons, string(w.Reason))
		}
	}
	return strings.Join(reasons, " ")
}

// picks ends the test unless status names the file as the newest good backup, and warns of just these.
func picks(m *Member, file string, warnings ...string) {
	m.T.Helper()
	report := m.Status()
	i := slices.IndexFunc(report.Checks, func(c mounter.Check) bool { return c.Name == "backup" })
	Equal(m.T, "status has the check", i >= 0, true)
	Contains(m.T, report.Checks[i].Detail, file)
	Equal(m.T, "the warnings", backupWarnings(report), strings.Join(warnings, " "))
	_, err := os.Stat(file)
	Must(m.T, err)
}

func ledgerOf(m *Member) string {
	files, _ := filepath.Glob(m.StateDir + "/host/backups/*.json")
	Equal(m.T, "the ledgers", len(files), 1)
	return files[0]
}

func TestACorruptMembersBackupsAreDoubtful(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	m.Raise(t, "NOSPACE")
	good := backUp(m, dir)
	picks(m, good)

	m.RaiseFor(t, 0, "CORRUPT")
	backUp(m, dir)
	m.Raise(t, "CORRUPT")
	backUp(m, dir)
	picks(m, good, "BackupDoubtful")
	Must(t, os.Remove(ledgerOf(m)))
	picks(m, good, "BackupDoubtful")
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), good)
}

func TestACutOffMembersBackupIsAsOldAsItsData(t *testing.T) {
	q := quorum(t, QuorumOptions{Size: 2})
	a, b := q.Members[0], q.Members[1]
	dir := schedule(a, "1s", 1)
	good := backUp(a, dir)
	newest := func() string {
		var doc struct{ Backups []struct{ Time string } }
		out, err := CLI(a.StateDir, "status", "-o", "json")
		Must(t, err)
		Must(t, json.Unmarshal([]byte(out), &doc))
		return fmt.Sprint(doc)
	}
	before := newest()

	b.Kubelet.Off()
	a.Start()
	Eventually(t, "a backup", func() error { return Expect(Warns(a.Status(), backup.Doubtful), true) })
	picks(a, good, "BackupDoubtful")
	Equal(t, "the time of the newest", newest(), before)

	b.Kubelet.On()
	Eventually(t, "a good one in the place of both", func() error {
		files := backupsIn(dir)
		return Expect(len(files) == 1 && files[0] != good && backupWarnings(a.Status()) == "", true)
	})
}

func TestARebuiltNodeFindsItsBackups(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.7"} {
		t.Run(version, func(t *testing.T) { rebuiltNodeFindsItsBackups(t, version) })
	}
}

func rebuiltNodeFindsItsBackups(t *testing.T, version string) {
	q, m := lone(t, QuorumOptions{Version: version})
	dir := schedule(m, "1h", 1)
	q.Set("key", "real")
	genuine, old := backUp(m, dir), m.Standing(t).Header

	m.Rebuild()
	picks(m, genuine)
	Contains(t, backUp(m, dir), "-doubtful-empty-")
	for range 10 {
		q.Set("key", "of the new cluster")
	}
	now := m.Standing(t).Header
	Equal(t, "the same id, and a higher revision", now.ClusterID == old.ClusterID && now.Revision > old.Revision, true)
	backUp(m, dir)
	m.Backup()
	picks(m, genuine, "BackupDoubtful", "BackupsKept")
	Contains(t, m.Says(), fmt.Sprintf("cluster %x", old.ClusterID))

	// The restored cluster's backups are good, and prune only each other.
	m.Do("restore", "etcd-main", "--yes")
	m.Has("key", "real")
	first := backUp(m, dir)
	second := backUp(m, dir)
	Equal(t, "the first is left", slices.Contains(backupsIn(dir), first), false)
	picks(m, second, "BackupsKept")
	Must(t, os.Remove(ledgerOf(m)))
	picks(m, backUp(m, dir), "BackupsKept")
	Contains(t, m.Says(), genuine, fmt.Sprintf("cluster %x", m.Standing(t).Header.ClusterID))
}

// twoClustersInOneDirectory returns their members. Only the first has saved a backup.
func twoClustersInOneDirectory(t *testing.T) (first, second *Member, dir, saved string) {
	_, first = lone(t, QuorumOptions{})
	dir = schedule(first, "1h", 1)
	saved = backUp(first, dir)
	q := NewQuorum(t, QuorumOptions{Size: 1, Prepare: func(m *Member) { m.Name, m.Settings = "successor", first.Settings }})
	q.Set("other", "x")
	return first, q.Members[0], dir, saved
}

func TestAnotherNodesBackupsInTheDirectory(t *testing.T) {
	gone, successor, dir, theirs := twoClustersInOneDirectory(t)
	successor.Do("backup", "etcd-main")
	picks(successor, theirs, "BackupDoubtful", "BackupsKept")
	refuses(successor, restore, "CannotRestore")

	// It was no successor: both clusters go on.
	gone.Do("backup", "etcd-main")
	successor.Do("backup", "etcd-main")
	Equal(t, "the warnings of both", backupWarnings(successor.Status())+backupWarnings(gone.Status()), "")
	Equal(t, "the files", len(backupsIn(dir)), 2)
}

func TestAFileThatIsGoneOrCutShortIsNotPicked(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 3)
	first := backUp(m, dir)
	q.Set("key", "second")
	second, third := backUp(m, dir), backUp(m, dir)
	Must(t, os.Remove(third))
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), second)
	Must(t, os.Truncate(second, 8192))
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), first)
	picks(m, first, "BackupDoubtful")
}

func TestBackupsWithNoClusterInTheirNamesCount(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	made := backUp(m, dir)
	file := regexp.MustCompile(`-cluster-\w+`).ReplaceAllString(made, "")
	Must(t, os.Rename(made, file))
	info, err := os.Stat(file)
	Must(t, err)
	Write(t, ledgerOf(m), fmt.Sprintf(`{"version": 1, "id": "etcd-main", "backups": [{"path": %q, "time": %q, "size": %d, "revision": 2}]}`,
		file, time.Now().Format(time.RFC3339Nano), info.Size()))

	// Such a ledger does not say what was mounted there.
	Must(t, os.Rename(dir, dir+".away"))
	m.Fails("backup etcd-main")
	Must(t, os.Rename(dir+".away", dir))
	picks(m, file, "BackupFailed")
	Must(t, os.Remove(ledgerOf(m)))
	picks(m, file)
	q.Set("key", "later")
	made = backUp(m, dir)
	Equal(t, "the files", fmt.Sprint(backupsIn(dir)), "["+made+"]")
}

func TestABackupDirectoryThatIsUnmounted(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir, share := schedule(m, "1h", 2), NewDiskOfSize(t, 64<<20).Mkfs("ext4")
	mountpoint := filepath.Dir(dir)
	share.Mount(mountpoint)
	good := backUp(m, dir)

	Unmount(t, mountpoint)
	Equal(t, "the warnings", backupWarnings(m.Status()), "BackupDirUnavailable")
	m.Fails("backup etcd-main", "--accept-dir")
	m.Fails("backup etcd-main --to " + mountpoint + "/by-hand")
	m.Do("backup", "etcd-main", "--accept-dir", "--dry-run")
	refuses(m, restore, "CannotRestore")
	Equal(t, "on the disk underneath", Names(t, mountpoint), "")
	Equal(t, "the warnings", backupWarnings(m.Status()), "BackupDirUnavailable BackupFailed")

	share.Mount(mountpoint)
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), good)
	Unmount(t, mountpoint)
	m.Do("backup", "etcd-main", "--accept-dir")
	picks(m, backUp(m, dir))
}

func TestABackupDirectoryThatIsFrozen(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 2)
	NewDiskOfSize(t, 64<<20).Mkfs("ext4").Mount(filepath.Dir(dir))
	Run(t, "fsfreeze", "--freeze", filepath.Dir(dir))
	thaw := sync.OnceFunc(func() { Run(t, "fsfreeze", "--unfreeze", filepath.Dir(dir)) })
	defer thaw()
	m.Start()
	Eventually(t, "the warning", func() error { return Expect(backupWarnings(m.Status()), "BackupFailed") })
	picks(m, m.Backup(), "BackupFailed")
	thaw()
	Eventually(t, "the warning to end", func() error { return Expect(backupWarnings(m.Status()), "") })
}

func TestABackupStaysClearOfEviction(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir := Dir(t)
	Run(t, "mount", "-t", "tmpfs", "-o", "size=40m", "small", dir)
	Run(t, "fallocate", "-l", "34M", dir+"/ballast")
	refuses(m, "backup etcd-main --to "+dir, "must stay free")
	Must(t, os.Truncate(dir+"/ballast", 32<<20))
	m.Do("backup", "etcd-main", "--to", dir)
	Equal(t, "with no schedule", backupWarnings(m.Status()), "NoBackupSchedule")
	Contains(t, Run(t, Binary(), "status", "--check", "--state-dir", m.StateDir), "OK")
}

func TestAReplacedMembersBackupsContinueTheClusters(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	dir := schedule(a, "1h", 1)
	b.Settings = a.Settings
	b.Reconfigure()
	b.Do("host", "--once")
	for i := range 50 {
		q.Set(fmt.Sprint(i%7), strings.Repeat("x", 1000+i))
	}
	backUp(a, dir)
	a.Wipe()
	q.Set("3", "later")
	b.Etcdctl(t, "del", "4")
	b.Etcdctl(t, "compact", "--physical", fmt.Sprint(b.Standing(t).Header.Revision))
	b.Do("backup", "etcd-main")
	a.Do("rejoin", "etcd-main", "--yes")
	a.Do("backup", "etcd-main")
	Equal(t, "the warnings of both", backupWarnings(a.Status())+backupWarnings(b.Status()), "")
	Equal(t, "the files", len(backupsIn(dir)), 2)
}
