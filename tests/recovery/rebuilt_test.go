package recovery

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// A node that was reinstalled, and has founded a cluster of its own, as kubeadm init does.

func rebuildAlone(m *Member, writes int) {
	m.T.Helper()
	m.InitialCluster = m.Name + "=" + m.PeerURL
	m.Rebuild()
	for range writes {
		Must(m.T, m.EtcdClient.Put("key", "of the new cluster"))
	}
	m.Do("host", "--once")
}

// rejoinClusterOf has a node give up its own cluster for a peer's.
func rejoinClusterOf(m, peer *Member) {
	m.T.Helper()
	m.Do("rejoin", "etcd-main", "--yes", "--endpoints", peer.URL, "--cluster-id", fmt.Sprintf("%x", peer.Standing(m.T).Header.ClusterID))
}

func TestARebuiltNodesBackupsCountOnceItHasRejoined(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	rebuildAlone(b, 3)
	dir := schedule(b, "1h", 1)
	ofItsOwn := backUp(b, dir)

	rejoinClusterOf(b, a)
	Contains(t, b.Says(), "there is none yet")
	backUp(b, dir)
	picks(b, backUp(b, dir), "BackupsKept")
	Equal(t, "the backup of its own cluster is kept", slices.Contains(backupsIn(dir), ofItsOwn), true)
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

func TestARejoinTakesBackAnAcceptedHistory(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	dir := schedule(b, "1h", 5)
	genuine := backUp(b, dir)
	rebuildAlone(b, 3)
	Contains(t, b.Do("backup", "etcd-main", "--accept-history"), "Accepted: ")
	rejoinClusterOf(b, a)
	latest := backUp(b, dir)
	b.Do("clean", "--earlier-backups", "--yes")
	Equal(t, "the backups", fmt.Sprint(backupsIn(dir)), fmt.Sprint([]string{genuine, latest}))
}

func TestARejoinEndsTheDoubtOfARebuiltNode(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	dir := schedule(b, "1h", 2)
	genuine := backUp(b, dir)
	rebuildAlone(b, 3)
	ofItsOwn := backUp(b, dir)
	picks(b, genuine, "BackupDoubtful", "BackupsKept")
	rejoinClusterOf(b, a)
	picks(b, genuine, "BackupsKept")
	Contains(t, b.Do("clean", "--earlier-backups", "--yes"), ofItsOwn)
	Equal(t, "the warnings, and the first backup", fmt.Sprint(backupWarnings(b.Status()), backupsIn(dir)[0]), genuine)
}
