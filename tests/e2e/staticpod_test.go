//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

const (
	manifest = "/etc/kubernetes/manifests/etcd.yaml"
	dataDir  = "/var/lib/etcd"
	diskLink = "/run/by-id/nvme-example"
	etcdPKI  = "/etc/kubernetes/pki/etcd/"
)

// staticPod takes the manifest that kubeadm writes through a node's whole life.
func staticPod(c cluster) {
	c.stop("controller-manager", "scheduler", "dns")
	c.kube.Do("delete", "pods", "--all", "-A", "--force")
	c.powerOff()
	Must(c, os.RemoveAll("/var/lib/kubelet/pods"))
	c.Setenv("DEB", DebIn(c, Root()))
	c.Setenv("DISK", diskLink)
	for name, value := range map[string]string{
		"DATA": dataDir, "DIR": dataDir, "MANIFEST": manifest, "UNIT": "kubelet", "SNAPSHOT": c.dir + "/snapshot.db",
		"NAME": NodeID, "PEER_URL": "https://" + nodeIP + ":2380", "CLUSTER": NodeID + "=https://" + nodeIP + ":2380", "TOKEN": "restored",
	} {
		c.Setenv(name, value)
	}
	c.start("containerd", "kubelet")
	c.run("control", withoutAPI(withoutTheGate))
	disk := NewDiskOfSize(c, 1<<30)
	Link(c, disk.Path, diskLink)
	c.run("move-in", moveIn)
	c.run("reboot", withoutAPI(func(c cluster) { rebootWithoutTheDisk(c, disk) }))
	c.run("upgrade", kubeadmUpgrade)
	c.run("restore", restoreSnapshot)
	c.run("wipe", withoutAPI(wipeAndRestart))
	c.run("by-hand", withoutAPI(withoutMountgate))
	replacement := NewDiskOfSize(c, 1<<30)
	c.run("replace", func(c cluster) { replaceDisk(c, replacement) })
	c.run("release", release)
	Link(c, NewDiskOfSize(c, 1<<30).Path, diskLink)
	c.run("new-node", newNode)
	c.run("certs-and-readiness", certsAndReadiness)
}

// withoutAPI stops the API server for one step. A kubelet that has started and
// has not heard from it since runs static pods, but stops none.
func withoutAPI(test func(cluster)) func(cluster) {
	return func(c cluster) {
		c.stop("apiserver")
		test(c)
		c.start("apiserver")
		c.waitForAPI()
		c.stop("kubelet") // sooner than its own backoff would reconnect
		c.start("kubelet")
		c.until("kubelet to hear from it", func() error {
			return Expect(strings.Contains(c.running["kubelet"].Log(), "Finished populating initial desired state"), true)
		})
	}
}

func etcdctl(args ...string) (string, error) {
	out, err := exec.Command("etcdctl", append([]string{
		"--endpoints=https://127.0.0.1:2379", "--command-timeout=2s", "--cacert=" + etcdPKI + "ca.crt",
		"--cert=" + etcdPKI + "healthcheck-client.crt", "--key=" + etcdPKI + "healthcheck-client.key",
	}, args...)...).Output()
	return strings.TrimSpace(string(out)), err
}

func (c cluster) etcdctl(args ...string) (out string) {
	c.Helper()
	c.until("etcd", func() (err error) {
		out, err = etcdctl(args...)
		return err
	})
	return out
}

func (c cluster) hasKey(want string) {
	c.Helper()
	Equal(c, "etcd's key", c.etcdctl("get", "key", "--print-value-only"), want)
}

func (c cluster) untilLinked() {
	c.Helper()
	c.until("the link", func() error {
		_, err := os.Readlink(manifest)
		return err
	})
}

func etcdPids() string { return fmt.Sprint(processes("etcd --")) }

// writeManifest has kubeadm write etcd's manifest, with more lines for its InitConfiguration.
func (c cluster) writeManifest(more ...string) {
	Write(c, c.dir+"/kubeadm.yaml", strings.Join(append(more, Read(c, "testdata/kubeadm.yaml")), "\n"))
	Run(c, "kubeadm", "init", "phase", "etcd", "local", "--config", c.dir+"/kubeadm.yaml")
}

func withoutTheGate(c cluster) {
	NewDiskOfSize(c, 1<<30).Mkfs("ext4").Mount(dataDir)
	c.writeManifest()
	c.etcdctl("put", "key", "lost")
	c.powerOff()
	c.start("containerd", "kubelet")
	c.hasKey("")
	Equal(c, "on the root disk", Names(c, dataDir), "member")
}

