//go:build ha

package ha

import (
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func replaceDisk(m *lab.Machine) {
	m.Unplug()
	m.Plug(m.NewDisk())
}

func rejoin(m *lab.Machine) {
	m.Helper()
	Contains(m, m.Follow("runbooks.md", "One member is lost"), "It votes and serves")
	m.Run(`find "$DATA" -path '*.set-aside-*' -delete`)
}

// The first node's manifest would found a new cluster on a blank disk.
func TestReplaceADisk(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		c.Downtime("replacing a disk", c.Etcd(first), func() {
			replaceDisk(first)
			first.UntilRefused(mounter.DiskBlank)
			rejoin(first)
		})
		verify(c)
		c.Downtime("a rejoin of a running member", c.Etcd(second), func() { rejoin(second) })
		verify(c)

		first.Run("cp /etc/mountgate/host.yaml /root && sed -i -e /onLoss/d -e '/dataDir:/a\\    onLoss: rejoin' /etc/mountgate/host.yaml && systemctl restart mountgate")
		replaceDisk(first)
		first.UntilRefused(mounter.DiskBlank)
		c.Serves(second, third)
		first.Run("mountgate forget etcd-main --yes")
		first.UntilRefused(verdict.Missing)
		verify(c)
		first.Run("mv /root/host.yaml /etc/mountgate && sync -f /etc && systemctl restart mountgate")
	})
}

// backUp follows the runbook on one machine, and names the file on all.
func backUp(m *lab.Machine) {
	m.Run("rm -rf /share/backups")
	m.Set("BACKUPS=/share/backups")
	m.Follow("runbooks.md", "1. Choose the snapshot")
	for _, other := range m.Machines {
		other.Set("SNAPSHOT=" + m.Run("ls /share/backups/*.db"))
	}
}

// restoreFirst returns the command for the others.
func restoreFirst(m *lab.Machine) string {
	return "mountgate " + strings.Join(ForTheOthers(m, m.Follow("runbooks.md", "2. Restore the first node")), " ")
}

// restored runs a restore, after which each API server must show the backup's objects and no later one.
func restored(c *lab.Cluster, restore func()) {
	c.Writer.Stop()
	backUp(c.Machines[1])
	c.Kube().Do("create", "configmap", "too-late")
	restore()
	for _, m := range c.Machines {
		c.Writer.FindAllIn(c, m.Name, c.Objects(m))
		// The second list is from the cache, which a falling revision would leave as it was.
		for _, query := range []string{"", "?resourceVersion=0"} {
			var list string
			c.Until(m.Name+"'s list", func() (err error) {
				list, err = m.Try("kubectl --server https://" + m.IP + ":6443 get --raw '/api/v1/namespaces/default/configmaps" + query + "'")
				return err
			})
			Lacks(c, list, "too-late")
		}
	}
	c.StartWriter()
	c.Kube().Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: new}, spec: {replicas: 3, selector: {matchLabels: {app: new}},
  template: {metadata: {labels: {app: new}}, spec: {tolerations: [{operator: Exists}], containers: [{name: pause, image: "` + PauseImage + `"}]}}}}`)
	c.Kube().Rollout("deployment/new")
	c.Kube().Remove("deployment/new")
}

func TestRestoreOnThreeBlankDisks(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		restored(c, func() {
			c.Downtime("a restore", c.Etcd(first), func() {
				for _, m := range c.Machines {
					replaceDisk(m)
				}
				for _, m := range c.Machines {
					m.UntilRefused(mounter.DiskBlank)
					c.Until(m.Name+"'s etcd to be stopped", func() error { return Expect(m.EtcdPid(), "") })
				}
				others := restoreFirst(second)
				third.Run(others)
				first.Run(others)
			})
		})
	})
}

// The first node's API server fails until kubelet backs off for long.
func TestRestoreByASlowOperator(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		restored(c, func() {
			for _, m := range []*lab.Machine{second, third} {
				m.Run(`systemctl stop kubelet && pkill -KILL -x etcd`)
			}
			others := restoreFirst(first)
			c.Until("the backoff", func() error {
				_, err := first.Try("journalctl -u kubelet -n 5 | grep 'back-off 20s restarting failed container=kube-apiserver'")
				return err
			})
			second.Run(others)
			third.Run(others)
		})
		Contains(c, first.Run("journalctl -u mountgate -n 100"), "to end its backoff")
		for _, m := range c.Machines {
			m.Run(`find "$DATA" -path '*.set-aside-*' -delete`)
		}
	})
}
