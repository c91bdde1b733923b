package configs

import (
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestStatusBackupRejoinAndRestore(t *testing.T) {
	t.Parallel()
	for name, config := range configs {
		t.Run(name, func(t *testing.T) {
			q := config.quorum(t, QuorumOptions{})
			a, b, c := q.Three()
			untilCluster(b, isHealthy)
			untilChecks(b, ok)
			snapshot := b.Backup()
			q.Set("key", "later")

			old := c.Standing(t).Header
			c.Wipe()
			untilCluster(a, are("SSN"))
			c.Do("rejoin", "etcd-main", "--yes")
			c.Has("key", "later")
			now := c.Standing(t).Header
			Equal(t, "a new member of the old cluster", now.MemberID != old.MemberID && now.ClusterID == old.ClusterID, true)
			untilCluster(c, isHealthy)

			a.Wipe()
			b.Wipe()
			c.Kubelet.Off()
			others := ForTheOthers(t, a.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost"))
			b.Do(others...)
			c.Kubelet.On()
			c.Do(others...)
			q.AllHave("key", "first")
			untilCluster(a, isHealthy)
			untilChecks(a, ok)
		})
	}
}
