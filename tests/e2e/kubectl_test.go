//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func (cluster) try(args ...string) (string, error) {
	out, err := exec.Command("kubectl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out)), err
}

func (c cluster) kubectl(args ...string) string {
	c.Helper()
	return Run(c, "kubectl", args...)
}

// get returns a JSONPath of what the words of object name, or "" if it is not there.
func (c cluster) get(object, path string) string {
	out, err := c.try(append([]string{"get", "-o", "jsonpath=" + path}, strings.Fields(object)...)...)
	if err != nil {
		return ""
	}
	return out
}

func (c cluster) untilIs(object, path, want string) {
	c.Helper()
	c.until(object+" "+path, func() error { return Expect(c.get(object, path), want) })
}

func (c cluster) untilDescribed(object string, parts ...string) {
	c.Helper()
	c.until("the description of "+object, func() error {
		out, _ := c.try("describe", object)
		for _, part := range parts {
			if !strings.Contains(out, part) {
				return fmt.Errorf("want %q in:\n%s", part, out)
			}
		}
		return nil
	})
}

func (c cluster) apply(manifest string) {
	c.Helper()
	Write(c, c.dir+"/manifest.yaml", manifest)
	c.kubectl("apply", "-f", c.dir+"/manifest.yaml")
}

func (c cluster) rollout(object string) {
	c.Helper()
	c.kubectl(append([]string{"rollout", "status", "--timeout", patience.String()}, strings.Fields(object)...)...)
}

func (c cluster) remove(objects ...string) {
	c.Helper()
	c.kubectl(append([]string{"delete", "--timeout", patience.String()}, objects...)...)
}

func (c cluster) etcd(pod string) EtcdClient {
	return EtcdClient{URL: "http://" + c.get("pod/"+pod, "{.status.podIP}") + ":2379"}
}

// untilServes waits until the pod's etcd has the key.
func (c cluster) untilServes(pod, key, want string) {
	c.Helper()
	c.until(pod+" to serve "+key, func() error {
		got, err := c.etcd(pod).Get(key)
		if err == nil {
			Equal(c, pod+"'s key "+key, got, want)
		}
		return err
	})
}

// soloEtcd starts a single member on a new claim of the same name.
func (c cluster) soloEtcd(name, claimSpec string) {
	c.Helper()
	c.apply(fmt.Sprintf(`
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
`, name, claimSpec, etcdImage))
}

func claim(class, size string) string {
	return fmt.Sprintf("storageClassName: %q, resources: {requests: {storage: %s}}", class, size)
}

// volumeOf returns the id of the volume that a claim is bound to.
func (c cluster) volumeOf(claim string) string {
	return c.get("pv/"+c.get("pvc/"+claim, "{.spec.volumeName}"), "{.spec.csi.volumeHandle}")
}

func (c cluster) driverPod() string {
	return c.get("-n kube-system pods -l app.kubernetes.io/name=mountgate", "{.items[0].metadata.name}")
}
