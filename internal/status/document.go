package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Document is a node's status, as status -o json prints it and /status serves it.
type Document struct {
	Volumes     []mounter.Report `json:"volumes"`
	HostVolumes []mounter.Report `json:"hostVolumes"`
	// Backups has the newest verified one of each host volume that has any.
	Backups []Backup `json:"backups,omitempty"`
	// Histories has that of each host volume with a schedule.
	Histories []History `json:"histories,omitempty"`
	// Events are the node's log, the oldest first. They name users, so only a port that asks for a certificate serves them.
	Events []audit.Event `json:"events,omitempty"`
	Errors []string      `json:"errors,omitempty"`
	// Note says what has been left out.
	Note string `json:"note,omitempty"`
}

// Backup is when a volume was last backed up.
type Backup struct {
	Volume string    `json:"volume"`
	Time   time.Time `json:"time"`
}

// History is from when to when a volume can be restored.
type History struct {
	Volume string `json:"volume"`
	summary.Status
}

// Brief is a volume's state, with the reason if it is shut, or the verdict that only warns.
func Brief(r mounter.Report) string {
	if reason := reasonOf(r); reason != "" {
		return fmt.Sprintf("%s (%s)", r.State, reason)
	}
	return cmp.Or(string(r.State), "unchecked")
}

func reasonOf(r mounter.Report) mounter.Reason {
	if r.Refusal != nil && r.State != mounter.StateOpen {
		return r.Refusal.Reason
	}
	for _, w := range r.Warnings {
		if slices.Contains(verdict.Losses, w.Reason) {
			return w.Reason
		}
	}
	return ""
}

// Line names each volume with its Brief.
func Line(reports []mounter.Report) string {
	var parts []string
	for _, r := range reports {
		parts = append(parts, r.ID+": "+Brief(r))
	}
	return strings.Join(parts, "; ")
}

// Problem returns what a monitor should hear of, or "". serves is asked of each open host volume.
func (d Document) Problem(serves func(volume string) error) string {
	for i, r := range slices.Concat(d.HostVolumes, d.Volumes) {
		switch isHost := i < len(d.HostVolumes); {
		case r.State == StateReleased, !isHost && (r.State == mounter.StateIdle || r.State == mounter.StateStaged):
		case r.State != mounter.StateOpen || reasonOf(r) != "":
			return r.ID + ": " + Brief(r)
		case isHost:
			if err := serves(r.ID); err != nil {
				return fmt.Sprintf("%s: open, but etcd does not serve: %s", r.ID, words.Plain(err.Error()))
			}
		case r.Member != nil && !r.Member.Running:
			return r.ID + ": open, but etcd does not run"
		}
	}
	return ""
}

// HostVolume prefers the one of this name, since the nodes may call theirs differently. It is zero if there is none.
func (d Document) HostVolume(name string) mounter.Report {
	if len(d.HostVolumes) == 0 {
		return mounter.Report{}
	}
	return d.HostVolumes[max(slices.IndexFunc(d.HostVolumes, func(r mounter.Report) bool { return r.ID == name }), 0)]
}

// StateReleased is the state of a volume that the gate no longer serves.
const StateReleased = mounter.State("released")
