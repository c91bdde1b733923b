package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/retry"
)

// Restore is all that a restored cluster depends on.
type Restore struct {
	File
	ID   string
	Bump uint64
	// InitialCluster is as etcd's flag takes it.
	InitialCluster string
}

// token has the checksum and the bump in it too. Members that were given another file
// or another bump thus get another cluster id, and never serve different data as one cluster.
func (r Restore) token() string { return fmt.Sprintf("%s/%s/%d", r.ID, r.Sum, r.Bump) }

// Cluster returns the id that the cluster will have, and its members.
func (r Restore) Cluster() (id string, members []etcddir.Peer, _ error) {
	urls, err := types.NewURLsMap(r.InitialCluster)
	if err != nil {
		return "", nil, err
	}
	c, err := membership.NewClusterFromURLsMap(zap.NewNop(), r.token(), urls)
	if err != nil {
		return "", nil, err
	}
	for _, m := range c.Members() {
		members = append(members, etcddir.Peer{ID: uint64(m.ID), Name: m.Name, PeerURLs: m.PeerURLs})
	}
	return c.ID().String(), members, nil
}

// Build makes one member's data directory. If ctx ends, the work goes on until the process does.
func (r Restore) Build(ctx context.Context, member etcddir.Peer, dataDir string, progress Progress) error {
	report := func() {
		if copied, err := os.Stat(databaseIn(dataDir)); err == nil {
			progress(min(copied.Size(), r.Size-1), r.Size)
		}
	}
	err := retry.During(200*time.Millisecond, report, func() error {
		return hang.Run(ctx, func() error { return r.build(member, dataDir) })
	})
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	} else if !r.Unchanged() {
		return errors.New(r.Path + " has changed since it was verified")
	}
	defer progress(r.Size, r.Size)
	return DropAlarms(dataDir)
}

func (r Restore) build(member etcddir.Peer, dataDir string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("etcd's restore has failed: %v", cause)
		}
	}()
	return etcdutl.NewV3(panicOnFatal()).Restore(etcdutl.RestoreConfig{
		SnapshotPath: r.Path, SkipHashCheck: true, OutputDataDir: dataDir,
		Name: member.Name, PeerURLs: member.PeerURLs, InitialCluster: r.InitialCluster, InitialClusterToken: r.token(),
		RevisionBump: r.Bump, MarkCompacted: true,
	})
}

// panicOnFatal is a logger for etcd's code. With the usual one, a full disk would end this process in silence.
func panicOnFatal() *zap.Logger {
	return zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))
}

func databaseIn(dataDir string) string { return filepath.Join(dataDir, "member", "snap", "db") }
