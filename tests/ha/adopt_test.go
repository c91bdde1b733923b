//go:build ha

package ha

import (
	"testing"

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
	m.Follow("by-hand.md", "Install")
}

func TestAdoptFromTheRootDisk(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, _, third *lab.Machine) {
		joinUngated(c, third, func() {})
		c.Downtime("adopt from the root disk", c.Etcd(third), func() {
			third.Follow("by-hand.md", "1. Stop a static pod", "2. Adopt from the root disk", "3. Start a static pod")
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
			third.Follow("by-hand.md", "1. Stop a static pod", "2. Adopt a disk that etcd has already", "3. Start a static pod")
		})
		verify(c)

		c.Downtime("release", c.Etcd(third), func() { third.Follow("maintenance.md", "From a static pod") })
		third.PowerCut()
		disk := third.Unplug()
		third.Boot()
		c.Verify()

		third.Plug(disk)
		third.Follow("by-hand.md", "Install", "1. Stop a static pod", "2. Adopt from the root disk", "3. Start a static pod")
	})
}

func TestWithoutMountgate(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, second, _ *lab.Machine) {
		second.Run("systemctl disable mountgate")
		second.Reboot()
		heldDown(c, second)
		second.Follow("by-hand.md", "Start a static pod")
		c.Serves(second)
		before := second.EtcdPid()
		second.Follow("by-hand.md", "Go back")
		second.Run("umount /mnt")
		allOpen(c.Lab)
		Equal(c, "its etcd", second.EtcdPid(), before)
	})
}
