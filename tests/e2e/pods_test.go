//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// untilServes waits until the pod's etcd has the key.
func (c cluster) untilServes(pod, key, want string) {
	c.Helper()
	c.until(pod+" to serve "+key, func() error {
		got, err := c.kube.EtcdOf(pod).Get(key)
		if err == nil {
			Equal(c, pod+"'s key "+key, got, want)
		}
		return err
	})
}

// soloEtcd starts a single member on a new claim of the same name. Its pod may have more containers.
func (c cluster) soloEtcd(name, claimSpec string, more ...string) {
	c.Helper()
	pod := fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {accessModes: [ReadWriteOncePod], %[2]s}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  enableServiceLinks: false
  tolerations: [{operator: Exists}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
  containers:
    - name: etcd
      image: %[3]s
      args: [--name=%[1]s, --data-dir=/data, "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://127.0.0.1:2379"]
      volumeMounts: [{name: data, mountPath: /data}]
`, name, claimSpec, EtcdImage)
	for _, container := range more {
		pod += "    - " + container + "\n"
	}
	c.kube.Apply(pod)
}

func claim(class, size string) string {
	return fmt.Sprintf("storageClassName: %q, resources: {requests: {storage: %s}}", class, size)
}

// volumeOf returns the id of the volume that a claim is bound to.
func (c cluster) volumeOf(claim string) string {
	return c.kube.Get("pv/"+c.kube.Get("pvc/"+claim, "{.spec.volumeName}"), "{.spec.csi.volumeHandle}")
}

func (c cluster) driverPod() string {
	return c.kube.Get("-n kube-system pods -l app.kubernetes.io/name=mountgate", "{.items[0].metadata.name}")
}

// untilLogged waits for some text in a log of the containers that match.
func (c cluster) untilLogged(containers, text string) {
	c.Helper()
	c.until(containers+" to log "+text, func() error {
		logs, _ := filepath.Glob("/var/log/pods/" + containers + "/*.log")
		return Expect(slices.ContainsFunc(logs, func(log string) bool {
			content, _ := os.ReadFile(log)
			return strings.Contains(string(content), text)
		}), true)
	})
}
