//go:build e2e

// Package e2e installs the shipped manifests on a real control plane, kubelet
// and containerd, all in private namespaces.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { MainWithCgroups(m.Run) }

const (
	nodeIP    = "10.88.0.1"
	stateDir  = "/var/lib/mountgate"
	nextImage = "gcr.io/etcd-development/etcd:v3.6.18"
)

// cluster is one machine that is both the control plane and its only node.
type cluster struct {
	*testing.T
	kube Kubectl
	*daemons
}

type daemons struct {
	owner   *testing.T // the test that they last as long as
	dir     string
	running map[string]*Process
	logs    map[string][]*Process
}

func (c cluster) run(name string, test func(c cluster)) {
	if !c.Failed() {
		c.Run(name, func(t *testing.T) { test(cluster{t, Kubectl{T: t}, c.daemons}) })
	}
}

func newCluster(t *testing.T) cluster {
	c := cluster{t, Kubectl{T: t}, &daemons{owner: t, dir: Dir(t), running: map[string]*Process{}, logs: map[string][]*Process{}}}
	Run(t, "sh", "-e", "testdata/machine.sh", c.dir, Root(), KubeletSysctls)
	Must(t, unix.Sethostname([]byte(NodeID)))
	t.Setenv("KUBECONFIG", "/etc/kubernetes/super-admin.conf")
	t.Setenv("PATH", "/usr/local/sbin:"+os.Getenv("PATH"))
	t.Setenv("HOME", c.dir)
	for _, phase := range []string{"certs", "kubeconfig"} {
		Run(t, "kubeadm", "init", "phase", phase, "all", "--config", "testdata/kubeadm.yaml")
	}
	c.start("store", "containerd", "apiserver")
	c.importImages()
	c.waitForAPI()
	c.start("controller-manager", "scheduler", "kubelet", "dns")
	t.Cleanup(c.keepLogs)
	c.until("the node", func() error {
		_, err := c.kube.Try("label", "node", NodeID, "--overwrite", "node-role.kubernetes.io/control-plane=")
		return err
	})
	c.kube.Do("taint", "node", NodeID, "node-role.kubernetes.io/control-plane:NoSchedule")
	return c
}

var commands = map[string]string{
	// The control plane's own store is not under test, and keeps off etcd's usual ports.
	"store": "etcd-next --data-dir /run/store --unsafe-no-fsync --listen-client-urls http://127.0.0.1:12379" +
		" --advertise-client-urls http://127.0.0.1:12379 --listen-peer-urls http://127.0.0.1:12380",
	"apiserver": "kube-apiserver --etcd-servers http://127.0.0.1:12379 --secure-port 443 --advertise-address " + nodeIP +
		" --allow-privileged --authorization-mode Node,RBAC --service-cluster-ip-range 10.96.0.0/12 --kubelet-preferred-address-types InternalIP" +
		" --client-ca-file PKI/ca.crt --tls-cert-file PKI/apiserver.crt --tls-private-key-file PKI/apiserver.key" +
		" --kubelet-client-certificate PKI/apiserver-kubelet-client.crt --kubelet-client-key PKI/apiserver-kubelet-client.key" +
		" --service-account-key-file PKI/sa.pub --service-account-signing-key-file PKI/sa.key --service-account-issuer https://kubernetes.default.svc",
	"controller-manager": "kube-controller-manager --kubeconfig /etc/kubernetes/controller-manager.conf --leader-elect=false --secure-port 0" +
		" --use-service-account-credentials --root-ca-file PKI/ca.crt --service-account-private-key-file PKI/sa.key --flex-volume-plugin-dir /run/flex",
	"scheduler":  "kube-scheduler --kubeconfig /etc/kubernetes/scheduler.conf --leader-elect=false --secure-port 0",
	"containerd": "containerd --config testdata/containerd.toml",
	"kubelet":    "kubelet --config testdata/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf --node-ip " + nodeIP,
	"mountgate":  "/usr/bin/mountgate host",
	"dns":        "coredns -conf testdata/Corefile",
}

func (c cluster) start(names ...string) {
	for _, name := range names {
		argv := strings.Fields(strings.ReplaceAll(commands[name], "PKI", "/etc/kubernetes/pki"))
		c.launch(name, exec.Command(argv[0], argv[1:]...))
		if name == "kubelet" {
			// It exits if containerd is not ready, and counts on being restarted.
			c.until("kubelet", func() error {
				if !c.running[name].Alive() {
					c.launch(name, exec.Command(argv[0], argv[1:]...))
				}
				return Expect(strings.Contains(c.running[name].Log(), "Started kubelet"), true)
			})
		}
	}
}

