package record

import (
	"time"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// Recovery is what is remembered of a member's procedures.
type Recovery struct {
	// Rejoin, Restore and Setup are zero unless one is under way.
	Rejoin  Rejoin  `json:"rejoin,omitzero"`
	Restore Restore `json:"restore,omitzero"`
	Setup   Setup   `json:"setup,omitzero"`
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
