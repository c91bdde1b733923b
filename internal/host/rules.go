package host

import (
	"slices"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// The host gate's own rules. Nothing here does I/O.

// The reasons that the host gate adds to pkg/mounter's.
const (
	// Refusals.
	DataOnRootDisk mounter.Reason = "DataOnRootDisk"
	MoveUnfinished mounter.Reason = "MoveUnfinished"
	GateFailed     mounter.Reason = "GateFailed"
	// Warnings.
	Paused        mounter.Reason = "Paused"
	Ungated       mounter.Reason = "Ungated"
	StrayManifest mounter.Reason = "StrayManifest"
	NoManifest    mounter.Reason = "NoManifest"
	OriginalKept  mounter.Reason = "OriginalKept"
	DeviceMoved   mounter.Reason = "DeviceMoved"
)

// view is what a manifest needs to know of one of its volumes. The zero value,
// of a volume that has not been looked at, changes nothing.
type view struct {
	open      bool // verified just now, and published on dataDir
	shut      bool
	running   bool // an etcd holds its WAL
	condemned bool // repair failed, and the disk is proven wrong, gone or dead
	ungated   bool // dataDir shows a member that the gate has not taken over
	paused    bool
	device    uint64
}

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
	withdraw                 // record that we do it, then remove the entry
	makePlain                // put a plain copy in its place
)

// decideManifest says what to do about a manifest. withdrawn: the record says
// that we removed it. elsewhere: its etcd keeps all its data outside the gate.
func decideManifest(entry entryKind, withdrawn, elsewhere bool, views []view) manifestAction {
	some := func(is func(view) bool) bool { return slices.ContainsFunc(views, is) }
	switch {
	case entry == absent && !withdrawn: // an operator moved it away, or there is none yet
		return leave
	case some(func(v view) bool { return v.paused }):
		return leave
	case !some(func(v view) bool { return !v.open }):
		return link
	case !some(func(v view) bool { return v.shut }):
		return leave
	// That etcd does not need our disk, and may be the way out of its failure.
	case elsewhere && entry == linked:
		return makePlain
	case elsewhere || entry == absent:
		return leave
	// Installing the gate must not stop an etcd that has not been adopted yet.
	case entry == plain && some(func(v view) bool { return v.ungated }):
		return leave
	case some(func(v view) bool { return v.condemned }), !some(func(v view) bool { return v.running }):
		return withdraw
	}
	return leave
}

// condemns: does this refusal prove that a restart would find the wrong disk, or none that works?
func condemns(r *mounter.Refusal) bool {
	return r != nil && slices.Contains([]mounter.Reason{mounter.FilesystemDead, mounter.TargetOccupied, mounter.StagingOccupied}, r.Reason)
}
