package recovery

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestALoneMemberIsRestoredFromItsNewestBackup(t *testing.T) {
	q, m := lone(t, QuorumOptions{Prepare: func(m *Member) { m.User = 2379 }})
	refuses(m, restore, "knows of no good backup")
	schedule(m, "1h", 5)
	for _, value := range []string{"older", "newest"} {
		q.Set("key", value)
		m.Do("backup", "etcd-main")
	}
	q.Set("key", "too late")
	Eventually(t, "etcd's commit", func() error {
		return Expect(strings.Contains(m.Do("restore", "etcd-main", "--dry-run"), "this node has newer data"), true)
	})
	refuses(m, "restore etcd-main", "is LOST", "add --yes")
	m.Start()
	out := m.Do("restore", "etcd-main", "--yes")
	Contains(t, out, "verifying: 100%", "restoring: 100%", "Restored etcd-main-", setAside(m)[0])
	Lacks(t, out, "the others", "already")
	m.Has("key", "newest")
	Contains(t, m.Do("restore", "etcd-main", "--dry-run"), "DANGER: this node has already been restored", "status --events")
	Equal(t, "files of other owners", Run(t, "find", m.DataDir, "-not", "-uid", "2379"), "")
	isWell(m)

	m.LoseDisk()
	m.Do("restore", "etcd-main", "--yes")
	m.Has("key", "newest")
	isWell(m)
}

func etcdctlsSnapshot(m *Member) string {
	file := Dir(m.T) + "/etcdctl.db"
	m.Etcdctl(m.T, "snapshot", "save", file)
	return file
}

