package statefulset

import (
	"fmt"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/raftlog"
)

// What kubectl mountgate asks of a pod's mountgate run. It runs "mountgate call VERB JSON" in that container.

// The verbs, each with what it is given and what it returns.
const (
	CallStatus   = "status"   // nothing; a PodStatus
	CallBackup   = "backup"   // a BackupRequest; a Backup
	CallDownload = "download" // a Backup's name; its bytes
	CallUpload   = "upload"   // a snapshot's bytes, on standard input; a Backup
	CallDiscard  = "discard"  // an ExportName; nothing
	CallSaved    = "saved"    // a snapshot's name; when it was last written, or zero if it is gone
	CallRejoin   = "rejoin"   // a Rejoin; a Plan
	CallAccept   = "accept"   // an Accept; a Plan
	CallDefrag   = "defrag"   // a Defrag; a Plan
	CallClean    = "clean"    // a Clean; a Plan
	CallSurvivor = "survivor" // an ExportName under which to save all that the member has, or ""; a Survivor
	CallPreview  = "preview"  // a Restore, of which only Snapshot, Source and NoChecksum count, and Revision as the highest that any pod has seen; a Plan
)

// DefaultSocket is where mountgate run listens for them.
const DefaultSocket = "/run/mountgate/run.sock"

// ExportName is that of a snapshot which a pod has made of the history or of its own member, among its backups.
func ExportName(pod string, forRestore bool) string {
	if forRestore {
		return pod + "-to-restore.db"
	}
	return pod + "-exported.db"
}

// Problem is a hold or a warning.
type Problem struct {
	Reason string `json:"reason"`
	Found  string `json:"found"`
	Next   string `json:"next,omitempty"`
}

// Waiting is the reason of a hold that is no fault, and ends by itself.
const Waiting = "Waiting"

// EtcdExited is the warning on an etcd that has ended, and has not served since.
const EtcdExited = "EtcdExited"

func (p Problem) String() string {
	return strings.TrimSuffix(strings.TrimPrefix(p.Reason+": ", Waiting+": ")+p.Found+". "+p.Next, ". ")
}

// PodStatus is one pod's word of itself and of its cluster.
type PodStatus struct {
	// Hold is why etcd does not run, or zero.
	Hold Problem `json:"hold,omitzero"`
	// HasData means that there is a member here, and no verdict against it. Its ids are as its files have them.
	HasData   bool   `json:"hasData"`
	MemberID  string `json:"memberID,omitempty"`
	ClusterID string `json:"clusterID,omitempty"`
	// Index and Revision are how far it is known to have come.
	Index    uint64 `json:"index,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	// FreeBytes is what its claim has.
	FreeBytes int64 `json:"freeBytes,omitempty"`
	// HasOldData means that a rejoin or a restore has set some aside there.
	HasOldData bool `json:"hasOldData,omitempty"`
	// HasEarlierBackups means that its claim for backups has some of a history that its cluster does not continue.
	HasEarlierBackups bool     `json:"hasEarlierBackups,omitempty"`
	Cluster           Cluster  `json:"cluster"`
	Backups           []Backup `json:"backups,omitempty"`
	// History is zero if backups are not scheduled.
	History  summary.Status `json:"history,omitzero"`
	Warnings []Problem      `json:"warnings,omitempty"`
}

// Cluster is as one pod sees it. Its ID is "" if no member answers.
type Cluster struct {
	ID      string   `json:"id,omitempty"`
	Members []Member `json:"members,omitempty"`
	Voters  int      `json:"voters"`
	// Spare is how many more can be lost, and is negative if there is no quorum.
	Spare  int      `json:"spare"`
	Alarms []string `json:"alarms,omitempty"`
}

// HasQuorum reports whether that is known.
func (c Cluster) HasQuorum() bool { return c.ID != "" && c.Spare >= 0 }

// Member is an entry of its list.
type Member struct {
	// Pod is "" for a member that is not the StatefulSet's.
	Pod      string `json:"pod,omitempty"`
	ID       string `json:"id"`
	Role     string `json:"role,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	DBBytes  int64  `json:"dbBytes,omitempty"`
	// Trouble is "" if it would take a write.
	Trouble string `json:"trouble,omitempty"`
}

// Backup is a snapshot on a pod's claim for backups.
type Backup struct {
	Name     string    `json:"name"`
	Time     time.Time `json:"time,omitzero"`
	Size     int64     `json:"size"`
	Revision int64     `json:"revision"`
	// Doubt is why it is restored only by name, or "".
	Doubt string `json:"doubt,omitempty"`
	// Accepted means that the request for it has had a new history to accept.
	Accepted bool `json:"accepted,omitempty"`
}

// Survivor is a member that has its data, in a cluster that has lost its quorum.
type Survivor struct {
	// End is the last entry of its WAL, committed or not.
	End raftlog.Position `json:"end"`
	// Revision is that of the snapshot, if one has been saved.
	Revision int64 `json:"revision,omitempty"`
}

// Restore returns the request that goes on from the snapshot which the pod has saved.
func (s Survivor) Restore(pod, snapshot string) Restore {
	source := fmt.Sprintf("The data of %s, with all of its WAL, at revision %d", pod, s.Revision)
	return Restore{Snapshot: snapshot, Source: source, Survivor: s.End}
}

// Rejoin has the choices of procedure.RejoinOptions.
type Rejoin struct {
	DryRun           bool   `json:"dryRun,omitempty"`
	ClusterID        string `json:"clusterID,omitempty"`
	DiscardNewerData bool   `json:"discardNewerData,omitempty"`
	// By is who asks for it.
	By string `json:"by,omitempty"`
}

// Accept is for a volume that is not the CSI driver's.
type Accept struct {
	DryRun bool `json:"dryRun,omitempty"`
}

// Defrag is for the whole cluster.
type Defrag struct {
	DryRun  bool `json:"dryRun,omitempty"`
	Compact bool `json:"compact,omitempty"`
	// FreeBytes is by pod.
	FreeBytes map[string]int64 `json:"freeBytes,omitempty"`
	By        string           `json:"by,omitempty"`
}

// BackupRequest has the choices of backup.Request.
type BackupRequest struct {
	AcceptHistory bool `json:"acceptHistory,omitempty"`
	// By is who accepts that.
	By string `json:"by,omitempty"`
}

// Clean is for one pod's old data.
type Clean struct {
	DryRun         bool   `json:"dryRun,omitempty"`
	EarlierBackups bool   `json:"earlierBackups,omitempty"`
	By             string `json:"by,omitempty"`
}

// Plan is what the operator agrees to. After a defrag or a clean, it is what has been done.
type Plan struct {
	Text []string `json:"text"`
	// Restore is what to put on the StatefulSet, after a preview.
	Restore Restore `json:"restore,omitzero"`
	// Saved is when its snapshot was last written.
	Saved time.Time `json:"saved,omitzero"`
}

// OtherKeysMissing is how a pod refuses an undelete whose plan has changed.
const OtherKeysMissing = "other keys are missing now than the plan has shown"
