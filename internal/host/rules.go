package host

import (
	"slices"

	"github.com/mountgate/mountgate/internal/host/volume"
)

// The rule on what is done about a manifest. Nothing here does I/O.

// entryKind is what lies at the manifest's path.
type entryKind int

const (
	absent entryKind = iota
	plain            // a file, or a link that is not ours
	linked           // our link into the volume
)

type manifestAction int

const (
	leave     manifestAction = iota
	link                     // keep the manifest on the volume, and link to it
	withdraw                 // record that we do it, then take the entry away
	makePlain                // put a plain copy in its place
	giveUp                   // what we withdrew stays away
)

// manifestFacts is what is known of a manifest, and of the volumes that name it.
type manifestFacts struct {
	entry entryKind
	// withdrawn is what we took away, or absent if the entry's absence is the operator's doing.
	withdrawn entryKind
	// elsewhere means that its etcd keeps all its data outside the gate.
	elsewhere bool
	// reset means that kubeadm reset has deleted what we withdrew.
	reset   bool
	volumes standings
}

type standings []volume.Standing

func (all standings) anySays(permits ...volume.Permit) bool {
	return slices.ContainsFunc(all, func(s volume.Standing) bool { return slices.Contains(permits, s.Permit) })
}

func (all standings) allOpen() bool {
	return !slices.ContainsFunc(all, func(s volume.Standing) bool { return s.Permit != volume.MayStart })
}

func (all standings) anyRunning() bool {
	return slices.ContainsFunc(all, func(s volume.Standing) bool { return s.Running })
}

func (all standings) neverOpened() bool {
	return !slices.ContainsFunc(all, func(s volume.Standing) bool { return s.Permit == volume.NotYetOurs && s.Opened })
}

func decideManifest(f manifestFacts) manifestAction {
	notYetOurs := f.volumes.anySays(volume.NotYetOurs)
	switch {
	case f.entry == absent && f.withdrawn == absent: // an operator moved it away, or there is none yet
		return leave
	case f.volumes.anySays(volume.HandsOff):
		return leave
	case f.reset:
		return giveUp
	case f.volumes.allOpen():
		return link
	case !f.volumes.anySays(volume.MayNotStart, volume.MustStop, volume.NotYetOurs):
		return leave
	// That etcd does not need our disk, and may be the way out of its failure.
	case f.elsewhere && f.entry == linked:
		return makePlain
	// An adopt held it, and stopped before it had moved anything.
	case f.entry == absent && f.withdrawn == plain && notYetOurs && f.volumes.neverOpened():
		return makePlain
	case f.elsewhere || f.entry == absent:
		return leave
	// Installing the gate must not stop an etcd that has not been adopted yet.
	case f.entry == plain && notYetOurs:
		return leave
	case f.volumes.anySays(volume.MustStop), !f.volumes.anyRunning():
		return withdraw
	}
	return leave
}
