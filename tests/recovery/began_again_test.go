package recovery

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// cureOf returns the last command that a warning names.
func cureOf(m *Member, reason mounter.Reason) string {
	m.T.Helper()
	warnings := m.Status().Warnings
	i := slices.IndexFunc(warnings, func(w mounter.Warning) bool { return w.Reason == reason })
	Equal(m.T, "status warns of "+string(reason), i >= 0, true)
	commands := append([]string{""}, words.CommandsIn(warnings[i].Next)...)
	return commands[len(commands)-1]
}

func TestAClusterThatBeganAgainIsAccepted(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	q.Set("key", "real")
	genuine := backUp(m, dir)
	m.Rebuild()
	Contains(t, m.Do("backup", "etcd-main", "--accept-history"), "It is doubtful", "Nothing was accepted")
	for range 10 {
		q.Set("key", "of the new cluster")
	}
	backUp(m, dir)
	picks(m, genuine, "BackupDoubtful", "BackupsKept")
	Equal(t, "the cure", cureOf(m, backup.Doubtful), "mountgate backup etcd-main --accept-history")
	Equal(t, "the other warning's", cureOf(m, backup.Kept), cureOf(m, backup.Doubtful))
	m.Fails("clean --earlier-backups --yes", "does not continue its last good backup", "--accept-history")

	Contains(t, m.Do("backup", "etcd-main", "--accept-history"), "Accepted: ")
	Contains(t, m.Says(), "backup by ")
	newest := backUp(m, dir)
	picks(m, newest, "BackupsKept")
	Equal(t, "the files", fmt.Sprint(backupsIn(dir)), fmt.Sprint([]string{genuine, newest}))
	Equal(t, "the cure now", cureOf(m, backup.Kept), "mountgate clean etcd-main --earlier-backups")
	m.Do("clean", "etcd-main", "--earlier-backups", "--yes")
	picks(m, newest)
	Equal(t, "the files at the end", len(backupsIn(dir)), 1)
}

func TestAnotherNodesEarlierBackupsAreLeftToTheOperator(t *testing.T) {
	_, successor, dir, theirs := twoClustersInOneDirectory(t)
	successor.Do("backup", "etcd-main", "--accept-history")
	Contains(t, successor.Do("clean", "--earlier-backups", "--yes"), "Nothing is set aside.", "Left to you", theirs)
	own := backUp(successor, dir)
	picks(successor, own, "BackupsKept")
	Equal(t, "the files", len(backupsIn(dir)), 2)
	Run(t, "sh", "-ec", cureOf(successor, backup.Kept))
	picks(successor, own)
}

// overwrite leaves no write that an earlier backup has, and a higher revision than any.
func overwrite(q *Quorum, m *Member) {
	for range 20 {
		q.Set("key", "overwritten")
	}
	m.Etcdctl(m.T, "compact", "--physical", fmt.Sprint(m.Standing(m.T).Header.Revision))
}

func TestADoubtOutlastsACompaction(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string]int{"empty": 0, "new-history": 1} {
		t.Run(name, func(t *testing.T) {
			q, m := lone(t, QuorumOptions{})
			dir := schedule(m, "1h", 1)
			q.Set("key", "real")
			genuine := backUp(m, dir)
			m.Rebuild()
			for range writes {
				q.Set("key", "of the new cluster")
			}
			Contains(t, backUp(m, dir), "-doubtful-"+name)
			overwrite(q, m)
			backUp(m, dir)
			picks(m, genuine, "BackupDoubtful", "BackupsKept")
		})
	}
}

func TestAFileThatWasOnlyFoundIsNotDeletedOnTrust(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	genuine := backUp(m, dir)
	m.Rebuild()
	overwrite(q, m)
	newest := backUp(m, dir)
	picks(m, newest, "BackupsKept")
	Equal(t, "the files", fmt.Sprint(backupsIn(dir)), fmt.Sprint([]string{genuine, newest}))
}

func TestARestoredClusterThatIsRolledBackIsDoubtful(t *testing.T) {
	q, m := lone(t, QuorumOptions{OnLoss: "warn"})
	dir, old := schedule(m, "1h", 1), Dir(t)
	backUp(m, dir)
	m.Do("restore", "etcd-main", "--yes")
	m.Has("key", "first")
	m.Kubelet.Off()
	Run(t, "cp", "-a", m.DataDir+"/member", old)
	m.Kubelet.On()
	q.Set("key", "real")
	genuine := backUp(m, dir)
	m.Kubelet.Off()
	Run(t, "sh", "-ec", `rm -r "$0/member"; cp -a "$1/member" "$0"`, m.DataDir, old)
	m.Try("accept", "etcd-main", "--yes") // the gate may not have seen the last write
	m.Kubelet.On()
	for range 5 {
		q.Set("key", "rolled back")
	}
	Contains(t, backUp(m, dir), "-doubtful-new-history")
	picks(m, genuine, "BackupDoubtful", "BackupsKept")
}

func TestRealBackupsThatAreFoundLateAreNotGivenUpUnasked(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	share := schedule(m, "1h", 1)
	overwrite(q, m)
	genuine, withShare := backUp(m, share), m.Settings
	local := schedule(m, "1h", 1)
	m.PeerURL = fmt.Sprint("http://127.0.0.1:", Port())
	rebuildAlone(m, 1)
	picks(m, backUp(m, local))

	m.Settings = withShare
	m.Reconfigure()
	m.Do("host", "--once")
	m.Fails("clean --earlier-backups --dry-run", "--accept-history")
	backUp(m, share)
	m.Fails("restore etcd-main --dry-run", "does not follow from the others", "--timeline")
	overwrite(q, m)
	overwrite(q, m)
	newest := backUp(m, share)
	m.Fails("clean --earlier-backups --yes", genuine, "no restore is known", "--accept-history")
	picks(m, newest, "BackupsKept")
	Equal(t, "the cure", cureOf(m, backup.Kept), "mountgate backup etcd-main --accept-history")
	Contains(t, m.Do("backup", "etcd-main", "--accept-history"), "Accepted: ")
	Contains(t, m.Do("clean", "--earlier-backups", "--yes"), genuine, "Deleted")
}

func TestCleanLooksAgainAfterItsQuestion(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	dir := schedule(m, "1h", 1)
	earlier := backUp(m, dir)
	m.Do("restore", "etcd-main", "--yes")
	m.Has("key", "first")
	backUp(m, dir)
	asking, answer := Ask(t, m.Command("clean", "--earlier-backups"))
	Must(t, os.Remove(ledgerOf(m))) // and with it what was known of the restore
	answer("y")
	Equal(t, "the exit code", asking.Wait(), 69)
	Contains(t, asking.Log(), "no restore is known")
	Equal(t, "the oldest file", backupsIn(dir)[0], earlier)
}
