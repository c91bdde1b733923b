package etcddir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
)

// Every WAL segment opens with the member's ids and its state so far, so the
// newest one is all that is read.

// Position is how far a member's log has come. The zero value is unknown.
type Position struct{ Term, Index uint64 }

func (p Position) String() string {
	if p == (Position{}) {
		return "no log that can be read"
	}
	return fmt.Sprintf("term %d, index %d", p.Term, p.Index)
}

// Behind reports whether both are known, and p is short of other in one respect and ahead in none.
func (p Position) Behind(other Position) bool {
	return p != Position{} && p != other && p.Term <= other.Term && p.Index <= other.Index
}

// ReadPosition reads the term and the commit index of the stopped member in dir.
func ReadPosition(dir string) (p Position, _ error) {
	entries, err := list(dir)
	if err != nil {
		return p, err
	}
	paths, err := segments(dir, entries)
	if len(paths) == 0 {
		return p, err
	}
	f, err := os.Open(paths[len(paths)-1])
	if err != nil {
		return p, err
	}
	defer f.Close()
	err = eachRecord(f, func(record *walpb.Record) bool {
		var state raftpb.HardState
		if record.Type == wal.StateType && state.Unmarshal(record.Data) == nil {
			p = Position{Term: state.Term, Index: state.Commit}
		}
		return true
	})
	return p, err
}

// readSegment adds what the head of a segment, and the lock on it, tell.
func (m *Member) readSegment(path string) error {
	f, err := os.Open(path)
	if gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	held, err := walHeld(f)
	m.Running = m.Running || held
	return errors.Join(err, eachRecord(f, func(record *walpb.Record) bool {
		var ids etcdserverpb.Metadata
		if record.Type == wal.MetadataType && ids.Unmarshal(record.Data) == nil && ids.NodeID != 0 {
			m.MemberID, m.ClusterID = fmt.Sprintf("%x", ids.NodeID), fmt.Sprintf("%x", ids.ClusterID)
		}
		return record.Type == wal.CrcType
	}))
}

// eachRecord visits a segment's records until visit says no, or the next one is
// not whole. Only a read that fails is an error.
func eachRecord(f *os.File, visit func(*walpb.Record) (more bool)) error {
	if _, err := f.Stat(); err != nil {
		return err // the decoder would panic
	}
	decoder := wal.NewDecoder(fileutil.NewFileReader(f))
	for {
		var record walpb.Record
		err := decoder.Decode(&record)
		if _, failed := errors.AsType[*fs.PathError](err); failed {
			return err
		}
		if err != nil || !visit(&record) {
			return nil //nolint:nilerr // A torn or damaged record ends the log.
		}
		if record.Type == wal.CrcType {
			decoder.UpdateCRC(record.Crc)
		}
	}
}
