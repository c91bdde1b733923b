//go:build ha

package ha

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// notHere are kubeadm's checks of a kernel, a worker and a CoreDNS, which the machines do not have.
const notHere = "SystemVerification,CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration"

func etcdVersion(m *lab.Machine) string { return m.Run("/proc/" + m.EtcdPid() + "/exe --version") }

func TestKubeadmUpgrade(t *testing.T) {
	c := lab.NewCluster(newLab(t), lab.Options{Version: lab.Previous})
	first, second, third := c.Machines[0], c.Machines[1], c.Machines[2]
	for _, m := range c.Machines {
		m.Use(lab.Current, "kubeadm")
		c.LoadImages(m, lab.Current)
	}
	verify(c)
	failedUpgrade(c, first)
	verify(c)
	rejoin(second) // which must not stand in the way of its upgrade
	verify(c)

	const patches = " --patches " + lab.Patches
	upgrade := func(m *lab.Machine, command string) {
		c.Downtime("kubeadm upgrade", c.Etcd(m), func() {
			m.Run("kubeadm upgrade " + command + " --ignore-preflight-errors " + notHere)
		})
		Contains(c, etcdVersion(m), "etcd Version: 3.6")
		upgradeKubelet(c, m)
	}
	before := first.Run(`cat "$MANIFEST"`)
	upgrade(first, "apply --yes "+lab.Current.Name+patches)
	Equal(c, "kubeadm's backup", first.Run("find /etc/kubernetes/tmp -name etcd.yaml -type f | sort | tail -1 | xargs cat"), before)
	upgrade(second, "node"+patches)

	upgrade(third, "node")
	third.UntilWarned(host.ProbeDropped)
	third.Run("kubeadm upgrade node phase control-plane" + patches)
	verify(c)

	Contains(c, third.Run(`cat "$MANIFEST"`), "--initial-cluster=node3="+third.PeerURL()+"\n")
	rejoin(third)
	verify(c)
	third.Run("kubeadm upgrade node" + patches + " --ignore-preflight-errors " + notHere)
	verify(c)
	c.Kube().UntilIs("-n kube-system pods -l component=etcd", `{.items[*].status.conditions[?(@.type=="Ready")].status} {.items[*].spec.containers[0].readinessProbe.exec.command[1]}`,
		"True True True ready ready ready")
}

// upgradeKubelet waits out the new kubelet, which starts every static pod again a few seconds after its own start.
func upgradeKubelet(c *lab.Cluster, m *lab.Machine) {
	const pids = "pgrep --exact 'etcd|kube-apiserver' || true"
	old := strings.Fields(m.Run(pids))
	m.Use(lab.Current, "kubelet")
	m.Run("systemctl restart kubelet")
	m.Until(m.Name+"'s new etcd and API server", func() error {
		now := slices.DeleteFunc(strings.Fields(m.Run(pids)), func(pid string) bool { return slices.Contains(old, pid) })
		return Expect(len(now), 2)
	})
	c.Serves(m)
}

// failedUpgrade gives kubeadm an etcd image that exits at once.
func failedUpgrade(c *lab.Cluster, m *lab.Machine) {
	image := c.ImagesOf(lab.Current)["etcd"]
	m.Import(Image(c, image, "/bin/false=etcd"))
	m.Write("/root/upgrade.yaml", fmt.Sprintf(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply: {kubernetesVersion: %s, forceUpgrade: true, patches: {directory: %s}, ignorePreflightErrors: [%s]}
timeouts: {upgradeManifests: 30s}
`, lab.Current.Name, lab.Patches, notHere))
	before := m.Run(`cat "$MANIFEST"`)
	c.Downtime("a kubeadm upgrade that rolls back", c.Etcd(m), func() {
		out, _ := m.Try("kubeadm upgrade apply --config /root/upgrade.yaml")
		Contains(c, out, "rolled the state back")
	})
	Equal(c, "the manifest", m.Run(`cat "$MANIFEST"`), before)
	Contains(c, etcdVersion(m), "etcd Version: 3.5")
	c.LoadImages(m, lab.Current)
}
