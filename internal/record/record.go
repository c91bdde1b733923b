// Package record is all that is known of a volume's member: one record, under one lock.
// It lies off the volume, and outlives both a change of disk and mountgate forget.
package record

import (
	"context"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Record is the same for every site.
type Record struct {
	state.Header
	Mark
	Recovery Recovery `json:"recovery,omitzero"`
	Host     Host     `json:"host,omitzero"`
	Pod      Pod      `json:"pod,omitzero"`
}

// Store keeps one record.
type Store interface {
	// Load returns a zero record if there is none, and one that is Rebuilt if it is damaged.
	// With an error, such as state.ErrNewer, the record is zero.
	Load(context.Context) (Record, error)
	// Change saves what change makes of the record, atomically and durably, unless that returns an error.
	// It may call change more than once, which must not wait for anything.
	Change(ctx context.Context, change func(*Record) error) error
}

// Update is Change, for a change that cannot fail.
func Update(ctx context.Context, s Store, change func(*Record)) error {
	return s.Change(ctx, func(r *Record) error {
		change(r)
		return nil
	})
}

// Host is what the host gate has seen of a volume.
type Host struct {
	Etcd  etcd.Settings `json:"etcd,omitzero"`   // as it last ran
	Shown Mapping       `json:"shown,omitzero"`  // as the gate last stood open
	Seals []string      `json:"seals,omitempty"` // former data directories
	// Embedded is what k3s or RKE2 last wrote of its etcd, in a file that is on the volume.
	Embedded etcd.Settings `json:"embedded,omitzero"`
}

// Mapping is which directory of the disk is shown where.
type Mapping struct {
	Subdir  string `json:"subdir"`
	DataDir string `json:"dataDir"`
}

// Pod is what the CSI driver has been told of a volume.
type Pod struct {
	// OnLoss is the policy that it was last published with, or "" for the driver's default.
	OnLoss OnLoss `json:"onLoss,omitempty"`
	// Channel is where mountgate run speaks, below the directory that is shown. It is "" if that has never started etcd.
	Channel string `json:"channel,omitempty"`
	// UsesRun means that run has spoken since the volume was given to its pod. The next pod may start etcd without it.
	UsesRun bool `json:"usesRun,omitempty"`
	// Place is where run last said that etcd keeps its member, or zero.
	Place etcddir.Place `json:"place,omitzero"`
	// Frozen is where files were held that are not on record as the member. It is kept for the thaw, which may come once they are gone.
	Frozen etcddir.Place `json:"frozen,omitzero"`
	// Name and UID are those of the last pod, if kubelet tells them.
	Name string `json:"name,omitempty"`
	UID  string `json:"uid,omitempty"`
	// Claim is zero until the API server has named it.
	Claim Claim `json:"claim,omitzero"`
	// FormerCluster had a member on an earlier claim of that name, and cannot be counted on to give this one its data.
	FormerCluster string `json:"formerCluster,omitempty"`
	// NeverHadMember means that the API server has been asked, and no claim of that name has had one.
	NeverHadMember bool `json:"neverHadMember,omitempty"`
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Namespace string `json:"namespace"`
	// NamespaceUID tells it from a namespace that has had the name before.
	NamespaceUID string `json:"namespaceUID"`
	Name         string `json:"name"`
	UID          string `json:"uid"`
}

// Recovery is what is remembered of a member's procedures.
type Recovery struct {
	// Each of these four is zero unless one is under way.
	Rejoin  Rejoin  `json:"rejoin,omitzero"`
	Restore Restore `json:"restore,omitzero"`
	Setup   Setup   `json:"setup,omitzero"`
	Move    Move    `json:"move,omitzero"`
	// OwesStart means that a command has stopped kubelet or etcd's unit, and has yet to start it.
	OwesStart bool `json:"owesStart,omitempty"`
	// RestoreIDs are those that this node has finished a restore under.
	RestoreIDs []string `json:"restoreIDs,omitempty"`
	// AwaitsQuorum lasts from a restore until its member first serves.
	AwaitsQuorum bool `json:"awaitsQuorum,omitempty"`
	// Woken means that kubelet has been restarted for that member already.
	Woken bool `json:"woken,omitempty"`
	// AutoRejoined is when a member was last replaced automatically, and Obstacle why the one that is lost now has not been.
	AutoRejoined time.Time        `json:"autoRejoined,omitzero"`
	Obstacle     *mounter.Warning `json:"obstacle,omitempty"`
}

// Rejoin is a rejoin of our own that has not finished.
type Rejoin struct {
	ClusterID string `json:"clusterID"`
	// Asked means that it is no automatic one, whoever finishes it.
	Asked bool `json:"asked,omitempty"`
	// Removed is recorded before the removal, and Added once that member is listed.
	Removed string `json:"removed,omitempty"`
	Added   string `json:"added,omitempty"`
	// Endpoints are the voters' client URLs, for a run that follows.
	Endpoints []string `json:"endpoints,omitempty"`
	// PeerURLs are this node's. Once its member is removed, nothing else may have them.
	PeerURLs []string `json:"peerURLs,omitempty"`
}

// Underway reports whether there is one.
func (r Rejoin) Underway() bool { return r.ClusterID != "" }

// Restore is a restore that has not finished.
type Restore struct {
	Snapshot string `json:"snapshot"`
	Sum      string `json:"sum"`
	ID       string `json:"id"`
	Bump     uint64 `json:"bump"`
	// NoChecksum is the operator's option.
	NoChecksum bool `json:"noChecksum,omitempty"`
	// Without InitialCluster, the members are the snapshot's started voters.
	InitialCluster string `json:"initialCluster,omitempty"`
	ClusterID      string `json:"clusterID"`
}

// Setup is a setup that has not finished.
type Setup struct {
	Begun bool `json:"begun"`
	// Restarts means that it has found etcd running, and Wrote that the config is its own.
	Restarts bool `json:"restarts,omitempty"`
	Wrote    bool `json:"wrote,omitempty"`
	// TakesOver means that etcd was on the volume's disk already.
	TakesOver bool `json:"takesOver,omitempty"`
	GoesBack  bool `json:"goesBack,omitempty"`
}

// Move is a move to another disk that has not finished.
type Move struct {
	// To has no filesystem until that is made.
	From state.DiskAt `json:"from"`
	To   state.DiskAt `json:"to"`
	// Subdir is the directory that is shown, of either.
	Subdir string `json:"subdir"`
	// Restarts means that it has found etcd running.
	Restarts bool `json:"restarts,omitempty"`
}

// Underway reports whether there is one.
func (m Move) Underway() bool { return m.To.Device != "" }
