//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestCluster(t *testing.T) {
	c := newCluster(t)
	c.run("install", install)
	c.run("statefulset", formCluster)
	c.run("policy", admissionPolicy)
	c.run("upgrade", rollingUpgrades)
	c.run("kubelet-restart", kubeletRestart)
	c.run("lost-mounts", lostMounts)
	c.run("reboot", reboot)
	c.run("wiped-member", wipedMember)
	c.run("rolled-back-leader", rolledBackLeader)
	c.run("wrong-disk", wrongDisk)
	c.run("pool", poolSizes)
	c.run("restarts", restartsUnderCSI)
	c.run("hold", holdUnderCSI)
	c.run("disk-pool", diskPool)
	c.run("cloud", cloudPlugin)
	c.run("uninstall", uninstall)
	c.run("static-pod", staticPod)
}

const (
	daemonSet = "-n kube-system daemonset/mountgate"
	members   = "pods -l app=etcd"
	// Each container's id changes when it restarts.
	containers = "{.items[*].status.containerStatuses[*].containerID}"
)

func install(c cluster) {
	c.kube.Do("apply", "-k", Root()+"/deploy/manifests")
	c.kube.Rollout(daemonSet)
}

func formCluster(c cluster) {
	c.kube.Apply(ReleasedExample(c))
	c.kube.Rollout("statefulset/etcd")
	c.kube.Rollout("statefulset/etcd") // also when nothing is rolling
	Equal(c, "claims", c.kube.Get("pvc", "{.items[*].status.phase}"), "Bound Bound Bound")
	Contains(c, c.kube.Get("volumeattachments", "{.items[*].status.attachmentMetadata.devicePath}"), stateDir+"/pool/dev/"+c.volumeOf("data-etcd-0"))
	Equal(c, "attachments' finalizers", c.kube.Get("volumeattachments", "{.items[*].metadata.finalizers}"), "")
	Must(c, c.kube.EtcdOf("etcd-0").Put("first", "kept"))
	c.untilServes("etcd-2", "first", "kept")
	Contains(c, c.kube.Do("exec", "-n", "kube-system", "daemonset/mountgate", "--", "mountgate", "status"), ": open", "running; member")
	c.Logf("the driver has %.1f MiB resident", Metric(c, nodeIP+":9809", "process_resident_memory_bytes")/(1<<20))
	Contains(c, Scrape(c, nodeIP+":9809"), `mountgate_calls_total{code="OK",method="ControllerPublishVolume"}`, "mountgate_probe_duration_seconds_count")
}

// asPlugin returns a client with the credentials of a release's pod.
func (c cluster) asPlugin(release, pod string) *kube.Client {
	token := c.kube.Do("create", "token", "-n", "kube-system", release, "--bound-object-kind=Pod", "--bound-object-name="+pod)
	plugin, err := kube.New(&rest.Config{Host: "https://" + nodeIP, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAFile: "/etc/kubernetes/pki/ca.crt"}})
	Must(c, err)
	return plugin
}

