package backup

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// The rules on which backups count, and which are deleted. Nothing here does I/O.

// Policy is where backups go. With no Every they are not scheduled, and with no Keep none is deleted.
type Policy struct {
	Dir   string
	Every time.Duration
	Keep  int
}

// MaxKeep leaves the ledger room.
const MaxKeep, maxLedger = 1000, 2000

// Backup is a snapshot that was verified when it was saved. Its file's name has its time, cluster, doubt and revision.
type Backup struct {
	Path     string    `json:"path"`
	Time     time.Time `json:"time"`
	Size     int64     `json:"size"`
	Revision int64     `json:"revision"`
	// Cluster is the cluster's id, or "" for a file whose name has none.
	Cluster string `json:"cluster,omitempty"`
	Doubt   Doubt  `json:"doubt,omitempty"`
	// Kept means that later backups do not hold its history, so only the operator deletes it.
	Kept bool `json:"kept,omitempty"`
	// Superseded means that another history has taken the place of its own: by a restore, a rejoin, or the operator's word.
	Superseded bool `json:"superseded,omitempty"`
	// Continued means that a later good one has been shown to continue it, by its data or by the changes in between.
	Continued bool `json:"continued,omitempty"`
	// Left means that it is of a cluster of one, which the node has left to join another. No later backup need continue it.
	Left bool `json:"left,omitempty"`
	// Member is the id of the member that it was saved from, and Birth tells that member's directory from any other.
	Member string `json:"member,omitempty"`
	Birth  string `json:"birth,omitempty"`
}

func (b Backup) dir() string { return filepath.Dir(b.Path) }

func (b Backup) isGood() bool { return b.Doubt == "" }

// isEmpty goes by etcd's first revision, which is that of no write.
func (b Backup) isEmpty() bool { return b.Revision <= 1 }

// IsBase reports whether changes may be replayed on it: it holds what a cluster had at its time, if perhaps a new or an empty one.
func (b Backup) IsBase() bool { return b.isGood() || b.Doubt == doubtEmpty || b.BeganAgain() }

// BeganAgain reports whether it does not continue the last good one.
func (b Backup) BeganAgain() bool { return b.Doubt == doubtNewHistory }

// isEarlier reports whether it is of a history that a cluster's backups do not continue.
func (b Backup) isEarlier(cluster string) bool { return b.Kept || differ(b.Cluster, cluster) }

func differ(a, b string) bool { return a != "" && b != "" && a != b }

// Doubt is why a backup may not hold the cluster's data as of its time. It is "" for a good one.
type Doubt string

// These are parts of file names.
const (
	doubtVerdict    Doubt = "verdict"
	doubtGateShut   Doubt = "gate-shut"
	doubtForeign    Doubt = "foreign"
	doubtCorrupt    Doubt = "corrupt"
	doubtNoQuorum   Doubt = "no-quorum"
	doubtEmpty      Doubt = "empty"
	doubtNewHistory Doubt = "new-history"
	doubtChanged    Doubt = "changed"
)

var doubtTexts = map[Doubt]string{
	doubtVerdict:    "the member has lost data, or is not this node's",
	doubtGateShut:   "the gate was not open",
	doubtForeign:    "another cluster than this node's answered",
	doubtCorrupt:    "the cluster has the alarm CORRUPT",
	doubtNoQuorum:   "the member could not read through a quorum, so its data may be old",
	doubtEmpty:      "etcd has no data yet",
	doubtNewHistory: "it does not continue the last good backup: the cluster began again, or the revision has fallen",
	doubtChanged:    "the file has changed since it was verified",
}

// String reads on from "because". An older ledger has the sentence itself.
func (d Doubt) String() string { return cmp.Or(doubtTexts[d], string(d)) }

// comparison is what the files of an earlier and a later backup show. It is zero if they could not be read.
type comparison struct {
	history etcddir.History
	// earlierIndex and laterIndex are the raft indexes that they have applied.
	earlierIndex, laterIndex uint64
}

