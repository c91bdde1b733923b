package host

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/internal/host"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// These imitate kubeadm by its file moves. tests/ha runs the real one.

func TestKubeadmsBackupOutlivesTheDisk(t *testing.T) {
	r := oneFS(t)
	backup := r.Dir + "/kubernetes/tmp/kubeadm-backup-manifests-2026-01-01-00-00-00/etcd.yaml"
	Must(t, os.MkdirAll(filepath.Dir(backup), 0o700))
	Must(t, os.Rename(r.Manifest, backup))
	r.Put(Pod("v2", r.DataDir))
	r.Do("host", "--once")
	r.Reboot()
	Equal(t, "the backup", Read(t, backup), r.v1)

	Must(t, os.Rename(backup, r.Manifest))
	r.Do("host", "--once")
	Equal(t, "the manifest after a rollback", r.Entry(), "link to "+r.v1)
}

func TestADroppedProbeWarns(t *testing.T) {
	r := oneFS(t)
	warnsWith := func(manifest string) bool {
		r.Put(manifest)
		r.Do("host", "--once")
		return Warns(r.Status(), host.ProbeDropped)
	}
	probed := r.v1 + "    # readinessProbe: {exec: {command: [/mountgate/mountgate, ready]}}\n"
	Equal(t, "it never had one", warnsWith(r.v1), false)
	Equal(t, "it has one", warnsWith(probed), false)
	Equal(t, "it has lost it", warnsWith(Pod("v2", r.DataDir)), true)
	Equal(t, "it has it again", warnsWith(probed), false)
	Equal(t, "it has lost it again", warnsWith(r.v1), true)
	Contains(t, r.Says(), "rm "+r.StateDir+"/host/etcd-main.probed")
	Must(t, os.Remove(r.StateDir+"/host/etcd-main.probed"))
	Equal(t, "that was meant", warnsWith(r.v1), false)
}

func TestResetWithTheGateShut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		removed string
		linked  bool
	}{
		"reset":                 {"manifests/.etcd* pki", false},
		"only-the-directory":    {"manifests/.etcd*", true},
		"only-the-certificates": {"pki", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := oneFS(t)
			pki := r.Dir + "/kubernetes/pki"
			Write(t, pki+"/ca.crt", "a CA")
			manifest := `{apiVersion: v1, kind: Pod, metadata: {name: etcd}, spec: {
  containers: [{name: etcd, command: [etcd, --data-dir=/data, --peer-trusted-ca-file=/pki/ca.crt], volumeMounts: [{name: d, mountPath: /data}, {name: p, mountPath: /pki}]}],
  volumes: [{name: d, hostPath: {path: ` + r.DataDir + `}}, {name: p, hostPath: {path: ` + pki + `}}]}}`
			r.Put("# YAML\n" + manifest)
			WriteMember(t, r.DataDir, "old")
			r.Do("host", "--once")
			r.Reboot()
			Must(t, os.Remove(r.Device))
			r.Fails("host --once", "DeviceMissing")
			Run(t, "sh", "-c", `cd "$0" && rm -r `+c.removed, r.Dir+"/kubernetes")

			Link(t, r.disk.Path, r.Device)
			r.Do("host", "--once")
			_, err := os.Lstat(r.Manifest)
			Equal(t, "the manifest is back", err == nil, c.linked)
			Equal(t, "the member", MemberIn(r.DataDir), "old")
			if !c.linked {
				Contains(t, r.Says(), "run kubeadm reset again")
			}
		})
	}
}
