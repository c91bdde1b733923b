package system

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/prometheus/procfs"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/yamlsize"
)

// On a stacked node, kubelet's API server has no other etcd than the local one. While that is
// down, each call of kubelet's waits 34 s, and it reads no manifest meanwhile. A call that is
// refused costs nothing, so the quick way is to end the API server, and start kubelet afresh.

// Kubelet is its unit.
const Kubelet = "kubelet.service"

const apiServer = "kube-apiserver"

// ControlPlane has the command lines of the static pods beside etcd's, by program.
type ControlPlane map[string][]string

// ControlPlaneBeside reads the manifests beside etcd's.
func ControlPlaneBeside(manifest string) ControlPlane {
	plane := ControlPlane{}
	if manifest == "" {
		return plane
	}
	for _, program := range []string{apiServer, "kube-controller-manager", "kube-scheduler"} {
		var pod corev1.Pod
		text, err := etcd.ReadFile(filepath.Join(filepath.Dir(manifest), program+".yaml"))
		if err == nil && yamlsize.Unmarshal(text, &pod) == nil && len(pod.Spec.Containers) > 0 && len(pod.Spec.Containers[0].Command) > 0 {
			plane[program] = slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
		}
	}
	return plane
}

// Exists reports whether there is an API server among them.
func (p ControlPlane) Exists() bool { return p[apiServer] != nil }

// processes finds those with a pod's very command line. The node may also host other clusters' API servers.
func (p ControlPlane) processes(program string) procfs.Procs {
	want := strings.TrimRight(strings.Join(p[program], "\x00"), "\x00") // procfs drops empty arguments at the end
	all, _ := procfs.AllProcs()
	return slices.DeleteFunc(all, func(proc procfs.Proc) bool {
		argv, _ := proc.CmdLine()
		return len(argv) == 0 || strings.Join(argv, "\x00") != want
	})
}

// Runs reports whether all of them do.
func (p ControlPlane) Runs() bool {
	for program := range p {
		if len(p.processes(program)) == 0 {
			return false
		}
	}
	return true
}

// Halt stops kubelet and the API server, unless that has other etcds to serve from. After a restore, all of them have stale caches.
func (p ControlPlane) Halt(ctx context.Context, restored bool) {
	servesOn := slices.ContainsFunc(p[apiServer], func(arg string) bool { return strings.HasPrefix(arg, "--etcd-servers=") && strings.Contains(arg, ",") })
	_ = Systemctl(ctx, "stop", Kubelet) // if it runs on, it is only slower
	for program := range p {
		if !restored && (program != apiServer || servesOn) {
			continue
		}
		for _, proc := range p.processes(program) {
			// They hold no data, and with no etcd they take minutes to leave by themselves.
			_ = unix.Kill(proc.PID, unix.SIGKILL)
		}
	}
}
