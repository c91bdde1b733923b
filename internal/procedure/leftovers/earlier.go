package leftovers

import (
	"context"
	"slices"

	"github.com/mountgate/mountgate/internal/backup"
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
	for _, t := range ended(kept.Catalog, earlier, clusterID) {
		size, _ := treecopy.Size(dir.Path(t.Folder)) // it is only shown
		items = append(items, Item{Path: dir.Path(t.Folder), Bytes: size, Since: t.End()})
	}
	for _, b := range earlier {
		items = append(items, Item{Path: b.Path, Bytes: b.Size, Since: b.Time})
	}
	return items, nil
}

// ended returns the timelines with changes that have no other snapshot than these, and that the cluster does not write to.
func ended(c history.Catalog, earlier []backup.Backup, clusterID string) []history.Timeline {
	stays := func(snapshot history.File) bool {
		return !slices.ContainsFunc(earlier, func(b backup.Backup) bool { return history.FileOf(b).Name == snapshot.Name })
	}
	var current string
	for _, t := range c.Timelines {
		if t.Cluster == clusterID && t.Folder != "" {
			current = t.Folder
		}
	}
	return slices.DeleteFunc(slices.Clone(c.Timelines), func(t history.Timeline) bool {
		return t.Folder == "" || t.Folder == current || slices.ContainsFunc(t.Of(history.Snapshot), stays)
	})
}
