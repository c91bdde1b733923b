//go:build ha

package ha

import (
	"fmt"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The release's default only warned of a loss. None of these configs has an onLoss.
func TestPackageUpgrade(t *testing.T) {
	c := lab.NewCluster(newLab(t), lab.Options{Deb: DebIn(t, ReleaseTree())})
	first, second, third := c.Machines[0], c.Machines[1], c.Machines[2]
	c.Verify()
	restoreByHand(c, third, first, second)

	c.Deb = DebIn(t, Root())
	pids := func() string { return fmt.Sprint(first.EtcdPid(), " ", second.EtcdPid(), " ", third.EtcdPid()) }
	before := pids()
	for _, m := range c.Machines {
		upgradePackage(c, m)
	}
	servesBehindOpenGates(c)
	Equal(c, "etcd's processes", pids(), before)

	lab.PowerCut(c.Machines...)
	for _, m := range c.Machines {
		m.Boot()
	}
	servesBehindOpenGates(c)

	// The first node's manifest would found a new cluster.
	for _, m := range []*lab.Machine{third, first} {
		wipe(m)
		m.UntilRefused(verdict.Missing)
		staysDown(c, m)
		Equal(c, "on the wiped volume", m.Run(`ls -A "$DATA"`), "")
		rejoin(m)
		servesBehindOpenGates(c)
	}

	// The upgrade alone has brought the order at shutdown.
	keepsItsDiskAtShutdown(second, "kubelet", c.Serves)
	servesBehindOpenGates(c)
}

// restoreByHand puts an older copy of a member's directory back, on which it starts and catches up.
func restoreByHand(c *lab.Cluster, m, peer, other *lab.Machine) {
	whileStopped := func(work func()) {
		m.Run("systemctl stop kubelet && kill -KILL " + m.EtcdPid())
		c.Until("its etcd to end", func() error { return Expect(m.EtcdPid(), "") })
		c.Serves(peer, other)
		work()
		m.Run("systemctl start kubelet")
		c.Serves(m)
	}
	whileStopped(func() { m.Run(`cp -a --sparse=always "$DATA/member" /root/older`) })
	m.Run("mountgate host --once")
	whileStopped(func() {
		m.Run(`rm -r "$DATA/member" && mv /root/older "$DATA/member" && sync -f "$DATA"`)
		// etcd exits if its leader remembers what it has forgotten.
		if at := c.Etcd(peer).Standing(c); at.Leader != at.Header.MemberID {
			peer, other = other, peer
		}
		c.UseEtcdctl(peer, peer)
		peer.Run(fmt.Sprintf("etcdctl move-leader %x", c.Etcd(other).Standing(c).Header.MemberID))
		m.UntilWarned(verdict.Stale)
	})
	c.Verify()
	m.Run("mountgate host --once")
	Equal(c, "the release still warns", Warns(m.Status(), verdict.Stale), true)
}

func upgradePackage(c *lab.Cluster, m *lab.Machine) {
	const daemon = "systemctl show --value -p MainPID mountgate"
	Lacks(c, m.Run("cat /etc/mountgate/host.yaml"), "onLoss")
	old := m.Run(daemon)
	m.Set("DEB=" + c.Offer(c.Deb))
	c.Downtime("upgrading mountgate", c.Etcd(m), func() {
		m.Follow("maintenance.md", "Upgrade mountgate")
		c.Writer.UntilMore(c)
	})
	Equal(c, "the daemon is a new one", m.Run(daemon) != old, true)
	Equal(c, "its version", m.Run("/proc/$("+daemon+")/exe --version"), Run(c, Binary(), "--version"))
	m.Run("systemctl is-active mountgate-shutdown && sync -f /")
}

// servesBehindOpenGates allows warnings: these nodes have no backups, and one has had a loss.
func servesBehindOpenGates(c *lab.Cluster) {
	c.Helper()
	c.Verify()
	for _, m := range c.Machines {
		c.Until(m.Name+"'s gate", func() error {
			status := m.Status()
			return Expect(status.State == mounter.StateOpen && status.Refusal == nil && status.Member != nil && status.Member.Running, true)
		})
		m.Run(`test -e "$MANIFEST"`)
	}
}