func moveIn(c cluster) {
	for i := range 20 {
		c.etcdctl("put", fmt.Sprint("more-", i), "x")
	}
	c.etcdctl("put", "key", "kept")
	before := c.etcdctl("get", "", "--prefix")
	c.follow("by-hand.md", "Install")
	Must(c, os.MkdirAll("/etc/systemd/system/etcd.service.d", 0o755))
	Write(c, "/etc/systemd/system/etcd.service", "[Service]\nExecStart=/bin/true\n")
	Run(c, "cp", "/usr/share/mountgate/etcd-gate.conf", "/etc/systemd/system/etcd.service.d/")
	Equal(c, "systemd-analyze", Run(c, "systemd-analyze", "verify", "mountgate.service", "etcd.service"), "")
	c.follow("by-hand.md", "1. Stop a static pod", "2. Adopt from the root disk", "3. Start a static pod")
	Equal(c, "all keys", c.etcdctl("get", "", "--prefix"), before)
	c.untilLinked()
	Equal(c, "etcd runs on the volume", Status(c, stateDir, "etcd-main").Member.Running, true)
}

func rebootWithoutTheDisk(c cluster, disk *Disk) {
	c.powerOff()
	Must(c, os.Remove(diskLink))
	// Each canary shows that kubelet has read the directory, and run what it could.
	canary := func(name string) {
		Write(c, "/run/canary.yaml", fmt.Sprintf(
			"# YAML, not JSON\n"+`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {hostNetwork: true, containers: [{name: c, image: "localhost/pause:1", args: [%[1]s]}]}}`, name))
		Run(c, "mv", "/run/canary.yaml", filepath.Dir(manifest))
		c.until("the canary", func() error { return Expect(len(processes("pause "+name)), 1) })
		Equal(c, "etcd's processes", etcdPids(), "[]")
		Equal(c, "on the root disk", Names(c, dataDir), "")
		Must(c, os.Remove(filepath.Dir(manifest)+"/canary.yaml"))
	}
	c.start("containerd", "kubelet")
	canary("before-mountgate")
	c.start("mountgate")
	c.until("the refusal", func() error { return Expect(Status(c, stateDir, "etcd-main").Refusal.Reason, mounter.DeviceMissing) })
	canary("after-mountgate")
	Link(c, disk.Path, diskLink)
	c.hasKey("kept")

	before := etcdPids()
	Unmount(c, dataDir)
	Unmount(c, stateDir+"-mnt/etcd-main")
	c.until("the repair", func() error { return Expect(Status(c, stateDir, "etcd-main").State, mounter.StateOpen) })
	c.stop("mountgate")
	c.start("mountgate")
	c.hasKey("kept")
	Equal(c, "etcd's processes", etcdPids(), before)
}

func kubeadmUpgrade(c cluster) {
	// The daemon is late, so that kubelet runs the plain file before it becomes a link.
	c.stop("mountgate")
	before, backup := etcdPids(), "/etc/kubernetes/backup.yaml"
	Must(c, os.Rename(manifest, backup))
	c.writeManifest("patches: {directory: /usr/share/mountgate/kubeadm-patches}")
	Contains(c, Read(c, manifest), "/mountgate/mountgate")
	restarted := func() {
		c.until("a new etcd", func() error { return Expect(etcdPids() != before && etcdPids() != "[]", true) })
		c.hasKey("kept")
		before = etcdPids()
	}
	restarted()
	c.start("mountgate")
	c.untilLinked()
	pid := strings.Trim(before, "[]")
	Equal(c, "the patched probe", Run(c, "nsenter", "-t", pid, "-m", "-p", "/mountgate/mountgate", "ready"), "ready")
	Run(c, "sleep", "3") // kubelet stops a pod within a second of the event
	Equal(c, "etcd's processes after the swap", etcdPids(), before)

	Must(c, os.Rename(backup, manifest))
	restarted()
	Equal(c, "the patch is rolled back", strings.Contains(Read(c, manifest), "/mountgate/mountgate"), false)
}

func restoreSnapshot(c cluster) {
	c.etcdctl("snapshot", "save", os.Getenv("SNAPSHOT"))
	c.etcdctl("put", "key", "spoilt")
	c.etcdctl("defrag") // which flushes that write, so that the plan has its warning from the start
	c.follow("runbooks.md", "2. Restore the first node")
	c.hasKey("kept")
}

// The daemon is stopped before it can withdraw the manifest, so only the kernel keeps kubelet from restarting etcd.
func wipeAndRestart(c cluster) {
	c.powerOff()
	c.start("containerd", "kubelet", "mountgate")
	c.hasKey("kept")
	Must(c, os.Rename(dataDir+"/member", dataDir+"/aside"))
	c.until("the freeze", func() error { return Expect(fmt.Sprint(SealedUnder(dataDir)), "["+dataDir+"]") })
	c.stop("mountgate")
	signal("etcd --", syscall.SIGKILL)
	c.untilLogged("kube-system_etcd-*/etcd", "operation not permitted")
	Equal(c, "the verdict", Status(c, stateDir, "etcd-main").Refusal.Reason, verdict.Missing)
	Lacks(c, Names(c, dataDir)+" ", "member ")

	c.stop("kubelet")
	Run(c, "mountgate", "pause", "etcd-main")
	Must(c, os.Rename(dataDir+"/aside", dataDir+"/member"))
	Run(c, "mountgate", "resume", "etcd-main")
	c.powerOff()
	c.start("containerd", "kubelet", "mountgate")
	c.hasKey("kept")
}

