package backup

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// The backups of an earlier history, and whether the cluster is meant to have left it. Nothing here touches a backup directory.

// Earlier returns this node's backups in the schedule's directory that are of a history which a cluster does not continue.
func (s *Set) Earlier(cluster string) []Backup {
	return slices.DeleteFunc(slices.Clone(s.loadLedger().Backups), func(b Backup) bool { return b.dir() != s.Schedule.Dir || !b.isEarlier(cluster) })
}

// supersede keeps the backups that fit, and notes that their history has been given up. It reports whether that is new of any.
func (l *ledger) supersede(which func(Backup) bool) (changed bool) {
	for i, b := range l.Backups {
		if which(b) && !b.Superseded {
			l.Backups[i].Kept, l.Backups[i].Superseded, changed = true, true, true
		}
	}
	return changed
}

// accept takes the operator's word for the history of a new backup, which is yet to be entered.
func (l *ledger) accept(made Backup) (changed bool) {
	var ended []Backup
	if made.BeganAgain() { // those after the last good one are of the new history
		ended = slices.Clone(l.Backups[:slices.IndexFunc(l.Backups, l.newestGood().isFile)+1])
	}
	changed = l.supersede(func(b Backup) bool { return b.isEarlier(made.Cluster) || slices.ContainsFunc(ended, b.isFile) })
	return changed || made.BeganAgain()
}

// regain has backups count again that the cluster has been shown to continue, as after a restore that was undone.
func (l *ledger) regain(which func(Backup) bool) {
	for i, b := range l.Backups {
		if which(b) {
			b.Continued, b.Kept, b.Superseded, b.Left = true, false, false, false
			l.Backups[i] = b
		}
	}
}

// NoteContinued has the backups count again from which unbroken changes lead to the newest good one.
// leadTo returns the names of the files from which they lead to a backup.
func (s *Set) NoteContinued(ctx context.Context, leadTo func(Backup) []string) {
	l := s.loadLedger()
	newest := l.newestGood()
	if newest.Member == "" || newest.Kept { // then nothing says that it is of the member as it is now
		return
	}
	names := leadTo(newest)
	isNews := func(b Backup) bool {
		return (b.Kept || b.Member == "" && !b.Continued) && b.dir() == s.Schedule.Dir && slices.Contains(names, filepath.Base(b.Path))
	}
	if slices.ContainsFunc(l.Backups, isNews) {
		_, _ = s.changeLedger(ctx, func(l *ledger) { l.regain(isNews) }) // the next call tries again
	}
}

// unexplained returns the good backups of a history that a cluster has left, for no reason that is known.
func (l *ledger) unexplained(dir, cluster string) []Backup {
	return slices.DeleteFunc(slices.Clone(l.Backups), func(b Backup) bool {
		return !b.isGood() || b.dir() != dir || !b.isEarlier(cluster) || b.Superseded || b.Left
	})
}

// hasFallen reports whether one of those has more than the newest good one, which was saved before it was found.
func (l *ledger) hasFallen(dir string) bool {
	newest := l.newestGood()
	return slices.ContainsFunc(l.unexplained(dir, newest.Cluster), func(b Backup) bool { return b.Revision > newest.Revision })
}

// CheckWhole returns why a cluster may have lost its past, and what to do. It is zero if nothing shows that.
func (s *Set) CheckWhole(cluster string) mounter.Warning {
	if l := s.loadLedger(); l.last().Cluster == cluster && (l.last().BeganAgain() || l.hasFallen(s.Schedule.Dir)) {
		return mounter.Warning{Found: "the cluster does not continue its last good backup: it began again, or was rolled back", Next: s.howToAcceptHistory(l)}
	}
	return mounter.Warning{}
}

// CheckSuperseded is CheckWhole for the deletion of the earlier backups. That needs a reason for the end of their history.
func (s *Set) CheckSuperseded(cluster string) mounter.Warning {
	l := s.loadLedger()
	unexplained, last := l.unexplained(s.Schedule.Dir, cluster), l.last()
	switch lost := s.CheckWhole(cluster); {
	case lost.Found != "" || len(unexplained) == 0:
		return lost
	case last.Cluster != cluster:
		return mounter.Warning{Found: "this node has no backup of the cluster as it is now", Next: "Save one, and then run this again: " + s.Command("backup")}
	case !last.isGood():
		return mounter.Warning{Found: fmt.Sprint("the last backup is doubtful, because ", last.Doubt), Next: s.nextAfter(l, last.Doubt)}
	}
	return mounter.Warning{Found: "the cluster does not continue " + unexplained[len(unexplained)-1].Path + ", and no restore is known that explains this", Next: s.howToAcceptHistory(l)}
}

func (s *Set) howToAcceptHistory(l *ledger) string {
	list, accept := s.Command("history list"), s.Command("backup", "--accept-history")
	if s.Schedule.Dir == "" {
		list, accept = s.Command("history list", "--from", l.newestGood().dir()), s.Command("backup", "--accept-history", "--to", l.last().dir())
	}
	return "If etcd has lost data, find the last good moment, for restore --at, with: " + list + ". If the cluster is meant to be as it is, run: " + accept
}
