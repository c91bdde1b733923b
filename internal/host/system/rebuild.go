package system

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/yamlsize"
)

// Which of a node's files a control plane on new machines needs.

// ownFlags name what kubeadm makes anew for each node. A copy would have the old one's addresses.
var ownFlags = []string{
	"--tls-cert-file", "--tls-private-key-file", "--etcd-certfile", "--etcd-keyfile", "--kubelet-client-certificate", "--kubelet-client-key",
	"--proxy-client-cert-file", "--proxy-client-key-file", "--kubeconfig", "--authentication-kubeconfig", "--authorization-kubeconfig",
}

// RebuildFiles returns none unless etcd has a control plane beside it.
func RebuildFiles(manifest string, s etcd.Settings) (files []rebuild.File, errs error) {
	needed := map[string]bool{}
	if s.Embedder != "" { // the token opens its keys, which lie in etcd
		server := filepath.Dir(filepath.Dir(s.DataDir.Host))
		needed[filepath.Join(server, "token")], needed[filepath.Join("/etc/rancher", s.Embedder, "config.yaml")] = true, false
	} else if ControlPlaneBeside(manifest).Exists() {
		needed = kubeadmFiles(manifest)
	}
	for _, path := range slices.Sorted(maps.Keys(needed)) {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && (!info.Mode().IsRegular() || info.Size() > rebuild.MaxFile && !needed[path]) {
			continue
		}
		var content []byte
		if err == nil && info.Size() > rebuild.MaxFile {
			err = errors.New(path + " has more than 1 MiB")
		} else if err == nil {
			content, err = os.ReadFile(path)
		}
		if errs = errors.Join(errs, err); err == nil {
			files = append(files, rebuild.File{Path: path, Mode: info.Mode(), Content: content, Needed: needed[path]})
		}
	}
	return files, errs
}

// kubeadmFiles tells of each path whether it is needed.
func kubeadmFiles(manifest string) map[string]bool {
	needed, manifests := map[string]bool{manifest: false}, filepath.Dir(manifest)
	// A file that a flag names may name others, and kubeadm's patches are on record nowhere. Most keep both here.
	_ = filepath.WalkDir(filepath.Dir(manifests), func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() && e.Name() == "tmp" { // kubeadm's copies of etcd's data
			return fs.SkipDir
		} else if len(needed) > 500 {
			return fs.SkipAll
		}
		needed[path] = false
		return nil
	})
	for program := range ControlPlaneBeside(manifest) {
		var pod corev1.Pod
		if text, err := etcd.ReadFile(filepath.Join(manifests, program+".yaml")); err != nil || yamlsize.Unmarshal(text, &pod) != nil || len(pod.Spec.Containers) == 0 {
			continue
		}
		c := pod.Spec.Containers[0]
		argv := slices.Concat(c.Command, c.Args)
		for i, arg := range argv[1:] {
			flag, value, isJoined := strings.Cut(arg, "=")
			if !isJoined {
				flag, value = argv[i], arg
			}
			path := etcd.OnHost(pod, c, value).Host
			if path == "" || !filepath.IsAbs(value) || flag == "--audit-log-path" {
				continue
			}
			needed[path] = needed[path] || !slices.Contains(ownFlags, flag)
			if authority, is := strings.CutSuffix(path, "ca.crt"); is { // no flag names the key of each
				needed[authority+"ca.key"] = true
			}
		}
	}
	return needed
}
