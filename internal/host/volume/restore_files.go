package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A restored member is built at the volume's root, where etcd does not see it. It is whole
// once its directory has the cluster's id as its name, and a part that has left that is in place.

func (v *Volume) scratch() string {
	return filepath.Join(v.Request.Staging, "mountgate-restore"+etcddir.Unfinished)
}

func (r *restore) built() string { return filepath.Join(r.scratch(), r.clusterID) }

func (r *recoverer) removeScratch() {
	if r.data.usable() {
		_ = os.RemoveAll(r.scratch()) // status names what is left
	}
}

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// buildIfMounted builds before the intent where it can, so that a failure leaves etcd as it was.
func (r *restore) buildIfMounted(ctx context.Context) error {
	if !r.data.usable() {
		return nil
	}
	if !r.resumed {
		if err := os.RemoveAll(r.scratch()); err != nil {
			return err
		}
	}
	return r.build(ctx)
}

// buildOnNewDisk builds what could not be built before the intent. That takes long enough for the peers to boot.
func (r *restore) buildOnNewDisk(ctx context.Context) error {
	if done, err := exists(r.built()); done || err != nil {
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
	if done, err := exists(r.built()); done || err != nil {
		return err
	}
	return r.withRoot(ctx, r.Request, func(root *kmount.Dir, _ mounter.Report) error {
		scratch := filepath.Join(root.Pinned(), filepath.Base(r.scratch()))
		building := filepath.Join(scratch, "building")
		err := os.RemoveAll(scratch)
		if err == nil {
			err = os.Mkdir(scratch, 0o700)
		}
		if err == nil {
			err = r.job.Build(ctx, r.self, building, func(done, total int64) { r.Dialog.Progress("restoring", done, total) })
		}
		if err == nil && r.wal != nil {
			err = os.Rename(filepath.Join(building, "member", "wal"), filepath.Join(building, "wal"))
		}
		if err == nil {
			err = r.takeAfter(building, r.data.onDisk())
		}
		if err == nil {
			err = unix.Syncfs(root.Fd())
		}
		if err != nil {
			return err
		}
		return durable.Rename(building, filepath.Join(scratch, r.clusterID))
	})
}

func (r *restore) putInPlace(ctx context.Context) error {
	data, wal := filepath.Join(r.built(), "member"), filepath.Join(r.built(), "wal")
	waiting, err := exists(data)
	if waiting {
		err = snapshot.DropAlarms(r.built())
	}
	if waiting && err == nil {
		err = r.replace(ctx, r.data, func(path string) error { return durable.Rename(data, path) })
	}
	if err != nil {
		return err
	}
	// An old log that stayed would be replayed over the restore.
	if waiting, err = exists(wal); !waiting {
		return err
	}
	if err := r.takeAfter(wal, r.wal.onDisk()); err != nil {
		return err
	}
	err = r.replace(ctx, r.wal, func(path string) error { return treecopy.Mirror(ctx, wal, path, func(string, int64, int64) {}) })
	if err != nil {
		return err
	}
	return durable.Rename(wal, wal+".placed")
}

// markAnew makes the restored member the one that this node knows, from before its first start.
func (r *restore) markAnew(ctx context.Context) error {
	known := marked{ClusterID: r.clusterID, CA: fingerprint(r.settings), Version: r.job.Version}
	known.Name, known.OwnURLs, known.PeerURLs = rosterOf(etcddir.Contents{Log: etcddir.Log{MemberID: r.self.MemberID()}, Database: etcddir.Database{Peers: r.members}})
	return r.changeMarks(ctx, func(m *mark, place etcddir.Place) {
		here := known
		if here.Place = place; place.WAL != "" {
			here.MemberID = r.self.MemberID()
		}
		*m = mark{Header: m.Header, Member: &here, Revision: max(r.revision, r.job.Revision+int64(r.job.Bump))}
	})
}