func withoutMountgate(c cluster) {
	c.powerOff()
	c.start("containerd", "kubelet")
	c.follow("by-hand.md", "Start a static pod")
	c.hasKey("kept")
	before := etcdPids()
	c.follow("by-hand.md", "Go back")
	c.untilLinked()
	Unmount(c, "/mnt")
	Equal(c, "the gate", Status(c, stateDir, "etcd-main").State, mounter.StateOpen)
	Equal(c, "etcd's processes", etcdPids(), before)
}

func replaceDisk(c cluster, replacement *Disk) {
	Link(c, replacement.Path, diskLink)
	Shutdown(c, dataDir)
	c.until("etcd to be stopped", func() error { return Expect(etcdPids(), "[]") })
	c.follow("runbooks.md", "2. Restore the first node")
	c.hasKey("kept")
	Equal(c, "the filesystem", Status(c, stateDir, "etcd-main").FSUUID.String(), replacement.UUID())
}

func release(c cluster) {
	c.shell("! dpkg --purge mountgate") // it is refused while the volume is gated
	c.powerOff()
	Equal(c, "sealed with the gate down", fmt.Sprint(SealedUnder(dataDir)), "["+dataDir+"]")

	// The manual's other way out works on the seal.
	c.shell("mount $DISK /mnt\n" + CommandsOf(c, "by-hand.md", "Run on the root disk") + "umount /mnt")
	Contains(c, Names(c, dataDir), "member")
	Must(c, os.RemoveAll(dataDir))

	c.follow("by-hand.md", "Install")
	c.start("containerd", "kubelet", "mountgate")
	c.hasKey("kept")
	c.follow("maintenance.md", "From a static pod")
	c.powerOff()
	c.start("containerd", "kubelet")
	c.hasKey("kept")
}

func newNode(c cluster) {
	c.powerOff()
	for _, path := range []string{manifest, dataDir, stateDir + "/host"} {
		Must(c, os.RemoveAll(path))
	}
	c.start("containerd", "kubelet")
	c.follow("by-hand.md", "Install")
	c.follow("by-hand.md", "A new kubeadm node")
	c.writeManifest()
	c.untilLinked()
	c.etcdctl("put", "key", "new")
	Equal(c, "etcd runs on the volume", Status(c, stateDir, "etcd-main").Member.Running, true)
}

func certsAndReadiness(c cluster) {
	Run(c, "cp", "/etc/kubernetes/super-admin.conf", "/etc/kubernetes/etcd-certs.conf")
	Run(c, "cp", "--remove-destination", Root()+"/deploy/host/etcd-pod.yaml", manifest)
	c.until("the init container", func() error { return Expect(len(processes("mountgate certs")), 1) })
	for _, kind := range []string{"peer", "server"} {
		c.kube.Do("create", "secret", "tls", "-n", "kube-system", kind+"-"+NodeID, "--cert", etcdPKI+kind+".crt", "--key", etcdPKI+kind+".key")
	}
	c.hasKey("new")
	Equal(c, "the key", Read(c, "/etc/kubernetes/etcd-certs/system:etcd-peer:node-a.key"), Read(c, etcdPKI+"peer.key"))
	ready := func(want string) {
		c.Helper()
		c.kube.UntilIs("-n kube-system pod/etcd-"+NodeID, `{.spec.initContainers[0].name} {.status.conditions[?(@.type=="Ready")].status}`, "peer-certs "+want)
	}
	ready("True")

	// A second member that is not there takes the quorum away, and brings it back.
	const peerURL = "https://" + nodeIP + ":2390"
	c.etcdctl("member", "add", "second", "--peer-urls", peerURL)
	ready("False")
	Start(quiet{c.T}, exec.Command("etcd-next", "--name=second", "--data-dir=/run/second", "--initial-cluster-state=existing",
		"--initial-cluster=second="+peerURL+","+NodeID+"=https://"+nodeIP+":2380", "--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL,
		"--listen-client-urls=http://127.0.0.1:2389", "--advertise-client-urls=http://127.0.0.1:2389",
		"--peer-trusted-ca-file="+etcdPKI+"ca.crt", "--peer-cert-file="+etcdPKI+"peer.crt", "--peer-key-file="+etcdPKI+"peer.key"))
	ready("True")

	// Paused, the gate leaves the dead disk for the probe to find.
	Run(c, "mountgate", "pause", "etcd-main")
	Shutdown(c, dataDir)
	ready("False")
	c.until("the probe's own words", func() error {
		return Expect(strings.Contains(c.kube.Get("-n kube-system events", "{.items[*].message}"), "/var/lib/etcd cannot be written"), true)
	})

	// After a full outage, the pair on the host is enough.
	c.stop("apiserver")
	c.powerOff()
	Run(c, "mountgate", "resume", "etcd-main")
	c.start("containerd", "kubelet", "mountgate")
	c.hasKey("new")
}
