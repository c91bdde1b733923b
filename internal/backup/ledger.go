package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/state"
)

// ledger is what the backup directories held when they were last read. The gate goes by it, because a directory may hang.
type ledger struct {
	state.Header
	// Backups are this node's, the oldest first.
	Backups []Backup `json:"backups,omitempty"`
	// Others has the newest good backup of each cluster that other nodes have saved in the schedule's directory.
	Others []Backup `json:"others,omitempty"`
	// First is the time of this node's first backup, which may be deleted by now.
	First time.Time `json:"first,omitzero"`
	// Mounts are the mountpoints under which backups have been kept.
	Mounts []string `json:"mounts,omitempty"`
	// Failure is why the last attempt has failed.
	Failure string `json:"failure,omitempty"`
	// Unavailable is why the schedule's directory could not be read.
	Unavailable string `json:"unavailable,omitempty"`
}

const maxOthers, maxMounts = 8, 32

// loadLedger touches no backup directory. A ledger that is damaged is empty, until the directory fills it again.
func (s *Set) loadLedger() *ledger {
	if l := s.unsaved.Load(); l != nil {
		return l
	}
	l, err := s.ledgers().Load(s.Volume)
	if !state.Replaceable(err) {
		l.Unavailable = err.Error()
	}
	return l
}

// changeLedger returns the changed ledger even if that cannot be saved. No lock of it is held while a backup directory is touched.
func (s *Set) changeLedger(ctx context.Context, change func(*ledger)) (*ledger, error) {
	unlock, lockErr := state.WaitForLock(context.WithoutCancel(ctx), SlowDirWithin, s.ledgers().Lock, s.Volume)
	if lockErr == nil {
		defer unlock()
	}
	l, err := s.ledgers().Load(s.Volume)
	if unsaved := s.unsaved.Load(); unsaved != nil {
		*l = *unsaved
		l.Backups = slices.Clone(l.Backups)
	}
	switch change(l); {
	case s.ReadOnly:
		s.unsaved.Store(l)
		return l, nil
	case lockErr != nil || !state.Replaceable(err):
		return l, cmp.Or(lockErr, err)
	}
	return l, s.ledgers().Save(l)
}

// Newest returns when the newest good one was made, or zero. It touches no backup directory.
func (s *Set) Newest() time.Time { return s.loadLedger().newestGood().Time }

func (l *ledger) newestGood() Backup {
	return lastWhere(l.Backups, func(b Backup) bool { return b.isGood() && !b.Left })
}

// last leaves out those of a cluster that the node has left.
func (l *ledger) last() Backup { return lastWhere(l.Backups, func(b Backup) bool { return !b.Left }) }

func (l *ledger) highest() (revision int64) {
	for _, b := range slices.Concat(l.Backups, l.Others) {
		revision = max(revision, b.Revision)
	}
	return revision
}

// baseline returns the backup that a new one must continue. For a node that has no good one, that is the
// newest of another node, which it may be the replacement of.
func (l *ledger) baseline(cluster string) Backup {
	if own := l.newestGood(); own.Path != "" {
		return own
	}
	return lastWhere(l.Others, func(b Backup) bool { return b.Cluster == cluster || l.cameAfter(b) })
}

// beganAgainSince reports whether a later backup has shown the cluster of a good one to be without its past.
func (l *ledger) beganAgainSince(good Backup) bool {
	later := l.Backups[slices.IndexFunc(l.Backups, good.isFile)+1:]
	return slices.ContainsFunc(later, func(b Backup) bool {
		return !b.Left && b.Time.After(good.Time) && !differ(b.Cluster, good.Cluster) && (b.BeganAgain() || b.Doubt == doubtEmpty)
	})
}

// cameAfter reports whether another node's newest backup is older than all of this node's. If not, that node only shares the directory.
func (l *ledger) cameAfter(other Backup) bool { return l.First.IsZero() || other.Time.Before(l.First) }

