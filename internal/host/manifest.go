package host

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

const (
	// manifestsDir is at the volume's root, outside what an operator wipes.
	manifestsDir    = "mountgate-manifests"
	maxManifestSize = 512 << 10
)

// errUnsettled means that a manifest is being written, and must be looked at again soon.
var errUnsettled = errors.New("the manifest is empty or still being written")

// manifestRecord is the node's own copy of a manifest. Its id is the manifest's path.
type manifestRecord struct {
	state.Header
	File    string `json:"file"` // the name of this version on the volume
	Content []byte `json:"content,omitempty"`
	// Withdrawn tells our removal of the link from an operator's.
	Withdrawn bool `json:"withdrawn,omitempty"`
}

// versionName gives each version a file of its own, so that an old link that is
// moved back brings the old manifest.
func versionName(content []byte) string { return fmt.Sprintf("%.8x.yaml", sha256.Sum256(content)) }

// entry is what lies at a manifest's path.
type entry struct {
	kind    entryKind
	target  string // of a link
	content []byte // nil if it cannot be read
}

func (e entry) equal(other entry) bool {
	return e.kind == other.kind && e.target == other.target && bytes.Equal(e.content, other.content)
}

// readEntry follows our link only if follow is set: its disk may hang, or be another's.
func readEntry(path string, follow bool) (entry, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return entry{}, nil
	}
	e := entry{kind: plain}
	if e.target, _ = os.Readlink(path); filepath.Base(filepath.Dir(e.target)) == manifestsDir {
		if e.kind = linked; !follow {
			return e, nil
		}
	}
	var err error
	if e.content, err = readSettled(path); e.kind == linked && errors.Is(err, fs.ErrNotExist) {
		return e, nil
	}
	return e, err
}

func readSettled(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The kernel grants a read lease only if nobody has the file open for writing.
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) {
		return nil, errUnsettled
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	content, err := io.ReadAll(io.LimitReader(f, maxManifestSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(content) > maxManifestSize:
		return nil, fmt.Errorf("%s is larger than the limit of 512 KiB, and is left as it is", path)
	case len(content) == 0:
		return nil, errUnsettled
	}
	return content, nil
}

// manifest is one manifest, under its lock.
type manifest struct {
	*Host
	path    string
	volumes []Volume // those that name it and are not released; the first keeps it
	views   []view
	rec     *manifestRecord
	entry   entry
}

func (h *Host) withManifest(ctx context.Context, path string, work func(*manifest) error) error {
	if path == "" {
		return nil
	}
	unlock, err := lockPatiently(ctx, h.manifests.Lock, path)
	if err != nil {
		return err
	}
	defer unlock()
	m := &manifest{Host: h, path: path}
	for _, v := range h.volumes {
		// A command in another process may have changed the volume since its last pass.
		rec, _ := h.records.Load(v.Name)
		if v.Manifest != path || rec.Released {
			continue
		}
		seen := h.view(v)
		if seen.paused = rec.Paused; rec.Moving != "" {
			seen.open, seen.shut = false, true
		}
		m.volumes, m.views = append(m.volumes, v), append(m.views, seen)
	}
	if len(m.volumes) == 0 {
		return nil
	}
	if m.rec, err = h.manifests.Load(path); !state.Replaceable(err) {
		return err
	}
	if m.entry, err = readEntry(path, m.views[0].open); err != nil {
		return err
	}
	return work(m)
}

// peek reads a manifest without its lock, and without touching its volume.
func (h *Host) peek(path string) *manifest {
	m := &manifest{Host: h, path: path}
	m.rec, _ = h.manifests.Load(path)
	m.entry, _ = readEntry(path, false)
	return m
}

// syncManifest brings the manifest's entry in line with its volumes' gates.
func (h *Host) syncManifest(ctx context.Context, path string) error {
	return h.withManifest(ctx, path, func(m *manifest) error {
		paths := dataPaths(parsePod(m.content()))
		elsewhere := len(paths) > 0 && !slices.ContainsFunc(paths, func(path string) bool { return gated(path, h.volumes) })
		switch decideManifest(m.entry.kind, m.rec.Withdrawn, elsewhere, m.views) {
		case link:
			return m.link()
		case withdraw:
			return m.withdraw()
		case makePlain:
			return m.makePlain()
		default:
			// The operator's own file supersedes the one that we withdrew.
			if m.entry.kind == plain && m.rec.Withdrawn {
				return m.remember(m.entry.content, false)
			}
			return nil
		}
	})
}

// content is the manifest that the entry stands for, or nil if only the volume has it.
func (m *manifest) content() []byte {
	switch {
	case m.entry.content != nil:
		return m.entry.content
	case m.entry.kind == linked && filepath.Base(m.entry.target) != m.rec.File:
		return nil
	}
	return m.rec.Content
}

// remember saves the node's copy. It comes before every step that removes the entry.
func (m *manifest) remember(content []byte, withdrawn bool) error {
	if content != nil {
		m.rec.File, m.rec.Content = versionName(content), content
	} else if m.entry.kind == linked {
		m.rec.File = filepath.Base(m.entry.target)
	}
	m.rec.Withdrawn = withdrawn
	if err := m.manifests.Save(m.rec); err != nil || content == nil {
		return err
	}
	// For the operator who must do without mountgate.
	return writeIfChanged(filepath.Join(m.stateDir, "host", m.volumes[0].Name+".yaml"), content)
}

func writeIfChanged(path string, content []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return durable.WriteFile(path, filepath.Dir(path), content, 0o600)
}

func (m *manifest) withdraw() error {
	if err := m.remember(m.content(), true); err != nil {
		return err
	}
	klog.InfoS("Withdrawing the manifest", "manifest", m.path)
	return m.replace(func() error { return os.Remove(m.path) })
}

func (m *manifest) makePlain() error {
	content := m.content()
	if content == nil {
		return nil
	}
	if err := m.replace(func() error { return durable.WriteFile(m.path, filepath.Dir(m.path), content, 0o600) }); err != nil {
		return err
	}
	return m.remember(content, false)
}

func (m *manifest) link() error {
	root, err := m.openHome()
	if err != nil {
		return err
	}
	defer root.Close()
	dir := filepath.Join(root.Pinned(), manifestsDir)
	content := m.content()
	// What a withdrawn link led to may have been edited, or rolled back, unseen.
	if kept, err := readSettled(filepath.Join(dir, filepath.Base(m.rec.File))); err == nil && m.entry.kind == absent {
		content = kept
	}
	if content == nil { // that version went with a replaced disk
		content = m.rec.Content
	}
	if content == nil {
		return nil
	}
	previous := m.rec.Content
	// A full root disk must not keep a manifest that we hold already from being linked.
	if err := m.remember(content, m.rec.Withdrawn); err != nil && !bytes.Equal(previous, content) {
		return err
	}
	if err := errors.Join(durable.MkdirAll(dir, 0o700), writeIfChanged(filepath.Join(dir, m.rec.File), content)); err != nil {
		// A full volume must not keep etcd down.
		if m.entry.kind == absent || m.entry.content == nil {
			err = errors.Join(err, m.makePlain())
		}
		return fmt.Errorf("keep the manifest on the volume: %w", err)
	}
	target := filepath.Join(root.Path, manifestsDir, m.rec.File)
	if m.entry.target != target {
		klog.InfoS("Linking the manifest", "manifest", m.path, "to", target)
		// kubelet takes a rename for an update of the same pod, and restarts nothing.
		if err := m.replace(func() error { return durable.Symlink(target, m.path) }); err != nil {
			return err
		}
		// An edit through the link has overwritten the version before it.
		if previous != nil && filepath.Base(m.entry.target) == versionName(previous) {
			err = writeIfChanged(filepath.Join(dir, versionName(previous)), previous)
		}
	}
	return errors.Join(err, m.remember(content, false))
}

// openHome opens the root of the volume that keeps the manifest, if all its volumes are still mounted.
func (m *manifest) openHome() (*kmount.Dir, error) {
	root, err := kmount.Open(m.volumes[0].staging(m.stateDir))
	if err != nil {
		return nil, err
	}
	if root.Broken || !root.Mounted || root.Device != m.views[0].device || slices.ContainsFunc(m.volumes, m.mountsChanged) {
		root.Close()
		return nil, fmt.Errorf("a volume of %s lost its mount meanwhile", m.path)
	}
	return root, nil
}

// replace changes the entry, unless someone has put a newer manifest there since it was read.
func (m *manifest) replace(change func() error) error {
	dir := filepath.Dir(m.path)
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if now, err := readEntry(m.path, m.views[0].open); err != nil || !now.equal(m.entry) {
		return errUnsettled
	}
	return errors.Join(change(), durable.SyncDir(dir))
}
