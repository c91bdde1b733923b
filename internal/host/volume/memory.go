package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// memory is what the node remembers of a volume's member. It lies off the
// volume, and outlives both a change of disk and mountgate forget.
type memory struct {
	state.Header
	// Member stays the one that was lost, until that is acknowledged or it is replaced.
	Member *sighting `json:"member,omitempty"`
	// Lost says what became of it, and is "" while all is well.
	Lost string `json:"lost,omitempty"`
	// For a host volume:
	Etcd  etcd.Settings `json:"etcd,omitzero"`   // as it last ran
	Shown mapping       `json:"shown,omitzero"`  // as the gate last stood open
	Seals []string      `json:"seals,omitempty"` // former data directories
	// Embedded is what k3s or RKE2 last wrote of its etcd, in a file that is on the volume.
	Embedded etcd.Settings `json:"embedded,omitzero"`
}

// mapping is which directory of the disk is shown where.
type mapping struct {
	Subdir  string `json:"subdir"`
	DataDir string `json:"dataDir"`
}

// update is for a passing look. If the memory is busy or cannot be saved, the next look catches up.
func (n *Node) update(id string, change func(*memory)) memory {
	unlock, lockErr := n.memories.LockFile(id)
	if lockErr == nil {
		defer unlock()
	}
	m, err := n.memories.Load(id)
	change(m)
	if lockErr == nil && state.Replaceable(err) && (err == nil || m.Member != nil || m.Shown != mapping{}) {
		if err := n.memories.Save(m); err != nil {
			klog.V(1).ErrorS(err, "Cannot save what is known of the member", "volume", id)
		}
	}
	return *m
}

// remember is update for a change that must not be lost.
func (n *Node) remember(ctx context.Context, id string, change func(*memory)) error {
	unlock, err := state.Patiently(ctx, n.memories.Lock, id)
	if err != nil {
		return err
	}
	defer unlock()
	m, err := n.memories.Load(id)
	if !state.Replaceable(err) {
		return err
	}
	change(m)
	return n.memories.Save(m)
}

// known returns the member that a volume has had, or nil.
func (n *Node) known(id string) (*sighting, error) {
	m, err := n.memories.Load(id)
	if m.Member != nil || !state.Replaceable(err) {
		return m.Member, err
	}
	disk, err := n.disks.Load(id)
	if disk.HadMember {
		return unseen(), nil
	} else if state.Replaceable(err) {
		return nil, nil
	}
	return nil, err
}

// knownBeside is known for a volume that is in view. Where the memory has no member yet, it answers as
// follow is going to, so that a verdict neither comes nor goes with the publishing.
func (n *Node) knownBeside(r mounter.Report) (*sighting, error) {
	switch m, err := n.memories.Load(r.ID); {
	case m.Member != nil || !state.Replaceable(err):
		return m.Member, err
	case slices.ContainsFunc(r.Warnings, isWipe):
		return unseen(), nil
	case len(r.Members) > 0: // the gate's record tells of these, which may be a first start that was cut short
		return nil, nil
	}
	return n.known(r.ID)
}

// Forget drops what the node knows of a volume's disk, and keeps what it knows of the member.
func (n *Node) Forget(ctx context.Context, id string, confirm func(uuid.UUID) error) error {
	return n.Gate.Forget(ctx, id, func(old uuid.UUID) error {
		known, err := n.known(id)
		if err == nil || errors.Is(err, state.ErrNewer) { // which this command is the cure for
			err = confirm(old)
		}
		if err != nil || known == nil {
			return err
		}
		return n.remember(ctx, id, func(m *memory) { m.Member = known })
	})
}

// follow brings the memory up to what a verified volume shows.
func (n *Node) follow(m *memory, report *mounter.Report, s sight) {
	if m.Member == nil && slices.ContainsFunc(report.Warnings, isWipe) {
		m.Member = unseen()
	}
	switch fate, now := judge(m.Member, m.Lost != "", s); fate {
	case lost:
		if m.Lost == "" {
			m.Lost, m.Member = describeLoss(m.Member, now), m.Member.pinned()
		}
	case replaced:
		if n.acknowledge(report, mounter.DataWiped, mounter.Rollback) {
			m.Member, m.Lost = sightingOf(now, s.ca), ""
		}
	case intact:
		report.Member = now
		m.Member, m.Lost = sightingOf(now, cmp.Or(s.ca, m.Member.ca())), ""
		n.acknowledge(report, mounter.DataWiped) // the gate saw it away for a moment
	}
}

// acknowledge drops warnings from the gate's record and from the report, and reports whether they are gone.
func (n *Node) acknowledge(report *mounter.Report, reasons ...mounter.Reason) bool {
	meant := func(w mounter.Warning) bool { return slices.Contains(reasons, w.Reason) }
	if slices.ContainsFunc(report.Warnings, meant) && n.Gate.Acknowledge(report.ID, reasons...) != nil {
		return false
	}
	report.Warnings = slices.DeleteFunc(report.Warnings, meant)
	return true
}

func isWipe(w mounter.Warning) bool { return w.Reason == mounter.DataWiped }

// warn puts a standing loss into a report, in the place of the gate's own word of it.
func (m *memory) warn(report *mounter.Report) {
	if m.Lost != "" {
		report.Warnings = append(slices.DeleteFunc(report.Warnings, isWipe), dataWiped(m.ID, m.Lost))
	}
}
