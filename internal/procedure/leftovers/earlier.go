package leftovers

import (
	"context"
	"slices"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/procedure"
)

// The backups and the changes of an earlier history, such as those from before a restore. No newer backup has what is in them.

// findEarlier puts the changes first, so that a run which is interrupted leaves snapshots by which the next finds the rest.
func (s Site) findEarlier(ctx context.Context) (items []Item, _ error) {
	clusterID, err := s.checkHealthy(ctx)
	if err != nil {
		return nil, err
	}
	s.Backups.ReadDirs(ctx, backup.SlowDirWithin)
	if _, unavailable := s.Backups.List(); unavailable != "" {
		return nil, procedure.Obstacle("the backups cannot be listed: "+unavailable, "Bring their directory back first")
	} else if doubt := s.Backups.CheckSuperseded(clusterID); doubt.Found != "" {
		return nil, procedure.Obstacle(doubt.Found, doubt.Next)
	}
	earlier := s.Backups.Earlier(clusterID)
	if len(earlier) == 0 {
		return nil, nil
	}
	dir := store.Dir(s.Backups.Schedule.Dir)
	kept := history.Reader{Store: dir, Only: backup.HistoryFolder(s.Backups.Volume, s.Backups.Node())}
	if err := kept.List(ctx); err != nil {
		return nil, err
	}
	timelines, earlier := dispensable(kept.Catalog, earlier, clusterID)
	for _, t := range timelines {
		size, _ := treecopy.Size(dir.Path(t.Folder)) // it is only shown
		items = append(items, Item{Path: dir.Path(t.Folder), Bytes: size, Since: t.End()})
	}
	for _, b := range earlier {
		items = append(items, Item{Path: b.Path, Bytes: b.Size, Since: b.Time})
	}
	return items, nil
}

// dispensable returns the timelines that have ended, and those of the earlier backups from which no changes lead to a later one.
func dispensable(c history.Catalog, earlier []backup.Backup, clusterID string) (ended []history.Timeline, _ []backup.Backup) {
	isEarlier, needed := history.Among(earlier), map[string]bool{} // by a snapshot's name
	for _, t := range c.Timelines {
		snapshots := t.Of(history.Snapshot)
		staying := slices.DeleteFunc(slices.Clone(snapshots), isEarlier)
		// A snapshot is placed by its name. So one of a new history may lie in an old timeline, after all else there.
		isInUse := slices.ContainsFunc(t.Files, func(f history.File) bool {
			return f.Kind != history.Snapshot && slices.ContainsFunc(staying, func(later history.File) bool { return !f.To.Before(later.To) })
		})
		for _, later := range staying {
			for _, f := range t.LeadingTo(later) {
				if f.Last < later.Last && isEarlier(f) {
					needed[f.Name], isInUse = true, true
				}
			}
		}
		if t.Folder != "" && !isInUse && (len(staying) < len(snapshots) || t.Cluster != clusterID) {
			ended = append(ended, t)
		}
	}
	return ended, slices.DeleteFunc(slices.Clone(earlier), func(b backup.Backup) bool { return needed[history.FileOf(b).Name] })
}

// checkStillEarlier is for a plan that may have waited long for its answer.
func (s Site) checkStillEarlier(ctx context.Context, planned []Item) error {
	now, err := s.findEarlier(ctx)
	for _, item := range planned {
		if err == nil && !slices.ContainsFunc(now, func(found Item) bool { return found.Path == item.Path }) {
			return gate.ErrChanged
		}
	}
	return err
}
