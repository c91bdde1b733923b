package run

import (
	"context"
	"errors"

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// A pod's own member as the source of a restore. A backup of it would not do: with no quorum, etcd leaves the last acknowledged writes in its WAL.

func (k *keeper) survivor(ctx context.Context, name string) (s statefulset.Survivor, _ error) {
	if err := k.judge(ctx); err != nil {
		return s, err
	} else if refusal := k.refusal(); refusal != nil {
		return s, errors.New("its gate does not show a valid member: " + refusal.Found)
	} else if s.End = k.walEnd(); s.End == (raftlog.Position{}) {
		return s, errors.New("it has no WAL that can be read")
	} else if name == "" {
		return s, nil
	}
	path, err := k.exportPath(name)
	if err != nil {
		return s, err
	}
	files := snapshot.Survivor{DataDir: k.settings.DataDir.Host, WALDir: k.settings.WALDir.Host}
	revision, err := files.Export(ctx, path, "Raise the storage request of that claim", func(int64, int64) error { return nil })
	if s.Revision = revision; err != nil {
		return s, errors.Join(err, durable.Remove(path))
	}
	return s, nil
}

func (k *keeper) walEnd() raftlog.Position {
	return raftlog.Position{Term: k.finding.Files.LastTerm, Index: k.finding.Files.Last}
}

// hasGrownSince is asked once etcd has stopped, and before the restore has begun.
func (k *keeper) hasGrownSince(r statefulset.Restore) bool {
	return r.Survivor != raftlog.Position{} && k.finding.Record.Recovery.Restore.ID == "" && k.walEnd().Outranks(r.Survivor)
}
