package volume

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// A normal start waits for a few pages of the database only. A bad page elsewhere makes etcd exit
// at every start, so when it keeps exiting, the database is read through once.

// starts counts those that etcd has made with no progress.
type starts struct {
	Touched int64  `json:"touched"`
	Index   uint64 `json:"index"`
	Failed  int    `json:"failed,omitempty"`
	// Damage is what the read has found in the files that have this Signature, which is "" until then.
	Signature string `json:"signature,omitempty"`
	Damage    string `json:"damage,omitempty"`
}

const readThroughAfter = 2

// count notes a start since the last look.
func (s *starts) count(found etcddir.Contents) {
	switch {
	case found.Empty(), found.Position.Index > s.Index:
		*s = starts{}
	case found.Touched != s.Touched:
		s.Failed++
	}
	s.Touched, s.Index = found.Touched, found.Position.Index
}

// damageIn reads the database through if etcd keeps exiting, or if files that were damaged have changed.
func (s *starts) damageIn(ctx context.Context, found etcddir.Contents) string {
	s.count(found)
	due := s.Signature == "" && s.Failed >= readThroughAfter || s.Damage != "" && s.Signature != found.Signature
	switch {
	case found.Running || !found.HasDB || found.Damage != "" || found.Unknown != "":
		return found.Damage
	case s.Failed >= readThroughAfter && found.LacksSnapshotFile():
		return "etcd keeps exiting, and the .snap file of its last snapshot is gone or broken"
	case due:
		damage, err := found.ReadThrough(ctx)
		if err != nil {
			klog.V(1).ErrorS(err, "Cannot read etcd's database through")
		}
		if s.Damage != "" && damage == "" { // they have been put right
			s.Failed, s.Signature, s.Damage = 0, "", ""
		} else {
			s.Signature, s.Damage = found.Signature, damage
		}
	}
	return s.Damage
}
