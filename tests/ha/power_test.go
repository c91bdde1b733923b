//go:build ha

package ha

import (
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// heldDown shows that kubelet has run what it can on a machine, and that etcd is not among it.
func heldDown(c *lab.Cluster, m *lab.Machine) {
	c.Helper()
	c.Until(m.Name+"'s other pods", func() error {
		_, err := m.Try("pgrep -x kube-apiserver && pgrep -x kube-scheduler")
		return err
	})
	// With no gate, this is where an empty cluster shows.
	c.Until(m.Name+" to have no etcd", func() error {
		_ = c.Writer.TryFindAllIn(c, m.Name, c.Objects(m))
		return Expect(m.EtcdPid(), "")
	})
	Equal(c, "on the root disk", m.Run("ls -A "+lab.DataDir), "")
}

// The first node is the dangerous one: its manifest names no other member.
func TestPowerCutWithADiskMissing(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		lab.PowerCut(c.Machines...)
		disk := first.Unplug()
		for _, m := range c.Machines {
			m.Boot()
		}
		c.Serves(second, third)
		heldDown(c, first)
		first.UntilRefused(mounter.DeviceMissing)
		first.Plug(disk)
	})
}

func TestRebootWithALateDisk(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		c.Downtime("a reboot", c.Etcd(second), second.Reboot)
		c.Serves(second)

		first.Shutdown()
		disk := first.Unplug()
		first.Boot()
		heldDown(c, first)
		c.Serves(second, third)
		first.Plug(disk)
	})
}

func TestPowerCutWithTwoDisksSwapped(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, _ *lab.Machine) {
		swap := func() {
			a, b := first.Unplug(), second.Unplug()
			first.Plug(b)
			second.Plug(a)
		}
		lab.PowerCut(c.Machines...)
		swap()
		before := first.Disk.Sum() + second.Disk.Sum()
		for _, m := range c.Machines {
			m.Boot()
		}
		for _, m := range []*lab.Machine{first, second} {
			heldDown(c, m)
			Contains(c, m.UntilRefused(mounter.WrongDisk), "data is on the expected disk")
		}
		Equal(c, "the disks", first.Disk.Sum()+second.Disk.Sum(), before)
		swap()
	})
}

func TestDiskPulledAndPutBack(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		disk := third.Unplug()
		c.Until("its etcd to end", func() error { return Expect(third.EtcdPid(), "") })
		c.Serves(first, second)
		third.Plug(disk)
	})
}

func TestNetworkCut(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		before := first.EtcdPid()
		first.Connect(false)
		c.Serves(second, third)
		first.Run("systemctl restart mountgate")
		c.Until("the first check of the new daemon", func() error { return Expect(first.Status().State, mounter.StateOpen) })
		first.Connect(true)
		c.Serves(first)
		Equal(c, "its etcd", first.EtcdPid(), before)
	})
}
