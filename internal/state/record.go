// Package state keeps what this node has seen of each volume, and the locks
// that keep two processes off one volume. A record says what to expect; only
// the kernel says what is mounted.
package state

import (
	"slices"
	"time"

	"github.com/google/uuid"
)

// SubdirXattr on a volume's root names the directory that targets show. It is
// on the disk, so that the choice follows a clone.
const SubdirXattr = "trusted.mountgate.subdir"

// Header opens every state file.
type Header struct {
	Version int `json:"version"`
	// Release is the one that wrote the file, for an earlier one to name.
	Release string `json:"release,omitempty"`
	ID      string `json:"id"`
}

// Head makes every type that embeds Header storable.
func (h *Header) Head() *Header { return h }

// Record is what the gate remembers about a volume.
type Record struct {
	Header
	Disk
	DevicePath string   `json:"devicePath,omitempty"` // as last requested
	Staging    *Staging `json:"staging,omitempty"`
	Targets    []Target `json:"targets,omitempty"`
	Refusal    *Notice  `json:"refusal,omitempty"`
	Warnings   []Notice `json:"warnings,omitempty"`
}

// Disk is the part of a record that `mountgate forget` drops.
type Disk struct {
	SawData bool      `json:"sawData,omitempty"`
	FSUUID  uuid.UUID `json:"fsUUID,omitzero"`
	Adopted bool      `json:"adopted,omitempty"`
	Subdir  string    `json:"subdir,omitempty"` // chosen at adoption
	Intent  *Intent   `json:"formatIntent,omitempty"`
	Seen    time.Time `json:"seen,omitzero"` // a time that the disk is known to carry
	// HadMember is format 1's. It is only carried along, until the member's own record has taken it over.
	HadMember bool `json:"hadMember,omitempty"`
}

// migrate turns format 1's warning of a wipe, which a verdict now gives, into what it proves.
func (r *Record) migrate() {
	isWipe := func(n Notice) bool { return n.Reason == "DataWiped" }
	r.HadMember = r.HadMember || slices.ContainsFunc(r.Warnings, isWipe)
	r.Warnings = slices.DeleteFunc(r.Warnings, isWipe)
}

// Intent is written before mkfs and cleared before the first mount.
type Intent struct {
	FSUUID      uuid.UUID `json:"fsUUID"`
	Fingerprint string    `json:"fingerprint"`
}

// Staging is where and how a volume was staged.
type Staging struct {
	Path     string `json:"path"`
	Device   uint64 `json:"device"`
	Options  string `json:"options,omitempty"` // a digest
	ReadOnly bool   `json:"readOnly,omitempty"`
	Subdir   string `json:"subdir,omitempty"` // what targets show
}

// Target is a directory that may be mounted or immutable.
type Target struct {
	Path      string `json:"path"`
	Options   string `json:"options,omitempty"` // a digest
	ReadOnly  bool   `json:"readOnly,omitempty"`
	Exclusive bool   `json:"exclusive,omitempty"`
}

// Notice is a stored refusal or warning.
type Notice struct {
	Reason   string `json:"reason"`
	Expected string `json:"expected,omitempty"`
	Found    string `json:"found"`
	Next     string `json:"next"`
}

// Target returns the recorded target at path, or nil.
func (r *Record) Target(path string) *Target {
	if i := slices.IndexFunc(r.Targets, func(t Target) bool { return t.Path == path }); i >= 0 {
		return &r.Targets[i]
	}
	return nil
}

// DropTarget removes the target at path.
func (r *Record) DropTarget(path string) {
	r.Targets = slices.DeleteFunc(r.Targets, func(t Target) bool { return t.Path == path })
}

// Paths lists the targets, then the staging path: the order to unmount them in.
func (r *Record) Paths() []string {
	var paths []string
	for _, t := range r.Targets {
		paths = append(paths, t.Path)
	}
	if r.Staging != nil {
		paths = append(paths, r.Staging.Path)
	}
	return paths
}

// Empty reports whether there is nothing worth keeping.
func (r *Record) Empty() bool {
	return !r.SawData && r.Intent == nil && r.Staging == nil && len(r.Targets) == 0 && r.Refusal == nil
}
