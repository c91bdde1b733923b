package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/etcdserver/cindex"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/room"
)

// Survivor is the files of a member that has lost its quorum. Its etcd may run.
//
// Its database lacks the last writes. Its WAL has them, also those that the leader has acknowledged and had yet to announce
// as committed, which etcd's own --force-new-cluster drops. So all of the WAL is applied, as if this member had been elected.
type Survivor struct {
	DataDir, WALDir string
	// applied is the index of the database that was copied, and last that of the WAL's end.
	applied uint64
	last    raftlog.Position
}

// Export puts an ordinary snapshot in the place of path, with all that the member has. It returns its revision.
// moreRoom is the next step if it does not fit.
func (s *Survivor) Export(ctx context.Context, path, moreRoom string, goOn GoOn) (revision int64, err error) {
	isWritten := func(err error) bool { return errors.Is(err, ErrWritten) }
	err = retry.While(ctx, time.Second, 5*time.Second, isWritten, func() error {
		if err := durable.Remove(path); err != nil {
			return err
		} else if free, err := room.Free(path); err != nil {
			return err
		} else if err := room.Check("a copy of the database", filepath.Dir(path), s.Size(), free); err != nil {
			return fmt.Errorf("%w. %s", err, moreRoom)
		}
		revision, err = s.exportOnce(ctx, path, goOn)
		return err
	})
	return revision, err
}

func (s *Survivor) exportOnce(ctx context.Context, path string, goOn GoOn) (revision int64, _ error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	db, err := Save(ctx, FromFile(databaseIn(s.DataDir)), f, goOn)
	if err != nil {
		return 0, err
	}
	s.applied = db.Applied
	entries, err := s.unapplied()
	if s.last = lastOf(entries); err != nil || len(entries) == 0 {
		return db.Revision, err
	}
	if err := f.Truncate(paths.Stat(path).Size - sha256.Size); err != nil {
		return 0, err
	} else if revision, err = applyTo(path, entries); err != nil {
		return 0, err
	}
	sum := sha256.New()
	size, err := io.Copy(sum, io.NewSectionReader(f, 0, math.MaxInt64))
	if err == nil {
		_, err = f.WriteAt(sum.Sum(nil), size)
	}
	return revision, errors.Join(err, f.Sync(), durable.SyncDir(filepath.Dir(path)))
}

// Size is that of its database.
func (s *Survivor) Size() int64 { return paths.Stat(databaseIn(s.DataDir)).Size }

// HasGrown reports whether the WAL has other entries now than Export has seen.
func (s *Survivor) HasGrown() bool {
	entries, err := s.unapplied()
	return err != nil || lastOf(entries) != s.last
}

func lastOf(entries []raftpb.Entry) raftlog.Position {
	if len(entries) == 0 {
		return raftlog.Position{}
	}
	return raftlog.Position{Term: entries[len(entries)-1].Term, Index: entries[len(entries)-1].Index}
}

func (s *Survivor) unapplied() ([]raftpb.Entry, error) {
	dir := cmp.Or(s.WALDir, etcddir.PlaceAt(s.DataDir).WAL)
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return nil, fmt.Errorf("read the WAL: %w", err)
	}
	snapshots = slices.DeleteFunc(snapshots, func(at walpb.Snapshot) bool { return at.Index > s.applied })
	if len(snapshots) == 0 {
		return nil, errors.New("the WAL begins after the database's end")
	}
	log, err := wal.OpenForRead(zap.NewNop(), dir, snapshots[len(snapshots)-1])
	if err != nil {
		return nil, fmt.Errorf("read the WAL: %w", err)
	}
	defer func() { _ = log.Close() }()
	_, _, entries, err := log.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("read the WAL: %w", err)
	}
	return slices.DeleteFunc(entries, func(e raftpb.Entry) bool { return e.Index <= s.applied }), nil
}

// applyTo has etcd's own code apply the entries, so that a transaction, a permission or an alarm counts as it did there.
func applyTo(path string, entries []raftpb.Entry) (revision int64, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("apply the WAL: %v", cause)
		}
	}()
	quiet := panicOnFatal()
	be := backend.NewDefaultBackend(quiet, path)
	cluster := membership.NewCluster(quiet)
	leases := lease.NewLessor(quiet, be, cluster, lease.LessorConfig{})
	keys := mvcc.NewStore(quiet, be, leases, mvcc.StoreConfig{})
	noTokens, tokenErr := auth.NewTokenProvider(quiet, "", nil, 0)
	alarms, alarmErr := v3alarm.NewAlarmStore(quiet, schema.NewAlarmBackend(quiet, be))
	if err := errors.Join(tokenErr, alarmErr); err != nil {
		return 0, err
	}
	const bcryptCost, noQuota = 10, -1
	users := auth.NewAuthStore(quiet, schema.NewAuthBackend(quiet, be), noTokens, bcryptCost)
	applier := apply.NewUberApplier(quiet, be, keys, alarms, users, leases, cluster, noRaft{}, nil, cindex.NewFakeConsistentIndex(0), time.Hour, false, noQuota)
	for _, e := range entries {
		var request etcdserverpb.InternalRaftRequest
		if e.Type == raftpb.EntryNormal && request.Unmarshal(e.Data) == nil && changesData(&request) {
			applier.Apply(&request) // one that fails has failed for its client too
		}
	}
	revision = keys.Rev()
	leases.Stop()
	return revision, errors.Join(keys.Close(), be.Close())
}

func changesData(r *etcdserverpb.InternalRaftRequest) bool {
	ofKeys := r.Put != nil || r.DeleteRange != nil || r.Txn != nil || r.Compaction != nil || r.LeaseGrant != nil || r.LeaseRevoke != nil || r.Alarm != nil
	ofUsers := r.AuthUserAdd != nil || r.AuthUserDelete != nil || r.AuthUserChangePassword != nil || r.AuthUserGrantRole != nil || r.AuthUserRevokeRole != nil
	ofRoles := r.AuthRoleAdd != nil || r.AuthRoleDelete != nil || r.AuthRoleGrantPermission != nil || r.AuthRoleRevokePermission != nil
	return ofKeys || ofUsers || ofRoles || r.AuthEnable != nil || r.AuthDisable != nil
}

// noRaft fills the headers of answers that nobody reads.
type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }
