package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// What is done to a manifest, once rules.go has decided.

// hold withdraws the entry. If an operator has moved our link away, it takes in any edit through that.
func (m *manifest) hold() error {
	if m.entry.kind != absent {
		return m.withdraw()
	}
	if !m.isOpen(m.volumes[0]) {
		return nil
	}
	if kept := m.kept(m.volumes[0].Staging(m.stateDir)); kept != nil {
		return m.remember(kept, m.rec.Withdrawn)
	}
	return nil
}

// kept reads the volume's file of the recorded version, which may have been edited unseen. It returns nil if it cannot.
func (m *manifest) kept(root string) []byte {
	if m.rec.File == "" {
		return nil
	}
	e, _ := readEntry(filepath.Join(root, volume.ManifestsDir, filepath.Base(m.rec.File)), true)
	return e.content
}

func (m *manifest) withdraw() error {
	if err := m.remember(m.content(), true); err != nil {
		return err
	}
	klog.InfoS("Withdrawing the manifest", "manifest", m.path)
	if err := durable.Rename(m.path, m.parkedPath()); errors.Is(err, fs.ErrNotExist) {
		return m.remember(m.content(), false) // the operator was quicker
	} else if err != nil {
		return err
	}
	// The rename took whatever was there, so an edit of the last moment is not lost.
	parked, err := readEntry(m.parkedPath(), m.entry.content != nil)
	if err == nil && m.entry.equal(parked) {
		return nil
	}
	return errors.Join(errUnsettled, renameToVacant(m.parkedPath(), m.path))
}

func (m *manifest) makePlain() error {
	content := m.content()
	var err error
	switch {
	case content == nil:
		return nil
	case m.parked.kind == plain:
		err = renameToVacant(m.parkedPath(), m.path)
	case m.entry.kind != plain:
		err = replaceEntry(m.path, m.entry, func(path string) error { return durable.WriteFile(path, filepath.Dir(path), content, 0o600) })
	}
	if err != nil {
		return err
	}
	removeIfThere(m.parkedPath())
	return m.remember(content, false)
}

func (m *manifest) link() error {
	root, err := m.openHome()
	if err != nil {
		return err
	}
	defer root.Close()
	content := m.content()
	// What a withdrawn link led to may have been edited, or rolled back, unseen.
	if m.entry.kind == absent {
		if kept := m.kept(root.Pinned()); kept != nil {
			content = kept
		}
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
	target := filepath.Join(root.Path, volume.ManifestsDir, m.rec.File)
	if m.entry.target != target || m.entry.content == nil {
		if err := m.relink(filepath.Join(root.Pinned(), volume.ManifestsDir), target, previous); err != nil {
			return err
		}
	}
	if err := m.remember(content, false); err != nil {
		klog.ErrorS(err, "Cannot record that the manifest is back", "manifest", m.path)
	}
	m.noteProbe()
	m.fillBackups(root.Pinned())
	return nil
}

// relink writes the recorded version into dir on the volume, and points the entry at it.
func (m *manifest) relink(dir, target string, previous []byte) error {
	if err := durable.Save(filepath.Join(dir, m.rec.File), dir, m.rec.Content); err != nil {
		// A full volume must not keep etcd down.
		if m.entry.content == nil {
			err = errors.Join(err, m.makePlain())
		}
		return fmt.Errorf("keep the manifest on the volume: %w", err)
	}
	if m.entry.target == target {
		return nil
	}
	klog.InfoS("Linking the manifest", "manifest", m.path, "to", target)
	if m.parked.target == target {
		return renameToVacant(m.parkedPath(), m.path)
	}
	// kubelet takes a rename over the entry for an update of the same pod, and restarts nothing.
	if err := replaceEntry(m.path, m.entry, func(path string) error { return os.Symlink(target, path) }); err != nil {
		if m.parked.kind == plain { // nor must a full root disk
			err = errors.Join(err, m.makePlain())
		}
		return err
	}
	removeIfThere(m.parkedPath())
	// An edit through the link has overwritten the version before it.
	if previous != nil && filepath.Base(m.entry.target) == versionName(previous) && m.entry.content != nil {
		return durable.Save(filepath.Join(dir, versionName(previous)), dir, previous)
	}
	return nil
}

// openHome opens the root of the volume that keeps the manifest, if all its volumes are still mounted.
func (m *manifest) openHome() (*kmount.Dir, error) {
	if slices.ContainsFunc(m.volumes, m.mountsChanged) {
		return nil, fmt.Errorf("a volume of %s lost its mount meanwhile", m.path)
	}
	return kmount.OpenMount(m.volumes[0].Staging(m.stateDir), m.says[0].Device)
}
