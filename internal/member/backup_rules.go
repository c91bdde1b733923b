package member

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/state"
)

// The rules on which backups count, and which are deleted. Nothing here does I/O.

// BackupPolicy is where backups go. With no Every they are not scheduled, and with no Keep none is deleted.
type BackupPolicy struct {
	Dir   string
	Every time.Duration
	Keep  int
}

// MaxKeep leaves the ledger room.
const MaxKeep, maxLedger = 1000, 2000

// ledger lists the backups that this node has made, the oldest first. No other file is ever deleted.
type ledger struct {
	state.Header
	Backups []Backup `json:"backups,omitempty"`
	// Failure is why the last attempt has failed.
	Failure string `json:"failure,omitempty"`
}

// Backup is a snapshot that has been verified.
type Backup struct {
	Path     string    `json:"path"`
	Time     time.Time `json:"time"`
	Size     int64     `json:"size"`
	Revision int64     `json:"revision"`
	// Doubt says why it may be that of an empty or an old cluster.
	Doubt string `json:"doubt,omitempty"`
	// Kept means that the revision has fallen since, so only the operator deletes it.
	Kept bool `json:"kept,omitempty"`
}

func (l *ledger) newestGood() Backup {
	for _, b := range slices.Backward(l.Backups) {
		if b.Doubt == "" {
			return b
		}
	}
	return Backup{}
}

func (l *ledger) highest() (revision int64) {
	for _, b := range l.Backups {
		revision = max(revision, b.Revision)
	}
	return revision
}

const revisionFallen = "the revision has fallen below that of an earlier backup"

// add enters a new backup, and returns it with those that may now be deleted.
func (l *ledger) add(b Backup, keep int) (_ Backup, prune []Backup) {
	if b.Revision < l.highest() {
		b.Doubt = revisionFallen
	}
	// An empty cluster's revision passes the real one's in the end. It must not push those out even then.
	for i := range l.Backups {
		if old := &l.Backups[i]; b.Doubt == revisionFallen && old.Revision > b.Revision {
			old.Kept = true
		}
	}
	l.Backups, l.Failure = append(l.Backups, b), ""
	if i := slices.IndexFunc(l.Backups, func(b Backup) bool { return !b.Kept }); len(l.Backups) > maxLedger {
		l.Backups = slices.Delete(l.Backups, i, i+1)
	}
	if b.Doubt != "" || keep == 0 {
		return b, nil
	}
	for _, old := range slices.Backward(l.Backups) {
		switch {
		case filepath.Dir(old.Path) != filepath.Dir(b.Path) || old.Kept:
		case keep == 0:
			prune = append(prune, old)
		case old.Doubt == "":
			keep--
		}
	}
	return b, prune
}

// due returns how long it is until the next scheduled backup. A clock that has been set back makes one due.
func (l *ledger) due(p BackupPolicy, now time.Time) time.Duration {
	for _, b := range slices.Backward(l.Backups) {
		if age := now.Sub(b.Time); filepath.Dir(b.Path) == p.Dir && age >= 0 {
			return max(p.Every-age, 0)
		} else if filepath.Dir(b.Path) == p.Dir {
			break
		}
	}
	return 0
}

// spareOf is what a backup leaves free: kubelet evicts pods below a tenth.
func spareOf(disk int64) int64 { return min(disk/10, 16<<30) }
