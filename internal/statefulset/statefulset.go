// Package statefulset is what kubectl mountgate and mountgate run both know of a StatefulSet. It builds for any system.
package statefulset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/words"
)

// Set is what counts of one.
type Set struct {
	Name string
	// First is its lowest ordinal.
	First, Replicas int
	// Restore is zero unless one has been asked for.
	Restore Restore
}

// Of reads it. An annotation that cannot be read asks for nothing.
func Of(object *appsv1.StatefulSet) Set {
	s := Set{Name: object.Name, Replicas: int(*cmp.Or(object.Spec.Replicas, new(int32(1))))}
	if object.Spec.Ordinals != nil {
		s.First = int(object.Spec.Ordinals.Start)
	}
	if json.Unmarshal([]byte(object.Annotations[RestoreAnnotation]), &s.Restore) != nil || s.Restore.ClusterID == "" {
		s.Restore = Restore{}
	}
	return s
}

// MaxReplicas is far above the seven members that etcd advises.
const MaxReplicas = 32

// Pods names those that it is to have.
func (s Set) Pods() (names []string) {
	for i := range min(s.Replicas, MaxReplicas) {
		names = append(names, fmt.Sprint(s.Name, "-", s.First+i))
	}
	return names
}

// Owns reports whether a name is that of one of its pods, wanted or not.
func (s Set) Owns(pod string) bool {
	ordinal, found := strings.CutPrefix(pod, s.Name+"-")
	_, err := strconv.ParseUint(ordinal, 10, 31)
	return found && err == nil
}

// Wants reports whether it is to have the pod.
func (s Set) Wants(pod string) bool { return slices.Contains(s.Pods(), pod) }

// Drops reports whether the pod's member is to leave the cluster. A set that is scaled to zero keeps every member.
func (s Set) Drops(pod string) bool { return s.Replicas > 0 && s.Owns(pod) && !s.Wants(pod) }

// RestoreAnnotation on a StatefulSet holds a Restore, as JSON.
const RestoreAnnotation = "mountgate.io/restore"

// Restore asks one pod to restore a snapshot as a cluster of one, and every other to set its data aside and join that.
type Restore struct {
	ID  string `json:"id"`
	Pod string `json:"pod"`
	// Dir tells that pod's data directory from one on a later claim, which must not repeat the restore.
	Dir string `json:"dir"`
	// Snapshot is a file's name among that pod's backups, and Revision is the file's.
	Snapshot string `json:"snapshot"`
	Revision int64  `json:"revision"`
	Bump     uint64 `json:"bump"`
	// ClusterID is the one that results.
	ClusterID  string `json:"clusterID"`
	NoChecksum bool   `json:"noChecksum,omitempty"`
	// Source says what the snapshot was made of, if it is made for this restore only: a moment of the history, or a survivor.
	Source string `json:"source,omitempty"`
	// Given is what the operator named, if anything: a backup, "latest", a file's SHA-256, or the flags of a moment.
	Given string `json:"given,omitempty"`
	// By is who has asked for it, and At when.
	By string    `json:"by,omitempty"`
	At time.Time `json:"at,omitzero"`
	// Survivor is set if the snapshot is meant to have all that the pod's own member has. Its WAL must still end there.
	Survivor raftlog.Position `json:"survivor,omitzero"`
	// Done means that nobody need wait for it any more. It stays on the set, for a claim that comes back later.
	Done bool `json:"done,omitempty"`
	// Cancelled stays there too, for a pod that has restored and was silent: its member must never serve beside the old ones.
	Cancelled bool `json:"cancelled,omitempty"`
}

// Pending reports whether there is one that is neither Done nor Cancelled.
func (r Restore) Pending() bool { return r.ID != "" && !r.Done && !r.Cancelled }

// GivesUp reports whether a cluster is the result of a restore that was cancelled.
func (r Restore) GivesUp(cluster string) bool { return r.Cancelled && cluster == r.ClusterID }

// Command spells one of kubectl mountgate, so that it is safe to paste.
func Command(verb, namespace, name string, flags ...string) string {
	line := "kubectl mountgate " + verb + " -n"
	for _, word := range append([]string{namespace, name}, flags...) {
		line += " " + words.Quote(word)
	}
	return line
}
