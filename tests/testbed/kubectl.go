package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Patience guards a cluster's test against a hang, and outlasts kubelet's longest backoff.
var Patience = func() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("E2E_PATIENCE")); err == nil {
		return d
	}
	return 4 * time.Minute
}()

// KubeletSysctls are what kubelet would write. They are the whole kernel's, so it is given plain files.
const KubeletSysctls = `vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000`

// Kubectl drives the cluster that KUBECONFIG names. An object is kubectl's own words for one, such as "-n a pod/b".
type Kubectl struct{ T T }

// Try runs kubectl, and returns its output.
func (Kubectl) Try(args ...string) (string, error) {
	out, err := exec.Command("kubectl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Do is Try for a command that must succeed.
func (k Kubectl) Do(args ...string) string {
	k.T.Helper()
	return Run(k.T, "kubectl", args...)
}

// Get returns a JSONPath of an object, or "" if it is not there.
func (k Kubectl) Get(object, path string) string {
	out, err := k.Try(append([]string{"get", "-o", "jsonpath=" + path}, strings.Fields(object)...)...)
	if err != nil {
		return ""
	}
	return out
}

// UntilIs waits for Get to return want.
func (k Kubectl) UntilIs(object, path, want string) {
	k.T.Helper()
	Within(k.T, Patience, object+" "+path, func() error { return Expect(k.Get(object, path), want) })
}

// UntilDescribed waits for an object's description to have each of the parts.
func (k Kubectl) UntilDescribed(object string, parts ...string) {
	k.T.Helper()
	Within(k.T, Patience, "the description of "+object, func() error {
		out, _ := k.Try("describe", object)
		for _, part := range parts {
			if !strings.Contains(out, part) {
				return fmt.Errorf("want %q in:\n%s", part, out)
			}
		}
		return nil
	})
}

// Apply applies the text of a manifest.
func (k Kubectl) Apply(manifest string) {
	k.T.Helper()
	file := Dir(k.T) + "/manifest.yaml"
	Write(k.T, file, manifest)
	k.Do("apply", "-f", file)
}

// Rollout waits until all of an object's pods are up to date and ready.
func (k Kubectl) Rollout(object string) {
	k.T.Helper()
	k.Do(append([]string{"rollout", "status", "--timeout", Patience.String()}, strings.Fields(object)...)...)
}

// Remove deletes objects, and waits until they are gone.
func (k Kubectl) Remove(objects ...string) {
	k.T.Helper()
	k.Do(append([]string{"delete", "--timeout", Patience.String()}, objects...)...)
}

// EtcdOf returns a client of a pod's etcd.
func (k Kubectl) EtcdOf(pod string) EtcdClient {
	return EtcdClient{URL: "http://" + k.Get("pod/"+pod, "{.status.podIP}") + ":2379"}
}
