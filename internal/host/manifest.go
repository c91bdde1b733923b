package host

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
)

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

// manifest is one manifest, under its lock.
type manifest struct {
	*Host
	path    string
	volumes []Volume // those that name it and are not released; the first keeps it
	says    standings
	rec     *manifestRecord
	entry   entry
	// parked is the entry that we withdrew. It is kept under a hidden name, so
	// that putting it back needs no room on the root disk.
	parked entry
}

func (m *manifest) parkedPath() string { return beside(m.path, "withdrawn") }

// lockManifest returns nil if no gate has a say in the manifest. The volume
// called also, if any, has one even if it is released.
func (h *Host) lockManifest(ctx context.Context, path, also string) (m *manifest, unlock func(), err error) {
	if path == "" {
		return nil, func() {}, nil
	}
	if unlock, err = state.WaitForLock(ctx, retry.Forever, h.manifests.Lock, path); err != nil {
		return nil, func() {}, err
	}
	m = &manifest{Host: h, path: path}
	if err := m.load(also); err != nil || len(m.volumes) == 0 {
		return nil, unlock, err
	}
	return m, unlock, nil
}

func (h *Host) withManifest(ctx context.Context, path string, work func(*manifest) error) error {
	m, unlock, err := h.lockManifest(ctx, path, "")
	defer unlock()
	if m == nil {
		return err
	}
	return work(m)
}

func (m *manifest) load(also string) error {
	for _, v := range m.Host.volumes {
		if v.Manifest != m.path {
			continue
		}
		// A command in another process may have changed the volume since its last pass.
		phase, err := m.member(v).Recorded()
		says := m.standing(v)
		switch {
		case err != nil:
			return err
		case phase == volume.Released && v.Name != also:
			continue
		case phase == volume.Paused:
			says.Permit = volume.HandsOff
		case phase == volume.Moving:
			says.Permit = volume.MayNotStart
		}
		m.volumes, m.says = append(m.volumes, v), append(m.says, says)
	}
	if len(m.volumes) == 0 {
		return nil
	}
	var recErr, err, parkedErr error
	if m.rec, recErr = m.manifests.Load(m.path); !state.Replaceable(recErr) {
		return recErr
	}
	removeScratch(m.path)
	m.entry, err = readEntry(m.path, m.isOpen(m.volumes[0]))
	m.parked, parkedErr = readEntry(m.parkedPath(), false)
	if recErr != nil && m.entry.kind == absent && m.parked.kind != absent { // it outlives a lost record
		m.take(m.parked, m.parked.content)
		m.rec.Withdrawn = true
	}
	if m.parked.kind != absent && (m.entry.kind != absent || !m.rec.Withdrawn || !m.isCurrent(m.parked)) || parkedErr != nil {
		m.parked = entry{}
		removeIfThere(m.parkedPath())
	}
	return err
}

func (m *manifest) isCurrent(e entry) bool {
	if e.kind == linked {
		return filepath.Base(e.target) == m.rec.File
	}
	return bytes.Equal(e.content, m.rec.Content)
}

// peek reads a manifest without its lock, and without touching its volume.
func (h *Host) peek(path string) *manifest {
	m := &manifest{Host: h, path: path}
	m.rec, _ = h.manifests.Load(path)
	m.entry, _ = readEntry(path, false)
	return m
}

// content is the manifest that the entry stands for, or nil if only the volume has it.
func (m *manifest) content() []byte {
	switch {
	case m.entry.content != nil:
		return m.entry.content
	case m.entry.kind == linked && !m.isCurrent(m.entry):
		return nil
	}
	return m.rec.Content
}

// likeliest is content, or the file that an operator has moved away to stop etcd.
func (m *manifest) likeliest() []byte {
	if m.entry.kind == absent && !m.rec.Withdrawn {
		if away, _ := readEntry(movedAway(m.path), false); away.content != nil {
			return away.content
		}
	}
	return m.content()
}

// sync brings the entry in line with its volumes' gates.
func (m *manifest) sync() error {
	f := manifestFacts{entry: m.entry.kind, volumes: m.says}
	if m.rec.Withdrawn {
		f.withdrawn = cmp.Or(m.parked.kind, linked)
	}
	if !m.says.allOpen() || m.rec.Withdrawn {
		settings, err := m.podSettings(m.path, m.content())
		f.reset = m.entry.kind == absent && m.parked.kind == absent && settings.WasReset()
		f.elsewhere = err == nil && !slices.ContainsFunc(settings.Dirs(), m.gates)
	}
	switch decideManifest(f) {
	case link:
		return m.link()
	case withdraw:
		return m.withdraw()
	case makePlain:
		return m.makePlain()
	case giveUp:
		return m.remember(m.content(), false)
	}
	// The operator's own file supersedes the one that we withdrew.
	if m.entry.kind == plain && m.rec.Withdrawn {
		return m.remember(m.entry.content, false)
	}
	return nil
}

// take makes the record stand for an entry, whose content may not be known.
func (m *manifest) take(e entry, content []byte) {
	if content != nil {
		m.rec.File, m.rec.Content = versionName(content), content
	} else if e.kind == linked {
		m.rec.File = filepath.Base(e.target)
	}
}

// remember saves the node's copy. It comes before every step that takes the entry away.
func (m *manifest) remember(content []byte, withdrawn bool) error {
	m.take(m.entry, content)
	m.rec.Withdrawn = withdrawn
	if err := m.manifests.Save(m.rec); err != nil || content == nil {
		return err
	}
	// For the operator who must do without mountgate.
	return durable.Save(filepath.Join(m.dir, m.volumes[0].Name+".yaml"), m.dir, content)
}