// quiet keeps a daemon's output out of the test's: keepLogs saves it whole.
type quiet struct{ *testing.T }

func (quiet) Logf(string, ...any) {}

func (c cluster) launch(name string, cmd *exec.Cmd) {
	c.running[name] = Start(quiet{c.owner}, cmd)
	c.logs[name] = append(c.logs[name], c.running[name])
}

func (c cluster) stop(names ...string) {
	for _, name := range names {
		c.running[name].Kill()
	}
}

func (c cluster) waitForAPI() {
	c.until("the API server", func() error {
		_, err := c.kube.Try("get", "--raw", "/readyz")
		return err
	})
}

func (c cluster) importImages() {
	c.until("containerd", func() error { return exec.Command("ctr", "version").Run() })
	for _, archive := range append(ChartImages(c), Image(c, nextImage, "etcd-next=etcd"), Image(c, PauseImage, "pause")) {
		Run(c, "ctr", "-n", "k8s.io", "images", "import", archive)
	}
}

// keepLogs copies every log out of the namespaces if the test failed.
func (c cluster) keepLogs() {
	dir := filepath.Join(Root(), "dist", "e2e-logs")
	if _ = os.RemoveAll(dir); !c.Failed() {
		return
	}
	for name, processes := range c.logs {
		for i, p := range processes {
			Write(c, fmt.Sprintf("%s/%s.%d.log", dir, name, i), p.Log())
		}
	}
	objects, _ := c.kube.Try("describe", "pods,pvc,pv,volumeattachments,nodes", "-A")
	Write(c, dir+"/objects.txt", objects)
	_ = exec.Command("cp", "-r", "--no-preserve=mode", "/var/log/pods", dir).Run()
	c.Logf("The logs are in %s", dir)
}

func (c cluster) until(what string, check func() error) {
	c.Helper()
	Within(c, Patience, what, check)
}

// processes returns the pids whose command line starts with prefix. The pid
// namespace is ours, so each is one that this cluster started.
func processes(prefix string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		line, _ := os.ReadFile(file)
		program, args, _ := strings.Cut(string(line), "\x00")
		if len(line) > 0 && strings.HasPrefix(filepath.Base(program)+" "+strings.ReplaceAll(args, "\x00", " "), prefix) {
			pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

func signal(prefix string, sig syscall.Signal) {
	for _, pid := range processes(prefix) {
		_ = syscall.Kill(pid, sig)
	}
}

// powerOff takes away kubelet, the containers, the mounts and the pool's loop devices.
func (c cluster) powerOff() {
	c.stop("kubelet", "containerd")
	c.until("the containers to die", func() (err error) {
		// A container's first process takes the rest of its pid namespace with it.
		for _, prefix := range []string{"containerd-shim", "pause", "csi-", "mountgate", "etcd --"} {
			if signal(prefix, syscall.SIGKILL); len(processes(prefix)) > 0 {
				err = errors.New(prefix + " still runs")
			}
		}
		return err
	})
	for _, dir := range []string{"/var/lib/kubelet", "/run/containerd", "/run/netns", dataDir, stateDir + "-mnt"} {
		UnmountUnder(dir)
	}
	Must(c, errors.Join(os.RemoveAll("/run/containerd"), os.RemoveAll("/run/netns")))
	c.until("the pods' cgroups to go", func() error {
		// A container that runc was still making waits for ever, and may be frozen.
		const script = `find /sys/fs/cgroup -path '*/kubepods*/cgroup.procs' -exec cat {} + | grep -vx 0 | xargs -r kill -KILL
			echo THAWED | tee $(find /sys/fs/cgroup -path '*/kubepods*/freezer.state') >/dev/null
			find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete`
		if out, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	for _, node := range c.poolLoops() {
		Run(c, "losetup", "-d", node)
	}
	c.until("the loop devices to go", func() error { return Expect(len(c.poolLoops()), 0) })
}

func (c cluster) poolLoops() (nodes []string) {
	images, _ := filepath.Glob(stateDir + "/pool/*.img")
	for _, image := range images {
		nodes = append(nodes, strings.Fields(Run(c, "losetup", "-nO", "NAME", "-j", image))...)
	}
	return nodes
}
