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

func TestARestoreDropsTheSnapshotsAlarms(t *testing.T) {
	t.Parallel()
	q := NewQuorum(t, QuorumOptions{Size: 1})
	m := q.Members[0]
	m.Raise(t, "NOSPACE")
	m.Raise(t, "CORRUPT")
	snapshot := etcdctlsSnapshot(m)
	m.Wipe()
	Contains(t, m.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot), "NOSPACE", "CORRUPT")
	m.Has("key", "first")
	Must(t, m.EtcdClient.Put("key", "taken"))
}

// In such a database no member has client URLs, and one that has joined is a learner with no name.
func TestASnapshotOfAnEarly35(t *testing.T) {
	q := quorum(t, QuorumOptions{Version: "3.5.19"})
	a, b, c := q.Three()
	c.Wipe()
	c.Do("rejoin", "etcd-main", "--yes")
	q.IsWhole(nil)
	snapshot := a.Backup()
	q.Set("key", "too late")
	for _, m := range q.Members {
		m.Kubelet.Off()
	}
	command := []string{"restore", "etcd-main", "--peers-lost", "--snapshot", snapshot}
	reimage(b)
	Contains(t, b.Do(append(command, "--dry-run")...), "="+a.PeerURL, "="+b.PeerURL, "="+c.PeerURL)

	others := ForTheOthers(t, c.Do(append(command, "--yes")...))
	a.Do(others...)
	b.Do(others...)
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	q.IsWhole(nil)
	q.AllHave("key", "first")
}

func TestTheRecordOutranksTheSnapshotsMembers(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	b.Etcdctl(t, "member", "remove", fmt.Sprintf("%x", c.Standing(t).Header.MemberID))
	q.Set("key", "of two")
	snapshot := a.Backup()
	c.Wipe()
	c.Do("rejoin", "etcd-main", "--yes")
	Eventually(t, "a's record to have the third member", func() error {
		a.Do("host", "--once")
		marks, _ := filepath.Glob(a.StateDir + "/host/records/*.json")
		if mark := Read(t, marks[0]); !strings.Contains(mark, c.PeerURL) {
			return fmt.Errorf("it is %s", mark)
		}
		return nil
	})
	for _, m := range q.Members {
		m.Kubelet.Off()
	}
	others := ForTheOthers(t, a.Do("restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", snapshot))
	b.Do(others...)
	c.Do(others...)
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	q.IsWhole(nil)
	q.AllHave("key", "of two")
}

func TestNoRestoreBesideALiveQuorum(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	command := restore + " --peers-lost --snapshot " + b.Backup()
	reimage(a) // so only the snapshot names the others
	refuses(a, command+" --initial-cluster a="+a.PeerURL, "CannotRestore", "quorum")

	// The old cluster comes back after the first node has been restored. Its quorum includes the node that is next.
	b.Kubelet.Off()
	c.Kubelet.Off()
	others := ForTheOthers(t, a.Do(strings.Fields(command)...))
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	Eventually(t, "a write", func() error { return b.EtcdClient.Put("key", "acknowledged") })
	refuses(b, strings.Join(others, " "), "CannotRestore", "quorum")
	b.Has("key", "acknowledged")
}

func TestOnlyTheDatabaseIsLeft(t *testing.T) {
	t.Parallel()
	q := NewQuorum(t, QuorumOptions{Size: 1})
	m := q.Members[0]
	q.Set("bulk", strings.Repeat("x", 1<<17))
	m.Backup() // which commits the database
	db := m.DataDir + "/member/snap/db"
	refuses(m, restore+" --no-checksum --snapshot "+db, "CannotRestore")
	m.Kubelet.Off()
	Must(t, os.RemoveAll(m.DataDir+"/member/wal"))
	m.Fails("host --once", "MemberDamaged")
	m.Kubelet.On()

	cut := Dir(t) + "/cut"
	Write(t, cut, Read(t, db)[:1<<16])
	refuses(m, restore+" --no-checksum --snapshot "+cut, "CannotRestore", "cut short")
	refuses(m, restore+" --snapshot "+db, "CannotRestore", "--no-checksum", "only in the WAL")

	// It is killed once the file has gone aside with the member, and finds it there.
	Write(t, strings.Replace(m.Manifest, "etcd.yaml", "kube-apiserver.yaml", 1), "spec: {containers: [{command: [no-such-apiserver]}]}")
	fakeSystemctl(m, fmt.Sprintf(`[ "$1" != stop ] || kill -%d $PPID`, syscall.SIGKILL))
	m.Fails(restore + " --no-checksum --snapshot " + db)
	fakeSystemctl(m, "")
	Contains(t, m.Do(strings.Fields(restore)...), "only in the WAL")
	m.Has("key", "first")
	Equal(t, "the members that are set aside", len(setAside(m)), 1)
	isWell(m)
}
