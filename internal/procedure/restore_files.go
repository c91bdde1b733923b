package procedure

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/record"
)

// A restored member is built in the scratch directory. It is whole once its own
// has the cluster's id as its name, and a part that has left that is in place.
func (r *restore) built() string { return filepath.Join(r.Scratch, r.clusterID) }

// buildIfMounted builds before the intent where it can, so that a failure leaves etcd as it was.
func (r *restore) buildIfMounted(ctx context.Context) error {
	if r.Data.IsBlank() {
		return nil
	}
	if !r.resumed {
		if err := os.RemoveAll(r.Scratch); err != nil {
			return err
		}
	}
	return r.build(ctx)
}

// buildOnNewDisk builds what could not be built before the intent. That takes long enough for the peers to boot.
func (r *restore) buildOnNewDisk(ctx context.Context) error {
	if done, err := paths.Exists(r.built()); done || err != nil {
		return err
	} else if err := r.build(ctx); err != nil {
		return err
	}
	if err := r.checkNoQuorum(ctx); err != nil {
		return errors.New(err.Error()) // no refusal, which would say that nothing was changed
	}
	return nil
}

func (r *restore) build(ctx context.Context) error {
	if done, err := paths.Exists(r.built()); done || err != nil {
		return err
	}
	root, err := kmount.OpenOn(filepath.Dir(r.Scratch), r.Data.Device)
	if err != nil {
		return err
	}
	defer root.Close()
	scratch := filepath.Join(root.Pinned(), filepath.Base(r.Scratch))
	building := filepath.Join(scratch, "building")
	err = os.RemoveAll(scratch)
	if err == nil {
		err = os.Mkdir(scratch, 0o700)
	}
	if err == nil {
		err = r.job.Build(ctx, r.self, building, func(done, total int64) { r.Dialog.Progress("restoring", done, total) })
	}
	if err == nil && r.WAL != nil {
		err = os.Rename(filepath.Join(building, "member", "wal"), filepath.Join(building, "wal"))
	}
	if err == nil {
		err = r.copyOwnerAndLabel(building, r.Data.Path())
	}
	if err == nil {
		err = unix.Syncfs(root.Fd())
	}
	if err != nil {
		return err
	}
	return durable.Rename(building, filepath.Join(scratch, r.clusterID))
}

func (r *restore) putInPlace(ctx context.Context) error {
	data, wal := filepath.Join(r.built(), "member"), filepath.Join(r.built(), "wal")
	waiting, err := paths.Exists(data)
	if waiting {
		err = errors.Join(snapshot.DropAlarms(r.built()), snapshot.NoteFormer(r.built(), r.formerIDs()))
	}
	if waiting && err == nil {
		err = r.replace(ctx, r.Data, func(context.Context) error { return durable.Rename(data, r.Data.Path()) })
	}
	if err != nil {
		return err
	}
	// An old log that stayed would be replayed over the restore.
	if waiting, err = paths.Exists(wal); !waiting {
		return err
	}
	if err := r.copyOwnerAndLabel(wal, r.WAL.Path()); err != nil {
		return err
	}
	err = r.replace(ctx, r.WAL, func(ctx context.Context) error { return treecopy.Mirror(ctx, wal, r.WAL.Path(), r.Dialog.Progress) })
	if err != nil {
		return err
	}
	return durable.Rename(wal, wal+".placed")
}

// formerIDs are those by which an old member finds out that it has been replaced. Members that are restored from one file
// must have the same, so only a cluster of one adds what this node knows: members that came after the snapshot.
func (r *restore) formerIDs() (ids []string) {
	for _, p := range r.job.Peers {
		ids = append(ids, p.MemberID())
	}
	if len(r.members) == 1 && r.Known.ClusterID != r.clusterID {
		ids = append(ids, r.Known.IDs()...)
	}
	return ids
}

// markAnew makes the restored member the one that this node knows, from before its first start.
func (r *restore) markAnew(ctx context.Context) error {
	return r.Site.Remark(ctx, func(m *record.Mark, place etcddir.Place) {
		known := record.Listed(r.self.MemberID(), r.members)
		known.Place, known.ClusterID, known.CAKeys, known.Version = place, r.clusterID, gate.CAKeys(r.Settings), r.job.Version
		if known.Listed = nil; place.WAL != "" {
			known.MemberID = r.self.MemberID()
		}
		*m = record.Mark{Member: &known, Revision: max(r.Revision, r.job.Revision+int64(r.job.Bump))}
	})
}
