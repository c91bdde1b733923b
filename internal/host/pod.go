package host

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	mountutils "k8s.io/mount-utils"
	"sigs.k8s.io/yaml"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// parsePod returns an empty pod for what kubelet could not read either.
func parsePod(manifest []byte) (pod corev1.Pod) {
	if yaml.Unmarshal(manifest, &pod) != nil {
		return corev1.Pod{}
	}
	return pod
}

var dirFlags = map[string]*regexp.Regexp{
	"ETCD_DATA_DIR": regexp.MustCompile(`(?:^|\s)--?data-dir[=\s]+["']?([^\s"']+)`),
	"ETCD_WAL_DIR":  regexp.MustCompile(`(?:^|\s)--?wal-dir[=\s]+["']?([^\s"']+)`),
}

// dataPaths returns the host's paths of the data and WAL directories that a pod's etcd is given.
func dataPaths(pod corev1.Pod) (paths []string) {
	for _, c := range pod.Spec.Containers {
		line := strings.Join(slices.Concat(c.Command, c.Args), " ")
		for variable, flag := range dirFlags {
			var dir string
			for _, env := range c.Env {
				if env.Name == variable {
					dir = env.Value
				}
			}
			for _, match := range flag.FindAllStringSubmatch(line, -1) {
				dir = match[1]
			}
			if dir != "" && !strings.Contains(dir, "$") {
				paths = append(paths, hostPath(pod, c, filepath.Clean(dir)))
			}
		}
	}
	slices.Sort(paths)
	return paths
}

// hostPath follows a container's path through the deepest mount that holds it.
func hostPath(pod corev1.Pod, c corev1.Container, path string) string {
	mounts := slices.SortedFunc(slices.Values(c.VolumeMounts), func(a, b corev1.VolumeMount) int { return cmp.Compare(len(b.MountPath), len(a.MountPath)) })
	for _, m := range mounts {
		if !mountutils.PathWithinBase(path, m.MountPath) {
			continue
		}
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i >= 0 && pod.Spec.Volumes[i].HostPath != nil {
			rest, _ := filepath.Rel(m.MountPath, path)
			return kmount.Resolve(filepath.Join(pod.Spec.Volumes[i].HostPath.Path, m.SubPath, rest))
		}
		break
	}
	return "the container's own " + path
}

func gated(path string, volumes []Volume) bool {
	return slices.ContainsFunc(volumes, func(v Volume) bool { return mountutils.PathWithinBase(path, v.DataDir) })
}

// ungatedPaths lists where a manifest keeps etcd's data outside every gated directory.
func ungatedPaths(manifest []byte, volumes []Volume) []string {
	return slices.DeleteFunc(dataPaths(parsePod(manifest)), func(path string) bool { return gated(path, volumes) })
}
