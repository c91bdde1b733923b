//go:build ha

package ha

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var pods = []string{"etcd-0", "etcd-1", "etcd-2"}

func helm(args ...string) *exec.Cmd {
	return exec.Command("helm", append(args, "mountgate", Root()+"/deploy/chart", "-n", "kube-system")...)
}

func TestChart(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		k := c.Kube()
		installExample(c)
		client, tries := k.EtcdOf(pods[0]), 0
		writer := StartWriter(t, func(key string) error {
			err := client.Put(key, "x")
			if tries++; err != nil {
				client = k.EtcdOf(pods[tries%len(pods)])
			}
			return err
		})
		whole := func() {
			t.Helper()
			writer.UntilMore(t)
			for _, pod := range pods {
				writer.FindAllIn(t, pod, func() (map[string]bool, error) { return k.EtcdOf(pod).Keys() })
			}
			k.Rollout("statefulset/etcd")
		}
		whole()

		k.Do("drain", second.Name, "--ignore-daemonsets", "--delete-emptydir-data")
		writer.UntilMore(t)
		second.Reboot()
		k.Do("uncordon", second.Name)
		whole()

		third.PowerCut()
		third.Boot()
		c.Serves(third)
		whole()

		pod := k.Get("pods -l app=etcd --field-selector spec.nodeName="+first.Name, "{.items[0].metadata.name}")
		volume := k.Get("pvc/data-"+pod, "{.spec.volumeName}")
		deleteClaim(c, pod)
		untilLogged(c, pod, "It votes and serves")
		whole()
		Equal(t, "it has a new volume", k.Get("pvc/data-"+pod, "{.spec.volumeName}") != volume, true)

		changeAClass(c)
		whole()
		writer.Stop()
		foundsNoSecondCluster(c)
		k.Remove("statefulset/etcd", "--cascade=foreground")
		Run(t, "helm", "uninstall", "mountgate", "-n", "kube-system")
	})
}

func deleteClaim(c *lab.Cluster, pod string) {
	Run(c, "env", "POD="+pod, "bash", "-ec", CommandsOf(c, "statefulset.md", "A new claim for one member"))
}

func untilLogged(c *lab.Cluster, pod, words string) {
	c.Helper()
	c.Until(pod+" to log "+words, func() error {
		log, _ := c.Kube().Try("logs", pod, "-c", "etcd")
		return Expect(strings.Contains(log, words), true)
	})
}

// foundsNoSecondCluster deletes two claims while the third pod is down.
func foundsNoSecondCluster(c *lab.Cluster) {
	k := c.Kube()
	node := k.Get("pod/"+pods[2], "{.spec.nodeName}")
	k.Do("cordon", node)
	defer k.Do("uncordon", node)
	k.Remove("pod/" + pods[2])
	k.Do("delete", "pvc/data-"+pods[0], "pvc/data-"+pods[1], "pod/"+pods[0], "pod/"+pods[1])
	for _, pod := range pods[:2] {
		untilLogged(c, pod, "there has been one of cluster")
	}
	for _, pod := range pods[:2] {
		Lacks(c, k.Do("logs", pod, "-c", "etcd"), `"level"`)
	}
}

// installExample labels the nodes as kubeadm, as k3s, RKE2 and k0s, and as MicroK8s do.
func installExample(c *lab.Cluster) {
	const role = "node-role.kubernetes.io/control-plane"
	k := c.Kube()
	c.PrepareDriver()
	k.Do("label", "node", "node2", "--overwrite", role+"=true")
	k.Do("label", "node", "node3", role+"-", "node.kubernetes.io/microk8s-controlplane=microk8s-controlplane")
	defer k.Do("label", "nodes", "--all", "--overwrite", role+"=")
	Must(c, helm("install").Run())
	k.Apply(ReleasedExample(c))
	k.Rollout("statefulset/etcd")
	Equal(c, "the members' nodes", k.Get("pods -l app=etcd --sort-by .spec.nodeName", "{.items[*].spec.nodeName}"), "node1 node2 node3")
	Equal(c, "which classes can grow", k.Get("storageclasses", "{.items[*].allowVolumeExpansion}"), "true false")
}

func changeAClass(c *lab.Cluster) {
	const driver = "-n kube-system daemonset/mountgate"
	k := c.Kube()
	change := []string{"upgrade", "--set", "logLevel=1,storageClasses.mountgate.parameters.fsType=xfs"}
	out, err := helm(change...).CombinedOutput()
	Contains(c, fmt.Sprint(err, string(out)), "exit status 1", "kubectl delete storageclass mountgate")
	Equal(c, "the driver's generation", k.Get(driver, "{.metadata.generation}"), "1")
	k.Remove("storageclass/mountgate")
	Must(c, helm(change...).Run())
	Equal(c, "the class", k.Get("storageclass/mountgate", "{.parameters.fsType}"), "xfs")
	k.Rollout(driver)
}
