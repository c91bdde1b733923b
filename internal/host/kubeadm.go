package host

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What kubeadm's upgrade and reset do to a manifest, and what we make of it.

// fillBackups makes real files of kubeadm's backups. It moves the manifest there, which is only our link onto the volume at root.
func (m *manifest) fillBackups(root string) {
	tmp := filepath.Join(filepath.Dir(filepath.Dir(m.path)), "tmp")
	dirs, _ := fs.Glob(os.DirFS(tmp), "kubeadm-backup-manifests-*")
	for _, dir := range dirs {
		path := filepath.Join(tmp, dir, filepath.Base(m.path))
		if backup, _ := readEntry(path, false); backup.kind == linked {
			content, err := os.ReadFile(filepath.Join(root, volume.ManifestsDir, filepath.Base(backup.target)))
			if err == nil {
				err = durable.WriteFile(path, filepath.Dir(path), content, 0o600)
			}
			if err != nil {
				klog.V(1).ErrorS(err, "kubeadm's backup stays a link", "backup", path)
			}
		}
	}
}

// probeCommand is in every manifest that has the readiness probe of the shipped patch.
const probeCommand = "/mountgate/mountgate"

// probedPath names a file that says, by being there, that a volume's manifest has had the probe.
func (h *Host) probedPath(v Volume) string { return filepath.Join(h.dir, v.Name+".probed") }

func (m *manifest) noteProbe() {
	if bytes.Contains(m.rec.Content, []byte(probeCommand)) {
		if err := durable.Save(m.probedPath(m.volumes[0]), m.dir, nil); err != nil {
			klog.V(1).ErrorS(err, "Cannot note that the manifest has the readiness probe")
		}
	}
}

// warnOfDroppedProbe does so if the manifest has had the probe, and has it no more.
func (m *manifest) warnOfDroppedProbe(r *mounter.Report, v Volume) {
	if content := m.content(); paths.IsThere(m.probedPath(v)) && content != nil && !bytes.Contains(content, []byte(probeCommand)) {
		r.Warn(ProbeDropped, m.path+" has lost mountgate's readiness probe, as in a kubeadm upgrade without --patches",
			"To put it back, which restarts etcd, run: kubeadm upgrade node phase control-plane --patches /usr/share/mountgate/kubeadm-patches"+
				"; or, to do without it: rm "+words.Quote(m.probedPath(v)))
	}
}
