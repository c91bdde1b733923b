package backup

import (
	"context"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/hang"
)

// Comparing a new backup with the earlier ones, before it counts and before any of them is deleted.

// savedFile is a snapshot that has just been verified.
type savedFile struct {
	*os.File
	applied uint64
}

// compareWith has only the new file's index if the earlier one cannot be read.
func (f savedFile) compareWith(path string) comparison {
	c := comparison{laterIndex: f.applied}
	earlier, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return c
	}
	defer earlier.Close()
	if history, db, err := etcddir.CompareHistory(earlier, f.File); err == nil {
		c.history, c.earlierIndex = history, db.Applied
	}
	return c
}

// judgeHistory returns the doubt of a backup that does not continue the last good one, or else whether it begins a new history.
func (b *attempt) judgeHistory(ctx context.Context, made Backup, f savedFile) (doubt Doubt, restored bool) {
	earlier := b.known.baseline(made.Cluster)
	if earlier.Path == "" || earlier.isEmpty() {
		return "", false
	}
	switch c := b.compare(ctx, earlier, f); {
	case c.history == etcddir.HistoryUnknown && b.known.beganAgainSince(earlier) && !restoredSince(earlier, made, c):
	case continues(earlier, made, c):
		return "", false
	case restoredSince(earlier, made, c):
		return "", true
	}
	return doubtNewHistory, false
}

// regained returns the backups that the data shows a new, good one to continue, although their history had been given up.
func (b *attempt) regained(ctx context.Context, made Backup, f savedFile) []Backup {
	if last := b.known.newestGood(); !made.isGood() || !differ(last.Cluster, made.Cluster) && !last.Superseded {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(b.known.Backups), func(old Backup) bool {
		if old.Cluster != made.Cluster || old.isEmpty() {
			return true
		}
		b.stall.Reset(stallsAfter)
		c := b.compare(ctx, old, f)
		return c.history != etcddir.HistorySame || !continues(old, made, c)
	})
}

// compare does not wait for another directory that hangs.
func (b *attempt) compare(ctx context.Context, earlier Backup, f savedFile) comparison {
	if earlier.dir() == b.Dir {
		return f.compareWith(earlier.Path)
	}
	ctx, stop := context.WithTimeout(ctx, SlowDirWithin)
	defer stop()
	if unlock, err := b.lockDir(ctx, earlier.dir(), dirTurnWithin); err == nil {
		c, err := hang.Await(ctx, func() (comparison, error) {
			defer unlock()
			return f.compareWith(earlier.Path), nil
		})
		if err == nil {
			return c
		}
	}
	return comparison{laterIndex: f.applied}
}

// prune deletes the backups beyond keep, but only those whose history the new one has.
func (b *attempt) prune(ctx context.Context, made Backup, f savedFile) (pruned []Backup, err error) {
	var kept []Backup
	for _, old := range prunable(b.known.Backups, b.Keep) {
		b.stall.Reset(stallsAfter)
		if !old.isEmpty() && !replaces(made, old, f.compareWith(old.Path)) {
			kept = append(kept, old)
		} else if err = durable.Remove(old.Path); err != nil {
			break
		} else {
			pruned = append(pruned, old)
		}
	}
	// The next look at the directory catches up with a ledger that cannot be saved.
	b.known, _ = b.changeLedger(ctx, func(l *ledger) {
		l.Backups = slices.DeleteFunc(l.Backups, func(old Backup) bool { return slices.ContainsFunc(pruned, old.isFile) })
		l.keep(func(old Backup) bool { return slices.ContainsFunc(kept, old.isFile) })
	})
	return pruned, err
}

func (b Backup) isFile(other Backup) bool { return b.Path == other.Path }
