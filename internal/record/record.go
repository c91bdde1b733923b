// Package record is all that is known of a volume's member: one record, under one lock.
// It lies off the volume, and outlives both a change of disk and mountgate forget.
package record

import (
	"context"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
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
}
