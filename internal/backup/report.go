package backup

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The warnings about backups.
const (
	NoSchedule     mounter.Reason = "NoBackupSchedule"
	Failed         mounter.Reason = "BackupFailed"
	DirUnavailable mounter.Reason = "BackupDirUnavailable"
	Doubtful       mounter.Reason = "BackupDoubtful"
	Kept           mounter.Reason = "BackupsKept"
)

// Describe goes by the ledger alone: the directory may be one that hangs.
func (s *Set) Describe(r *mounter.Report, needsSchedule bool) {
	l, dir := s.loadLedger(), s.Schedule.Dir
	if detail := l.describeNewest(dir); detail != "" {
		r.Checks = append(r.Checks, mounter.Check{Name: "backup", OK: true, Detail: detail})
	}
	if dir == "" && needsSchedule {
		r.Warn(NoSchedule, "no backups are scheduled, so there is nothing to restore if every member is lost",
			"Add backup: {dir: DIRECTORY} to this volume in the config, with a directory on another disk, and restart mountgate")
	}
	if l.Unavailable != "" && dir != "" {
		r.Warn(DirUnavailable, "no backup can be saved or found: "+l.Unavailable, "Bring it back. "+s.howToAcceptDir(dir))
	}
	if l.Failure != "" && dir != "" {
		r.Warn(Failed, "the last backup has failed: "+l.Failure, "Fix the cause; it is retried automatically")
	}
	if last := l.last(); !last.isGood() {
		r.Warn(Doubtful, fmt.Sprintf("the last backup, of %s, does not count and deletes none, because %s", last.clusterName(), last.Doubt), s.nextAfter(l, last.Doubt))
	}
	cluster := l.last().Cluster
	if r.Member != nil {
		cluster = cmp.Or(r.Member.ClusterID, cluster)
	}
	if earlier := l.newestOfEarlierCluster(dir, cluster); earlier.Path != "" {
		r.Warn(Kept, fmt.Sprintf("the backups of an earlier history of etcd are kept until you delete them; the newest is of %s, at revision %d: %s", earlier.clusterName(), earlier.Revision, earlier.Path),
			s.howToDrop(l, earlier))
	}
}

// howToDrop leaves another node's files to the operator: only they know that it is gone, and is no second cluster.
func (s *Set) howToDrop(l *ledger, earlier Backup) string {
	if last := l.last(); last.BeganAgain() || last.isGood() && len(l.unexplained(s.Schedule.Dir, last.Cluster)) > 0 {
		return s.howToAcceptHistory(l)
	} else if slices.ContainsFunc(l.Backups, earlier.isFile) {
		return "If that is the data you need, find its last moment, for restore --at, with: " + s.Command("history list") +
			". If not, run: " + s.Command("clean", "--earlier-backups")
	}
	_, volume, node := ParseName(earlier.Path)
	in := func(name string) string { return words.Quote(filepath.Join(earlier.dir(), name)) }
	return fmt.Sprintf("Another node has saved them. To see what they hold, run: %s. If you do not need that, use clean --earlier-backups on that node. Only if it is gone for good, run: rm -rf %s-*-cluster-%s-*.db %s/*-%[3]s",
		s.Command("history list", "--from", earlier.dir()), in(volume+"-"+node), earlier.Cluster, in(HistoryFolder(volume, node)))
}

func (s *Set) howToAcceptDir(dir string) string {
	return "If the directory is meant to be on the disk where it is now, run: " + words.Command("backup", s.Volume, "--to", dir, "--accept-dir")
}

func (b Backup) clusterName() string {
	if b.Cluster == "" {
		return "a cluster whose id was not recorded"
	}
	return "cluster " + b.Cluster
}

func (l *ledger) describeNewest(dir string) string {
	describe := func(b Backup) string {
		return fmt.Sprintf("%s old, of %s: %s", time.Since(b.Time).Round(time.Second), b.clusterName(), b.Path)
	}
	switch newest := l.newestGood(); {
	case newest.Path != "":
		return "the newest verified one is " + describe(newest)
	case dir == "":
		return ""
	case len(l.Others) > 0:
		return "this node has no good one yet; another node's newest is " + describe(l.Others[len(l.Others)-1])
	}
	return "there is none yet in " + dir
}

func (s *Set) nextAfter(l *ledger, d Doubt) string {
	switch d {
	case doubtEmpty:
		return "A new cluster needs nothing: a good backup follows its first write. If etcd should have data, restore an earlier backup"
	case doubtNoQuorum:
		return "See why in: mountgate status --cluster. A good backup follows once the member serves"
	case doubtCorrupt:
		return "Replace the corrupt member or restore an earlier backup, and clear the alarm"
	case doubtChanged:
		return "Delete the file, and check the disk that it is on"
	case doubtNewHistory:
		return s.howToAcceptHistory(l)
	}
	return "If etcd has lost data, restore an earlier backup. If not, fix the cause"
}

// newestOfEarlierCluster returns the newest good backup of a history that the present cluster does not continue, or a zero one.
func (l *ledger) newestOfEarlierCluster(dir, cluster string) Backup {
	if l.last().Doubt == doubtNewHistory {
		return l.baseline(cluster)
	}
	own := lastWhere(l.Backups, func(b Backup) bool {
		return (b.isGood() || b.BeganAgain() && b.Left) && b.dir() == dir && b.isEarlier(cluster)
	})
	return cmp.Or(own, lastWhere(l.Others, func(b Backup) bool {
		return b.dir() == dir && differ(b.Cluster, cluster) && l.cameAfter(b)
	}))
}
