//go:build ha

package ha

import (
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/member"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// joinUngated puts a new machine in a node's place.
func joinUngated(c *lab.Cluster, m *lab.Machine, prepare func()) {
	leave(c, m)
	m.Reinstall()
	c.Prepare(m)
	prepare()
	c.Join(m)
	c.Verify()
	m.Follow("host.md", "Install")
}

func TestAdoptFromTheRootDisk(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, _, third *lab.Machine) {
		joinUngated(c, third, func() {})
		c.Downtime("adopt from the root disk", c.Etcd(third), func() {
			third.Follow("host.md", "1. Stop a static pod", "2. Adopt from the root disk", "3. Start a static pod")
		})
		verify(c)
		third.PowerCut()
		third.Boot()
	})
}

func TestAdoptADiskAndRelease(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, _, third *lab.Machine) {
		joinUngated(c, third, third.MountByFstab)
		c.Downtime("adopt of etcd's disk", c.Etcd(third), func() {
			third.Follow("host.md", "1. Stop a static pod", "2. Adopt a disk that etcd has already", "3. Start a static pod")
		})
		verify(c)

		c.Downtime("release", c.Etcd(third), func() { third.Follow("runbooks.md", "From a static pod") })
		third.PowerCut()
		disk := third.Unplug()
		third.Boot()
		c.Verify()

		third.Plug(disk)
		third.Follow("host.md", "Install", "1. Stop a static pod", "2. Adopt from the root disk", "3. Start a static pod")
	})
}

// The first node's manifest would found a new cluster on a blank disk.
func TestReplaceADisk(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		c.UseEtcdctl(first, second)
		c.Downtime("replacing a disk", c.Etcd(first), func() {
			first.Follow("runbooks.md", "1. Hold etcd down")
			first.Unplug()
			first.Plug(c.NewDisk())
			first.Follow("runbooks.md", "2. Accept the new disk")
			first.PowerCut()
			first.Boot()
			first.UntilRefused(member.Missing)
			c.Serves(second, third)
			Equal(c, "its etcd", first.EtcdPid(), "")
			first.Follow("runbooks.md", "3. Give it a member", "4. Start etcd")
		})
	})
}

func TestRestoreASnapshot(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, _, _ *lab.Machine) {
		// A restore is meant to lose what came after its snapshot.
		c.Writer.Stop()
		c.UseEtcdctl(first, first)
		first.Run("etcdctl snapshot save /share/snapshot.db")
		c.Kube().Do("create", "configmap", "too-late")
		var members []string
		for _, m := range c.Machines {
			members = append(members, m.Name+"="+m.PeerURL())
		}
		c.Downtime("a restore", c.Etcd(first), func() {
			for _, step := range []string{"1. Stop every member", "2. Restore each", "3. Start each"} {
				for _, m := range c.Machines {
					m.Set("SNAPSHOT=/share/snapshot.db", "CLUSTER="+strings.Join(members, ","), "TOKEN=restored")
					m.Follow("runbooks.md", step)
				}
			}
		})
		for _, m := range c.Machines {
			c.Writer.FindAllIn(c, m.Name, c.Objects(m))
			// From the API server's cache, which a falling revision would leave as it was.
			c.Until(m.Name+" to forget", func() error {
				cached, err := m.Try("kubectl --server https://" + m.IP + ":6443 get --raw '/api/v1/namespaces/default/configmaps?resourceVersion=0'")
				return Expect(err == nil && !strings.Contains(cached, "too-late"), true)
			})
		}
		c.StartWriter()
	})
}

func TestWithoutMountgate(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, second, _ *lab.Machine) {
		second.Run("systemctl disable mountgate")
		second.Reboot()
		heldDown(c, second)
		second.Follow("without-mountgate.md", "Start a static pod")
		c.Serves(second)
		before := second.EtcdPid()
		second.Follow("without-mountgate.md", "Go back")
		second.Run("umount /mnt")
		allOpen(c.Lab)
		Equal(c, "its etcd", second.EtcdPid(), before)
	})
}
