package etcd

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/yamlsize"
)

// PodName returns the name of a manifest's pod, or "" if kubelet could not read it either.
func PodName(manifest []byte) string {
	var pod corev1.Pod
	if yamlsize.Unmarshal(manifest, &pod) != nil {
		return ""
	}
	return pod.Name
}

// FromPod reads the one container of a static pod that is etcd. A sidecar's flags do not count.
func FromPod(source string, manifest []byte, read Reader) (Settings, error) {
	c, err := findContainer(source, manifest, read)
	if err != nil {
		return Settings{}, err
	}
	s, err := c.settings()
	spec := c.pod.Containers[c.index]
	outer, inner := cmp.Or(c.pod.SecurityContext, &corev1.PodSecurityContext{}), cmp.Or(spec.SecurityContext, &corev1.SecurityContext{})
	if uid := cmp.Or(inner.RunAsUser, outer.RunAsUser); uid != nil {
		s.User = fmt.Sprint(*uid)
	}
	if gid := cmp.Or(inner.RunAsGroup, outer.RunAsGroup); gid != nil {
		s.Group = fmt.Sprint(*gid)
	}
	s.Image = spec.Image
	return s, err
}

// container is the one of a pod's that runs etcd.
type container struct {
	launch
	pod   corev1.PodSpec
	index int
}

func findContainer(source string, manifest []byte, read Reader) (container, error) {
	var pod corev1.Pod
	if err := yamlsize.Unmarshal(manifest, &pod); err != nil {
		return container{}, fmt.Errorf("%s: it is no pod: %w", source, err)
	}
	var found []container
	for index, c := range pod.Spec.Containers {
		l := launch{source: source, dir: c.WorkingDir, read: read, onHost: func(path string) Path { return OnHost(pod, c, path) }}
		for _, variable := range c.Env {
			value := "$(" + variable.Name + ")" // only kubelet can fill it in
			if variable.ValueFrom == nil {
				value = expand(variable.Value, l.env)
			}
			l.env = append(l.env, variable.Name+"="+value)
		}
		argv := slices.Concat(c.Command, c.Args)
		for i := range argv {
			argv[i] = expand(argv[i], l.env)
		}
		if l.setCommand(argv) {
			found = append(found, container{l, pod.Spec, index})
		} else if len(c.Command) == 0 && (c.Name == "etcd" || isEtcdImage(c.Image)) {
			l.args, l.opaque = argv, "its image"
			found = append(found, container{l, pod.Spec, index})
		}
	}
	if len(found) != 1 {
		return container{}, fmt.Errorf("%s: %d of its containers are seen to run etcd", source, len(found))
	}
	return found[0], nil
}

func isEtcdImage(image string) bool {
	name, _, _ := strings.Cut(strings.ReplaceAll(path.Base(image), "@", ":"), ":")
	return name == "etcd" || strings.HasSuffix(name, "-etcd")
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

// expand fills in $(NAME), and leaves a name that is not defined, as kubelet does.
func expand(text string, env environment) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if value, found := env.lookup(match[2 : len(match)-1]); found {
			return value
		}
		return match
	})
}

// OnHost follows a container's path through the deepest mount that holds it.
func OnHost(pod corev1.Pod, c corev1.Container, path string) Path {
	mounts := slices.SortedFunc(slices.Values(c.VolumeMounts), func(a, b corev1.VolumeMount) int { return cmp.Compare(len(b.MountPath), len(a.MountPath)) })
	for _, m := range mounts {
		rest, inside := kmount.Below(m.MountPath, path)
		if !inside {
			continue
		}
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i < 0 || pod.Spec.Volumes[i].HostPath == nil {
			break
		}
		if m.SubPathExpr != "" {
			return Path{}
		}
		return Path{Host: filepath.Join(pod.Spec.Volumes[i].HostPath.Path, m.SubPath, rest)}
	}
	return Path{Container: path}
}
