//go:build ha

package ha

import (
	"testing"

	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestCertsRenew(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, _ *lab.Machine) {
		const serial = "cat /etc/kubernetes/pki/etcd/peer.crt"
		cert, pid := first.Run(serial), first.EtcdPid()
		c.Downtime("renewing the certificates", c.Etcd(first), func() { first.Follow("install.md", "Renew the certificates") })
		Equal(c, "a new certificate and a new etcd", first.Run(serial) != cert && first.EtcdPid() != pid, true)
		c.Serves(first)

		// Kubernetes' own manual moves the manifest away for 20 s.
		c.Downtime("moving the manifest under a running kubelet", c.Etcd(second), func() {
			second.Run(`kubeadm certs renew all && mv "$MANIFEST" /root && sleep 20`)
			c.Until("etcd to stop", func() error { return Expect(second.EtcdPid(), "") })
			second.Run(`mv /root/etcd.yaml "$MANIFEST"`)
		})
	})
}

// leave takes a node out of the cluster as kubeadm's manual does.
func leave(c *lab.Cluster, m *lab.Machine) {
	m.Run("kubeadm reset --force")
	c.Until("the Node to go", func() error {
		_, err := c.Kube().Try("delete", "--ignore-not-found", "node", m.Name)
		return err
	})
}

func TestResetAndJoin(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		leave(c, third)
		Contains(c, third.UntilRefused(verdict.Missing), "run kubeadm init or join")
		Equal(c, "on the volume", third.Run(`ls -A "$DATA"`), "")
		c.Serves(first, second)
		c.Join(third)
	})
}

func TestResetWithTheGateShut(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		third.Shutdown()
		disk := third.Unplug()
		third.Boot()
		heldDown(c, third)
		leave(c, third)
		c.Serves(first, second)

		third.Plug(disk)
		c.Until("the gate", func() error { return Expect(third.Status().State, mounter.StateOpen) })
		third.UntilWarned(host.NoManifest)
		Contains(c, third.Run("mountgate status"), "run kubeadm reset again")
		Equal(c, "the manifests", third.Run("ls /etc/kubernetes/manifests"), "")
		leave(c, third)
		c.Join(third)
	})
}
