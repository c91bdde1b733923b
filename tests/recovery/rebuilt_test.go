package recovery

import (
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// A node that was reinstalled, and has founded a cluster of its own, as kubeadm init does.

func rebuildAlone(m *Member, writes int) {
	m.T.Helper()
	m.InitialCluster = m.Name + "=" + m.PeerURL
	rebuild(m)
	for range writes {
		Must(m.T, m.EtcdClient.Put("key", "of the new cluster"))
	}
	m.Do("host", "--once")
}

// The log of a restored cluster begins again, so the new cluster's may be longer than the snapshot's.
func TestARebuiltNodeRestoresEveryMemberOfARestoredCluster(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	snapshot := a.Backup()
	for _, m := range q.Members {
		m.Kubelet.Off()
	}
	b.Do(ForTheOthers(t, a.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost"))...)
	a.Kubelet.On()
	b.Kubelet.On()
	a.Has("key", "first")
	snapshot = a.Backup()

	b.PowerOff()
	rebuildAlone(a, 30)
	plan := a.Do("restore", "etcd-main", "--dry-run", "--snapshot", snapshot, "--peers-lost")
	Contains(t, plan, "="+b.PeerURL, "="+c.PeerURL)
	Lacks(t, plan, "LEFT OUT")
}