// continues reports whether the later backup is of the same cluster, and has all of the earlier one's past.
func continues(earlier, later Backup, c comparison) bool {
	logRestarted := later.Revision > earlier.Revision && c.laterIndex < c.earlierIndex
	// A member keeps its directory for life, unless it is moved to another disk. So this counts only where the data is silent.
	bootstrapped := c.history == etcddir.HistoryUnknown && earlier.Member == later.Member && differ(earlier.Birth, later.Birth)
	return !differ(earlier.Cluster, later.Cluster) && later.Revision >= earlier.Revision &&
		c.history != etcddir.HistoryDiffers && !logRestarted && !bootstrapped
}

// replaces reports whether a new good backup makes an old one dispensable.
func replaces(made, old Backup, c comparison) bool {
	// Where the data is silent, the backups in between must speak for it. Of a file that was only found, none is known to have.
	if c.history == etcddir.HistoryUnknown && old.Member == "" && !old.Continued {
		return false
	}
	old.Birth = "" // so a member that was moved to another disk since is the same
	return continues(old, made, c)
}

// restoredSince reports whether a backup that does not continue an earlier one is of a cluster that someone has restored.
func restoredSince(earlier, later Backup, c comparison) bool {
	// Each revision takes an entry of the log, and only a restore starts a new log under an old revision.
	isRestored := func(b Backup, index uint64) bool { return uint64(b.Revision) > index+1 }
	switch {
	case !isRestored(later, c.laterIndex):
		return false
	case differ(earlier.Cluster, later.Cluster):
		return true
	case isRestored(earlier, c.earlierIndex): // a cluster stays so for life, also when it is rolled back
		return uint64(later.Revision) > uint64(earlier.Revision)+c.laterIndex
	}
	return later.Revision > earlier.Revision
}

// prunable returns those backups in the directory of the newest, which is last, that lie beyond the keep newest good ones.
func prunable(backups []Backup, keep int) (old []Backup) {
	newest := backups[len(backups)-1]
	if !newest.isGood() || keep == 0 {
		return nil
	}
	for _, b := range slices.Backward(backups) {
		switch {
		case b.dir() != newest.dir() || b.Doubt == doubtChanged:
		case !b.isEmpty() && b.isEarlier(newest.Cluster):
		case keep == 0:
			old = append(old, b)
		case b.isGood():
			keep--
		}
	}
	return old
}

// lastWhere returns the last backup that fits, or a zero one.
func lastWhere(backups []Backup, fits func(Backup) bool) Backup {
	for _, b := range slices.Backward(backups) {
		if fits(b) {
			return b
		}
	}
	return Backup{}
}

// untilNext returns how long it is until an interval has passed since a backup. A clock that has been set back ends it.
func untilNext(last Backup, every time.Duration, now time.Time) time.Duration {
	if age := now.Sub(last.Time); age >= 0 && age < every {
		return every - age
	}
	return 0
}

// due returns how long it is until the next scheduled backup of a cluster. A doubt that may pass at any moment delays none.
func (l *ledger) due(p Policy, cluster string, now time.Time) time.Duration {
	if n := len(l.Backups); n > 0 && l.Backups[n-1].Left { // any from before that is of an earlier member
		return 0
	}
	return untilNext(lastWhere(l.Backups, func(b Backup) bool {
		return b.dir() == p.Dir && !b.Left && !differ(b.Cluster, cluster) && (b.isGood() || b.Doubt == doubtNewHistory)
	}), p.Every, now)
}

// repeats reports whether the schedule can leave out a backup that would be doubtful. Those prune none, so they add up.
func (l *ledger) repeats(p Policy, next Backup) bool {
	last := lastWhere(l.Backups, func(b Backup) bool { return b.dir() == p.Dir })
	if next.isGood() || last.isGood() {
		return false
	}
	sameData := last.Doubt == next.Doubt && (last.Revision == next.Revision || last.isEmpty() && next.isEmpty())
	return sameData || untilNext(last, p.Every, next.Time) > 0
}

// spareOf is what a backup leaves free. kubelet evicts pods below 15% of the images' filesystem and 10% of its own,
// however large those are, and they may be any local one.
func spareOf(size int64, remote bool) int64 {
	if remote {
		return min(size/10, 16<<30)
	}
	return size / 6
}