func admissionPolicy(c cluster) {
	c.kube.Apply(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: elsewhere},
  spec: {attacher: csi.mountgate.io, nodeName: node-b, source: {persistentVolumeName: none}}}`)
	plugin := c.asPlugin("mountgate", c.driverPod())
	report := func(name string) error {
		return plugin.Storage.Patch(types.MergePatchType).Resource("volumeattachments").Name(name).SubResource("status").
			Body([]byte(`{"status":{"attached":true}}`)).Do(c.Context()).Error()
	}
	Contains(c, fmt.Sprint(plugin.Core.Post().Resource("persistentvolumes").SetHeader("Content-Type", "application/yaml").Body([]byte(
		`{metadata: {name: root}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1}, hostPath: {path: /}}}`,
	)).Do(c.Context()).Error()), "only its own driver's volumes")
	Contains(c, fmt.Sprint(report("elsewhere")), "only on its own node's attachments")
	Must(c, report(c.kube.Get("volumeattachments", "{.items[0].metadata.name}")))
	Equal(c, "another node's attachment", c.kube.Get("volumeattachment/elsewhere", "{.status}"), `{"attached":false}`)
	c.kube.Remove("volumeattachment/elsewhere")

	const elsewhere = "{apiVersion: v1, kind: ConfigMap, metadata: {name: mountgate-member-%s, namespace: kube-system, annotations: {mountgate.io/node: %s}}}"
	c.kube.Apply(fmt.Sprintf(elsewhere, "b", "node-b"))
	node, volume := c.kube.Get("nodes", "{.items[0].metadata.name}"), c.kube.Get("pvc/data-etcd-0", "{.spec.volumeName}")
	records := func(request *rest.Request, name string) *rest.Request {
		return request.Namespace("kube-system").Resource("configmaps").SetHeader("Content-Type", "application/yaml").Suffix(name)
	}
	for _, request := range []*rest.Request{
		records(plugin.Core.Delete(), "mountgate-member-b"),
		records(plugin.Core.Put(), "mountgate-member-b").Body(fmt.Appendf(nil, elsewhere, "b", node)),
		records(plugin.Core.Post(), "").Body(fmt.Appendf(nil, elsewhere, "c", "node-b")),
		records(plugin.Core.Delete(), "kube-root-ca.crt"),
	} {
		Contains(c, fmt.Sprint(request.Do(c.Context()).Error()), "only its own node's records")
	}
	c.kube.Remove("-n", "kube-system", "configmap/mountgate-member-b")
	c.kube.UntilDescribed("pv/"+volume, "mountgate.io/filesystem")
	forget := plugin.Core.Patch(types.MergePatchType).Resource("persistentvolumes").Name(volume).Body([]byte(`{"metadata":{"annotations":{"mountgate.io/filesystem":null}}}`))
	Contains(c, fmt.Sprint(forget.Do(c.Context()).Error()), "which filesystem a volume has had")
}

func rollingUpgrades(c cluster) {
	client, tries := c.kube.EtcdOf("etcd-0"), 0
	writer := StartWriter(c, func(key string) error {
		err := client.Put(key, "x")
		if err != nil {
			tries++
			client = c.kube.EtcdOf(fmt.Sprint("etcd-", tries%3))
		}
		return err
	})
	c.kube.Do("set", "image", "statefulset/etcd", "etcd="+nextImage)
	c.kube.Rollout("statefulset/etcd")
	before := c.kube.Get(members, containers)
	c.kube.Do("rollout", "restart", "-n", "kube-system", "daemonset/mountgate")
	c.kube.Rollout(daemonSet)
	c.untilRepublished()
	Equal(c, "etcd's containers after the driver's restart", c.kube.Get(members, containers), before)
	writer.Stop()
	Contains(c, c.kube.Do("exec", "etcd-0", "--", "etcd", "--version"), "3.6.18")
	for _, pod := range []string{"etcd-0", "etcd-1", "etcd-2"} {
		writer.FindAllIn(c, pod, c.kube.EtcdOf(pod).Keys)
	}
	Equal(c, "enough writes were acknowledged", len(writer.Acknowledged()) > 50, true)
	c.Logf("%d writes were acknowledged, and every member has them all", len(writer.Acknowledged()))
}

// untilRepublished waits until kubelet has repeated its calls under the running pods.
func (c cluster) untilRepublished() {
	const series = `mountgate_calls_total{code="OK",method="NodePublishVolume"}`
	before := Metric(c, nodeIP+":9809", series)
	c.until("publish to repeat", func() error { return Expect(Metric(c, nodeIP+":9809", series) >= before+3, true) })
}

func kubeletRestart(c cluster) {
	const stages = `mountgate_calls_total{code="OK",method="NodeStageVolume"}`
	before, staged := c.kube.Get(members, containers), Metric(c, nodeIP+":9809", stages)
	c.stop("kubelet")
	c.start("kubelet")
	c.until("stage to repeat", func() error { return Expect(Metric(c, nodeIP+":9809", stages) >= staged+3, true) })
	c.untilRepublished()
	c.kube.Rollout("statefulset/etcd")
	Equal(c, "etcd's containers", c.kube.Get(members, containers), before)
	Equal(c, "mounts", len(volumeMounts()), 6)
}

func volumeMounts() (paths []string) {
	for _, path := range MountsUnder("/var/lib/kubelet") {
		if strings.Contains(path, "kubernetes.io~csi") || strings.Contains(path, "kubernetes.io/csi") {
			paths = append(paths, path)
		}
	}
	return paths
}

func lostMounts(c cluster) {
	staging, target := Status(c, stateDir, c.volumeOf("data-etcd-0")), Status(c, stateDir, c.volumeOf("data-etcd-1"))
	// With the driver frozen, kubelet restarts the containers before anything is repaired.
	signal("mountgate csi", syscall.SIGSTOP)
	Unmount(c, staging.Staging)
	Unmount(c, target.Targets[0])
	signal("etcd --name=etcd-0", syscall.SIGKILL)
	signal("etcd --name=etcd-1", syscall.SIGKILL)
	c.untilLogged("default_etcd-1_*/etcd", "see that its volume is mounted")
	Equal(c, "in the bare target", Names(c, target.Targets[0]), "")
	signal("mountgate csi", syscall.SIGCONT)
	for i, before := range []mounter.Report{staging, target} {
		c.untilServes(fmt.Sprint("etcd-", i), "first", "kept")
		c.until("the gate to open", func() error { return Expect(Status(c, stateDir, before.ID).State, mounter.StateOpen) })
	}

	// A pod can be deleted while its target is gone.
	Unmount(c, target.Targets[0])
	c.kube.Remove("pod/etcd-1")
	c.untilServes("etcd-1", "first", "kept")
	c.untilNothingIsOrphaned()
}

func (c cluster) untilNothingIsOrphaned() {
	c.Helper()
	const volumes = 3 // the StatefulSet's
	c.until("nothing to be orphaned", func() error {
		targets, _ := filepath.Glob("/var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/*")
		stagings, _ := filepath.Glob("/var/lib/kubelet/plugins/kubernetes.io/csi/*/*")
		attachments := strings.Fields(c.kube.Get("volumeattachments", "{.items[*].metadata.name}"))
		const counts = "%d targets, %d stagings, %d mounts, %d attachments, %d loop devices"
		return Expect(fmt.Sprintf(counts, len(targets), len(stagings), len(volumeMounts()), len(attachments), len(c.poolLoops())),
			fmt.Sprintf(counts, volumes, volumes, 2*volumes, volumes, volumes))
	})
}

func reboot(c cluster) {
	c.powerOff()
	c.kube.Do("delete", "pod/etcd-2", "--wait=false")
	c.start("containerd", "kubelet")
	for i := range 3 {
		c.untilServes(fmt.Sprint("etcd-", i), "first", "kept")
	}
	c.kube.Rollout("statefulset/etcd")
	c.untilNothingIsOrphaned()
}

func wrongDisk(c cluster) {
	disk, link := NewDisk(c).Mkfs("ext4"), "/var/lib/mountgate/by-id-example"
	disk.Untouched(func() {
		c.kube.Apply(strings.NewReplacer("/dev/disk/by-id/nvme-example", link).Replace(Read(c, Root()+"/deploy/examples/static-pv.yaml")))
		c.soloEtcd("wrong", claim("", "1Gi"))
		c.kube.UntilDescribed("volumeattachments", "no device is there")
		Link(c, disk.Path, link)
		c.kube.UntilDescribed("pod/wrong", "FailedMount", "refused (WrongDisk)", "mountgate adopt etcd-disk-0 --fs-uuid")
		Equal(c, "the pod's phase", c.kube.Get("pod/wrong", "{.status.phase}"), "Pending")
		uid := c.kube.Get("pod/wrong", "{.metadata.uid}")
		c.kube.Remove("pod/wrong", "pvc/wrong", "pv/etcd-disk-0")
		c.untilNothingIsOrphaned()
		Equal(c, "the record", Status(c, stateDir, "etcd-disk-0").ID, "")

		c.untilRepublished()
		seen := len(c.running["kubelet"].Log())
		c.untilRepublished()
		for line := range strings.Lines(c.running["kubelet"].Log()[seen:]) {
			if strings.Contains(line, "etcd-disk-0") || strings.Contains(line, uid) && strings.Contains(strings.ToLower(line), "volume") {
				c.Errorf("kubelet still logs: %s", line)
			}
		}
	})
}

func poolSizes(c cluster) {
	c.kube.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: scratch}, provisioner: csi.mountgate.io,
  volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: true, reclaimPolicy: Delete, parameters: {fsType: xfs}}`)
	c.soloEtcd("huge", claim("scratch", "100Ti"))
	c.soloEtcd("grows", claim("scratch", "400Mi"))
	c.kube.UntilDescribed("pod/huge", "did not have enough free storage")
	Equal(c, "the huge claim", c.kube.Get("pvc/huge", "{.status.phase}"), "Pending")

	c.untilServes("grows", "key", "")
	Must(c, c.kube.EtcdOf("grows").Put("key", "kept"))
	id := c.volumeOf("grows")
	before := Status(c, stateDir, id).Usage.TotalBytes
	c.kube.Do("patch", "pvc/grows", "-p", `{"spec":{"resources":{"requests":{"storage":"600Mi"}}}}`)
	c.kube.UntilIs("pvc/grows", "{.status.capacity.storage}", "600Mi")
	Equal(c, "MiB gained", (Status(c, stateDir, id).Usage.TotalBytes-before)>>20, 200)
	Equal(c, "etcd's restarts", c.kube.Get("pod/grows", "{.status.containerStatuses[0].restartCount}"), "0")
	c.kube.EtcdOf("grows").Expect(c, "key", "kept")

	c.kube.Remove("pod/grows", "pod/huge", "pvc/grows", "pvc/huge")
	c.until("its space to be freed", func() error { return Expect(strings.Contains(Names(c, stateDir+"/pool"), id), false) })
	c.untilNothingIsOrphaned()
	logs := c.kube.Do("logs", "-n", "kube-system", c.driverPod(), "--all-containers")
	Equal(c, "RBAC denies something", strings.Contains(logs, "forbidden"), false)
}

