package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func lone(t *testing.T, o QuorumOptions) (*Quorum, *Member) {
	t.Helper()
	o.Size = 1
	q := quorum(t, o)
	return q, q.Members[0]
}

func schedule(m *Member, every string, keep int) (dir string) {
	dir = Dir(m.T) + "/backups"
	m.Settings = []string{fmt.Sprintf("    Backup: {Dir: %s, every: %s, keep: %d}", dir, every, keep)}
	m.Reconfigure()
	m.Do("host", "--once")
	return dir
}

func backupsIn(dir string) []string {
	files, _ := filepath.Glob(dir + "/etcd-main-*.db")
	return files
}

func TestABackupIsAnOrdinarySnapshot(t *testing.T) {
	_, m := lone(t, QuorumOptions{PKI: NewPKI(t)})
	dir := Dir(t) + "/new dir"
	Contains(t, m.Do("backup", "etcd-main", "--to", dir, "--dry-run"), "Nothing was changed.")
	Equal(t, "after a dry run", Names(t, filepath.Dir(dir)), "")
	Contains(t, m.Do("backup", "etcd-main", "--to", dir), "saving: 100%", "Saved and verified "+dir, "every Secret")
	file := dir + "/" + Names(t, dir)
	Equal(t, "its mode and its ending", Run(t, "stat", "-c", "%a", file)+filepath.Ext(file), "600.db")
	Contains(t, m.Says(), "the newest verified one is", file)
	restored := Dir(t) + "/restored"
	Run(t, "etcdutl", "snapshot", "restore", file, "--data-dir", restored)
	Serves(t, restored, "first")
}

func TestEachGuardOfBackup(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	refuses(m, "backup etcd-main", "--to needs a path")
	link := Dir(t) + "/link"
	Link(t, m.Staging, link)
	for _, dir := range []string{m.DataDir + "/backups", link + "/backups"} {
		refuses(m, "backup etcd-main --to "+dir, "on the volume's own disk")
	}

	small := Dir(t)
	NewDiskOfSize(t, 16<<20).Mkfs("ext4").Mount(small)
	for i := range 12 {
		q.Set(fmt.Sprint(i), strings.Repeat("x", 1<<20))
	}
	refuses(m, "backup etcd-main --to "+small, "not enough space", "must stay free")
	Equal(t, "on the small disk", Names(t, small), "lost+found")

	dir := Dir(t)
	Must(t, syscall.Kill(m.Kubelet.Pid(), syscall.SIGSTOP))
	refuses(m, "backup etcd-main --to "+dir, "has not answered in time")
	Equal(t, "what is left", Names(t, dir), "")
}

func TestBackupsTakeThemselves(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir, address := schedule(m, "1s", 2), fmt.Sprint("127.0.0.1:", Port())
	anothers := dir + "/etcd-main-00000000-20200101T000000.000Z-rev1.db"
	Write(t, anothers, "another node's")
	m.Args = []string{"--metrics-address", address}
	m.Start()
	Eventually(t, "four backups", func() error { return Expect(strings.Count(m.Log(), "Saved a backup") >= 4, true) })
	Equal(t, "the interval", Metric(t, address, `mountgate_backup_interval_seconds{volume="etcd-main"}`), 1)
	age := Metric(t, address, `mountgate_backup_age_seconds{volume="etcd-main"}`)
	Equal(t, "the age is a number", age > 0 && age < 3600, true)
	m.Stop()
	m.Do("backup", "etcd-main")
	Equal(t, "the files", len(backupsIn(dir)), 3)
	Equal(t, "the other node's", Read(t, anothers), "another node's")

	// The directory breaks.
	Must(t, os.Rename(dir, dir+".away"))
	Write(t, dir, "")
	pid := m.Kubelet.Pid()
	m.Start()
	untilSays(m, "BackupFailed", "not a directory", ": open")
	m.Do("host", "--once")
	Equal(t, "etcd's process", m.Kubelet.Pid(), pid)
	Must(t, os.Remove(dir))
	Eventually(t, "the warning to end", func() error { return Expect(strings.Contains(m.Says(), "BackupFailed"), false) })
}

func TestABackupIsTriedAgainOnceEtcdServes(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	m.Kubelet.Off()
	m.Start()
	untilSays(m, "BackupFailed")
	m.Kubelet.On()
	Eventually(t, "the backup", func() error { return Expect(len(backupsIn(dir)), 1) })
}

func TestAHangingBackupDiskLeavesTheGateAlone(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir, disk := schedule(m, "1s", 2), NewFaultyDisk(t)
	disk.Mkfs("ext4").Mount(filepath.Dir(dir))
	disk.Set(Hangs)
	defer disk.Set(Healthy)
	m.Start()
	Eventually(t, "the backup to begin", func() error {
		stacks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", m.Pid))
		for _, stack := range stacks {
			if text, _ := os.ReadFile(stack); strings.Contains(string(text), ") D ") {
				return nil
			}
		}
		return os.ErrNotExist
	})
	UnmountUnder(m.DataDir)
	Eventually(t, "the mount", func() error { return Expect(len(MountsUnder(m.DataDir)), 1) })
	Contains(t, m.Says(), ": open", "there is none yet")
	m.Backup()
	Eventually(t, "a warning", func() error { return Expect(backupWarnings(m.Status()) != "", true) })
}

func TestAnEmptyClustersBackupsPushNoneOut(t *testing.T) {
	q, m := lone(t, QuorumOptions{OnLoss: "warn"})
	dir := schedule(m, "1h", 1)
	q.Set("key", "real")
	m.Do("backup", "etcd-main")
	genuine := backupsIn(dir)[0]

	m.Kubelet.Off()
	Must(t, os.RemoveAll(m.DataDir+"/member"))
	m.Boot()
	m.Has("key", "")
	Contains(t, backUp(m, dir), "-doubtful-")
	// Even once the loss is accepted, and the revision has passed the real one.
	m.Do("accept", "etcd-main", "--yes")
	for range 5 {
		q.Set("key", "empty")
	}
	backUp(m, dir)
	picks(m, genuine, "BackupDoubtful", "BackupsKept")
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), genuine)

	// And once compaction has left no write to compare.
	m.Etcdctl(t, "compact", "--physical", fmt.Sprint(m.Standing(t).Header.Revision))
	backUp(m, dir)
	picks(m, genuine, "BackupDoubtful", "BackupsKept")

	// The operator wants the new cluster.
	Must(t, os.Rename(genuine, Dir(t)+"/old.db"))
	picks(m, backUp(m, dir))
	Equal(t, "the files", len(backupsIn(dir)), 1)
}

func TestAScheduleWithAMistake(t *testing.T) {
	t.Parallel()
	h := NewHost(t, nil)
	for schedule, words := range map[string]string{
		"{every: 1h}": "needs a dir", "{dir: backups}": "absolute path", "{dir: /b, every: daily}": "such as 30m", "{dir: /b, every: 60}": "such as 30m",
		"{dir: /b, keep: 0}": "from 1 to 1000", "{dir: /b, to: /c}": "unknown key", "/b": "key: value", "{dir: " + h.DataDir + "/b}": "outside dataDir",
	} {
		h.Configure("    backup: " + schedule)
		h.Fails("host --validate", "line ", words)
	}
}
