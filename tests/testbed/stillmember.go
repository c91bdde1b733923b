package testbed

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

const firstSegment, database = "wal/0000000000000000-0000000000000000.wal", "snap/db"

// smallestMember has etcd's own libraries make a log and a database that the gate finds whole.
var smallestMember = sync.OnceValues(func() (map[string]string, error) {
	dir, err := os.MkdirTemp(os.Getenv(scratchEnv), "member")
	if err != nil {
		return nil, err
	}
	wal.SegmentSizeBytes = 4096
	ids, _ := (&etcdserverpb.Metadata{NodeID: 0xa, ClusterID: 0xc}).Marshal()
	log, err := wal.Create(zap.NewNop(), dir+"/wal", ids)
	if err != nil {
		return nil, err
	}
	err = errors.Join(log.Save(raftpb.HardState{Term: 1, Commit: 1}, []raftpb.Entry{{Term: 1, Index: 1}}), log.Close(), os.Mkdir(dir+"/snap", 0o700))
	db, dbErr := bbolt.Open(filepath.Join(dir, database), 0o600, nil)
	if err != nil || dbErr != nil {
		return nil, errors.Join(err, dbErr)
	}
	err = errors.Join(db.Update(func(tx *bbolt.Tx) error {
		_, keysErr := tx.CreateBucket([]byte("key"))
		_, metaErr := tx.CreateBucket([]byte("meta"))
		return errors.Join(keysErr, metaErr)
	}), db.Close())
	files := map[string]string{}
	for _, name := range []string{firstSegment, database} {
		content, readErr := os.ReadFile(filepath.Join(dir, name))
		files[name], err = string(content), errors.Join(err, readErr)
	}
	return files, err
})

// WriteMember makes a whole member with a text beside its files, for tests that start no etcd.
func WriteMember(t T, dataDir, text string) {
	t.Helper()
	files, err := smallestMember()
	Must(t, err)
	for _, name := range []string{firstSegment, database} {
		path := filepath.Join(dataDir, "member", name)
		if old, _ := os.ReadFile(path); string(old) != files[name] { // a gate must not see it cut short
			Write(t, path, files[name])
		}
		Write(t, filepath.Dir(path)+"/text", text)
	}
}

// MemberIn returns what WriteMember wrote, or "" unless all of it is there.
func MemberIn(dataDir string) string {
	files, _ := smallestMember()
	for name, want := range files {
		if content, _ := os.ReadFile(filepath.Join(dataDir, "member", name)); string(content) != want {
			return ""
		}
	}
	log, _ := os.ReadFile(dataDir + "/member/wal/text")
	if db, _ := os.ReadFile(dataDir + "/member/snap/text"); bytes.Equal(db, log) {
		return string(log)
	}
	return ""
}