func holdUnderCSI(c cluster) {
	c.kube.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: held}, provisioner: csi.mountgate.io,
  volumeBindingMode: WaitForFirstConsumer, reclaimPolicy: Delete}`)
	c.soloEtcd("held", claim("held", "400Mi"))
	c.untilServes("held", "key", "")
	id := c.volumeOf("held")
	dir := Status(c, stateDir, id).Targets[0]
	Must(c, os.Rename(dir+"/member", dir+"/aside"))
	c.kube.Remove("pod/held")
	c.soloEtcd("held", claim("held", "400Mi"))
	c.kube.UntilDescribed("pod/held", "FailedMount", "refused (MemberMissing)", "kubectl mountgate accept -n default held")
	Equal(c, "the pod's phase", c.kube.Get("pod/held", "{.status.phase}"), "Pending")

	plugin := Dir(c) + "/kubectl-mountgate"
	Link(c, Binary(), plugin)
	Run(c, plugin, "accept", "-n", "default", "held", "--yes")
	c.untilServes("held", "key", "")
	c.kube.Remove("pod/held", "pvc/held")
	c.untilNothingIsOrphaned()
}

// diskPool also moves the installation from the plain manifests to the chart.
func diskPool(c cluster) {
	const secret = "a-value-that-must-not-outlive-its-claim"
	free, used, unlisted := NewDisk(c).SolidState(), NewDisk(c).SolidState().Mkfs("ext4"), NewDisk(c).SolidState()
	Link(c, free.Path, stateDir+"/by-id/listed-free")
	Link(c, used.Path, stateDir+"/by-id/listed-used")
	Link(c, unlisted.Path, stateDir+"/by-id/unlisted")
	before := used.Sum() + unlisted.Sum()
	c.kube.Remove("storageclass/mountgate-ssd")
	Run(c, "helm", "install", "mountgate", Root()+"/deploy/chart", "-n", "kube-system", "--take-ownership", "--server-side=false",
		"--set", "disks={"+stateDir+"/by-id/listed-*}", "--set", "storageClasses.mountgate-ssd.reclaimPolicy=Delete")
	c.kube.Rollout(daemonSet)
	for _, name := range []string{"first", "next"} {
		c.soloEtcd(name, claim("mountgate-ssd", "100Mi"))
		c.untilServes(name, "key", "")
		Must(c, c.kube.EtcdOf(name).Put("key", secret))
		Equal(c, "the claim's size", c.kube.Get("pvc/"+name, "{.status.capacity.storage}"), "320Mi")
		Equal(c, "the secret is on the disk", free.Holds(secret), true)
		Contains(c, c.kube.Do("exec", "-n", "kube-system", c.driverPod(), "--", "mountgate", "disks"), "it holds volume "+c.volumeOf(name), "did not make")
		pv := c.kube.Get("pvc/"+name, "{.spec.volumeName}")
		c.kube.Remove("pod/"+name, "pvc/"+name)
		c.kube.UntilIs("pv/"+pv, "{.metadata.name}", "")
		Equal(c, "the secret is on the disk", free.Holds(secret), false)
	}
	Equal(c, "the other disks", used.Sum()+unlisted.Sum(), before)
}

// uninstall takes the worst way out that the manual describes: kubelet is gone first.
func uninstall(c cluster) {
	c.powerOff()
	Equal(c, "sealed directories", len(SealedUnder("/var/lib/kubelet")), 3)
	Run(c, Binary(), "release", "--all-csi")
	Equal(c, "sealed directories after release", len(SealedUnder("/var/lib/kubelet")), 0)
	c.kube.Do("delete", "-k", Root()+"/deploy/manifests", "--wait=false")
	images, _ := filepath.Glob(stateDir + "/pool/*.img")
	Equal(c, "volumes kept", len(images), 3)
}