func TestBadSnapshots(t *testing.T) {
	q, m := lone(t, QuorumOptions{})
	q.Set("bulk", strings.Repeat("Secret", 1<<17))
	good, dir := etcdctlsSnapshot(m), Dir(t)
	whole := Read(t, good)
	flipped := []byte(whole)
	flipped[strings.Index(whole, "SecretSecret")] ^= 1
	files := map[string][2]string{
		"empty":         {"", "is empty"},
		"text":          {strings.Repeat("no snapshot\n", 1000), "is no snapshot of etcd"},
		"cut-short":     {whole[:len(whole)/2], "cut short"},
		"no-checksum":   {whole[:len(whole)-32], "--no-checksum"},
		"a-flipped-bit": {string(flipped), "checksum does not match"},
	}
	for name, file := range files {
		Write(t, dir+"/"+name, file[0])
		refuses(m, restore+" --snapshot "+dir+"/"+name, "CannotRestore", file[1])
	}
	Must(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	Run(t, "sh", "-c", `gzip <"$0" >"$1"`, good, dir+"/gzip")
	other, err := bolt.Open(dir+"/bolt", 0o600, nil)
	Must(t, err)
	Must(t, other.Close())
	for name, words := range map[string]string{"missing": "no such file", ".": "no plain file", "fifo": "no plain file", "gzip": "unpack it", "bolt": "is not etcd's"} {
		refuses(m, restore+" --snapshot "+dir+"/"+name, words)
	}

	refuses(m, restore+" --snapshot "+NewQuorum(t, QuorumOptions{Size: 1}).Members[0].Backup(), "another cluster's", "--initial-cluster")
	refuses(m, restore+" --snapshot "+etcdctlsSnapshot(NewQuorum(t, QuorumOptions{Size: 1, Version: "3.7"}).Members[0]), "from etcd 3.7", "newer than this node's 3.6")

	command := restore + " --snapshot " + good
	for flag, words := range map[string]string{
		"--restore-id=../x": "invalid --restore-id", "--bump-revision=0": "invalid --bump-revision", "--bump-revision=9223372036854775807": "no room to count",
		"--initial-cluster=a": "NAME=PEER_URL", "--initial-cluster=b=http://127.0.0.1:1": "lacks this member",
	} {
		refuses(m, command+" "+flag, words)
	}
	Run(t, "fallocate", "-l", "730M", m.Staging+"/filler")
	refuses(m, command, "not enough space")
	Must(t, os.Remove(m.Staging+"/filler"))

	q.Set("key", "too late")
	Lacks(t, m.Do(strings.Fields(command)...), "SecretSecret")
	m.Has("key", "first")
}

func TestEachGuardOfRestore(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	command := restore + " --snapshot " + a.Backup()
	refuses(a, restore, "every member must be given the same file")
	refuses(a, command+" --peers-lost", "the other members have a quorum", "mountgate rejoin etcd-main")

	q.Set("key", "newer")
	q.AllHave("key", "newer")
	a.Wipe()
	b.Wipe()
	refuses(a, command+" --peers-lost", "survives, with revision 3", "mountgate restore etcd-main --alone")

	// It has no quorum, and still gives the file that loses nothing.
	command = restore + " --snapshot " + c.Backup()
	refuses(a, command, b.PeerURL, "may only be booting", "--peers-lost")
	others := ForTheOthers(t, a.Do(strings.Fields(command+" --peers-lost")...))
	b.Do(others...)
	a.Has("key", "newer")
	c.Do(others...) // beside a quorum that runs under this id
	q.IsWhole(nil)
	refuses(c, strings.Join(others, " "), "already been restored under the id")
}

func TestOneSnapshotRestoredTwice(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	snapshot := a.Backup()
	restoreAll := func(members ...*Member) (others []string) {
		for _, m := range q.Members {
			m.Kubelet.Off()
		}
		others = ForTheOthers(t, members[0].Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost"))
		for _, m := range members[1:] {
			m.Do(others...)
		}
		for _, m := range q.Members {
			m.Kubelet.On()
		}
		return others
	}
	restoreAll(a, b, c)
	q.Set("key", "after the first")
	q.AllHave("key", "after the first")
	first := c.Standing(t).Header

	others := restoreAll(b, a)
	a.Has("key", "first")
	Eventually(t, "the member that is left to be turned away", func() error { return Expect(strings.Contains(c.Kubelet.Log(), "cluster ID mismatch"), true) })
	second := a.Standing(t).Header
	Equal(t, "it is another cluster", second.ClusterID != first.ClusterID, true)
	Equal(t, fmt.Sprint("the revision ", second.Revision, " is past ", first.Revision), second.Revision > first.Revision, true)
	Equal(t, "it takes a write", c.EtcdClient.Put("key", "left") == nil, false)
	refuses(c, rejoin, "If they have been restored, run the same restore here")
	refuses(c, restore+" --snapshot "+snapshot+" --restore-id third --peers-lost", "the revision would fall", "--bump-revision 2000000000")

	logged, err := CLI(a.StateDir, "status", "--events", "-o", "json")
	Must(t, err)
	Equal(t, "the commands for the others in a's log", strings.Count(logged, `"forOthers"`), 1)
	Contains(t, logged, `"forOthers": "mountgate `+strings.Join(others[:6], " "))
	c.Do(others...)
	q.IsWhole(nil)
	q.AllHave("key", "first")
}

func TestRestoreOntoOtherMembers(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	snapshot := a.Backup()
	b.Kubelet.Off()
	c.Kubelet.Off()
	Contains(t, a.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost", "--initial-cluster", "a="+a.PeerURL), b.PeerURL, c.PeerURL)
	a.Has("key", "first")
	Equal(t, "the members", len(a.List(t).Members), 1)
}

// An etcd that starts with no quorum answers no client.
func TestTheLastCopyAfterAPowerCut(t *testing.T) {
	t.Parallel()
	for version := range Programs {
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Version: version})
			a, b, c := q.Three()
			older := a.Backup()
			q.Set("key", "newest")
			q.Set("next", "write") // with which the log learns that the last one is committed
			c.Has("next", "write")
			for _, m := range q.Members {
				m.PowerOff()
			}
			a.LoseDisk()
			b.LoseDisk()
			c.Boot()
			Eventually(t, "its peer port", func() error {
				return Expect(strings.Contains(Scrape(t, strings.TrimPrefix(c.PeerURL, "http://")), "not found"), true)
			})
			a.Fails(restore+" --peers-lost --snapshot "+older, c.PeerURL, "may have newer data")
			a.Do(ForTheOthers(t, c.Do("restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", c.Backup()))...)
			a.Has("key", "newest")
		})
	}
}

func TestASecondNodeIsSentToThePrintedCommand(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	snapshot := a.Backup()
	for _, m := range q.Members {
		m.Wipe()
	}
	command := restore + " --peers-lost --snapshot " + snapshot
	others := ForTheOthers(t, a.Do(strings.Fields(command)...))
	Eventually(t, "the restored member answers", func() error {
		out, _ := b.Try("restore", "etcd-main", "--dry-run", "--snapshot", snapshot)
		return Expect(strings.Contains(out, "are silent"), false)
	})
	refuses(b, command, "CannotRestore", "the very command that was printed there")
	b.Do(others...)
	b.Has("key", "first")
}
