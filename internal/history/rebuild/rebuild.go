// Package rebuild packs what new machines need to become a control plane again, beside etcd's data, and unpacks it.
package rebuild

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history/kubekey"
)

// File is one of a node's.
type File struct {
	// Path is absolute.
	Path    string
	Mode    fs.FileMode
	Content []byte
	// Needed means that it cannot be made again, and belongs at the same path. Any other only shows how the node was.
	Needed bool
}

// The most that one file has, and that all have.
const (
	MaxFile    = 1 << 20
	maxArchive = 32 << 20
)

// The top of an archive has these.
const (
	Needed    = "needed"
	Reference = "reference"
	Kubeadm   = "kubeadm.yaml"
)

// Pack returns a tar archive, which is the same for the same files. It adds kubeadm's config, which the cluster itself keeps.
func Pack(ctx context.Context, files []File, member *cluster.Client) ([]byte, error) {
	config, err := kubeadmConfig(ctx, member)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	add := func(name string, mode fs.FileMode, content []byte) {
		// In memory, only a name can fail, and Close tells of that.
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: int64(mode.Perm()), Size: int64(len(content))})
		_, _ = w.Write(content)
	}
	if config != "" {
		add(Kubeadm, 0o600, []byte(config))
	}
	for _, f := range files {
		if f.Needed {
			add(path.Join(Needed, f.Path), f.Mode, f.Content)
		} else {
			add(path.Join(Reference, f.Path), f.Mode, f.Content)
		}
	}
	if err := w.Close(); err != nil || archive.Len() <= maxArchive {
		return archive.Bytes(), err
	}
	return nil, fmt.Errorf("the files for a rebuild have more than %d MiB", maxArchive>>20)
}

// kubeadmConfig is "" if the cluster has none, or keeps it encrypted.
func kubeadmConfig(ctx context.Context, member *cluster.Client) (string, error) {
	ctx, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	var documents []string
	for _, place := range []struct{ name, key string }{{"kubeadm-config", "ClusterConfiguration"}, {"kubelet-config", "kubelet"}} {
		got, err := member.Get(ctx, kubekey.Default.Key(kubekey.Object{Kind: "configmaps", Namespace: "kube-system", Name: place.name}))
		if err != nil {
			return "", member.Explain(err)
		}
		var config corev1.ConfigMap
		if len(got.Kvs) == 1 && kubekey.Decode(got.Kvs[0].Value, &config) {
			documents = append(documents, config.Data[place.key])
		}
	}
	return strings.Join(documents, "---\n"), nil
}

// Read takes an archive into memory, so that none of it is used before its end has been checked.
func Read(archive io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(archive, maxArchive+1))
	if len(content) > maxArchive {
		return nil, fmt.Errorf("it has more than %d MiB", maxArchive>>20)
	}
	return content, err
}

// Unpack makes a directory that only its owner can enter, and returns the names of the files in it. None can lie outside.
func Unpack(archive []byte, dir string) (names []string, _ error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; name a directory that does not exist yet", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return names, nil
		case err != nil:
			return names, err
		case h.Typeflag != tar.TypeReg || h.Size > MaxFile:
			return names, fmt.Errorf("%.200q is no file that mountgate packs", h.Name)
		}
		content, err := io.ReadAll(r)
		if err == nil {
			// With another mode, a copy of the tree would lock others out of /etc.
			err = root.MkdirAll(path.Dir(h.Name), 0o755)
		}
		if err == nil {
			err = root.WriteFile(h.Name, content, fs.FileMode(h.Mode).Perm())
		}
		if names = append(names, h.Name); err != nil {
			return names, err
		}
	}
}