// add enters a new backup. It keeps its place at the end, whatever the clock says.
func (l *ledger) add(b Backup) {
	l.Backups = append(l.Backups, b)
	l.trim()
}

// trim notes the first backup's time. It forgets the oldest backups, the doubtful ones first, and never the last.
func (l *ledger) trim() {
	if len(l.Backups) > 0 && l.cameAfter(l.Backups[0]) {
		l.First = l.Backups[0].Time
	}
	for len(l.Backups) > maxLedger {
		i := max(slices.IndexFunc(l.Backups[:maxLedger], func(b Backup) bool { return !b.isGood() }), 0)
		l.Backups = slices.Delete(l.Backups, i, i+1)
	}
}

// keep marks the backups that only the operator may delete.
func (l *ledger) keep(which func(Backup) bool) {
	for i, b := range l.Backups {
		l.Backups[i].Kept = b.Kept || which(b)
	}
}

// Leave keeps the backups of the member whose directory has this birth, or with "" all, and has them count no longer.
func (s *Set) Leave(ctx context.Context, birth string) {
	_, _ = s.changeLedger(ctx, func(l *ledger) { // status names them if this fails
		for i, b := range l.Backups {
			if b.Birth == birth || birth == "" {
				l.Backups[i].Left, l.Backups[i].Kept, l.Backups[i].Superseded = true, true, true
			}
		}
	})
}

// merge makes the ledger agree with a directory. It returns the files that are not this node's.
func (l *ledger) merge(found dirListing, node string) (others []Backup) {
	files := map[string]file{}
	for _, f := range found.files {
		files[f.Path] = f
	}
	l.Backups = slices.DeleteFunc(l.Backups, func(b Backup) bool {
		f, listed := files[b.Path]
		// A file that was found while it was being copied in is entered anew.
		wasBeingCopied := b.Member == "" && f.Size > b.Size
		return b.dir() == found.dir && (!listed || wasBeingCopied)
	})
	for i, b := range l.Backups {
		if f, listed := files[b.Path]; listed && f.Size != b.Size {
			l.Backups[i].Doubt = doubtChanged
		}
		delete(files, b.Path)
	}
	var highest int64
	for _, f := range found.files {
		b := f.Backup
		switch {
		case !isWholeSize(b.Size):
			b.Doubt = doubtChanged
		case !b.isGood():
		case b.isEmpty():
			b.Doubt = doubtEmpty
		case b.Cluster == "" && f.node == node && b.Revision < highest: // such a name does not have its doubt
			b.Doubt = doubtNewHistory
		}
		if f.node == node && b.isGood() {
			highest = max(highest, b.Revision)
		}
		if _, isNew := files[b.Path]; isNew && f.node == node {
			l.insert(b)
		} else if isNew {
			others = append(others, b)
		}
	}
	l.trim()
	return others
}

// isWholeSize reports whether a file can be a snapshot: whole pages, and a checksum.
func isWholeSize(size int64) bool { return size%512 == sha256.Size }

// insert enters a file that has been found, by its time.
func (l *ledger) insert(b Backup) {
	i := len(l.Backups)
	for i > 0 && l.Backups[i-1].Time.After(b.Time) {
		i--
	}
	l.Backups = slices.Insert(l.Backups, i, b)
}

// noteOthers keeps the newest good file of each cluster.
func (l *ledger) noteOthers(files []Backup) {
	l.Others = nil
	for _, b := range slices.Backward(files) {
		if b.isGood() && len(l.Others) < maxOthers && !slices.ContainsFunc(l.Others, func(o Backup) bool { return o.Cluster == b.Cluster }) {
			l.Others = slices.Insert(l.Others, 0, b)
		}
	}
}

// NoteMove is for a member that has a new directory, and has not begun again.
func (s *Set) NoteMove(ctx context.Context) error {
	if len(s.loadLedger().Backups) == 0 {
		return nil
	}
	_, err := s.changeLedger(ctx, func(l *ledger) {
		for i := range l.Backups {
			l.Backups[i].Birth = ""
		}
	})
	return err
}
