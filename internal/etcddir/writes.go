package etcddir

import (
	"encoding/binary"
	"os"
)

// etcd stores each write under the key MAIN_SUB, in which a delete has one more letter.

// WriteKey is that of a write.
func WriteKey(revision, sub int64, deleted bool) []byte {
	key := append(binary.BigEndian.AppendUint64(make([]byte, 0, 18), uint64(revision)), '_')
	if key = binary.BigEndian.AppendUint64(key, uint64(sub)); deleted {
		return append(key, 't')
	}
	return key
}

// ParseWriteKey is its opposite.
func ParseWriteKey(key []byte) (revision, sub int64, deleted, ok bool) {
	if len(key) != 17 && len(key) != 18 || key[8] != '_' {
		return 0, 0, false, false
	}
	return int64(binary.BigEndian.Uint64(key)), int64(binary.BigEndian.Uint64(key[9:])), isTombstone(key), true
}

// revisionOf is 0 for a key that is no write's.
func revisionOf(key []byte) int64 {
	revision, _, _, _ := ParseWriteKey(key)
	return revision
}

// Describe reads a few pages of a database, even while its etcd runs. RevisionRead then tells whether they fit together.
func Describe(f *os.File) (Database, error) {
	b, err := openBuckets(f)
	if err != nil {
		return Database{}, err
	}
	d, err := b.describe()
	// A running etcd reuses a page only after its next commit.
	now, _ := ExtentOf(f)
	d.RevisionRead = d.RevisionRead && now.Transaction == b.tx
	return d, err
}

// LastWrite returns the last of a snapshot's revision. It is empty if compaction has left none.
func LastWrite(snapshot *os.File) (stored []byte, deleted bool, _ error) {
	b, err := openBuckets(snapshot)
	if err != nil {
		return nil, false, err
	}
	d, err := b.describe()
	if err != nil {
		return nil, false, err
	}
	last, err := b.writeAt([]byte{0xff})
	if err != nil || last.key == nil || revisionOf(last.key) != d.Revision {
		return nil, false, err
	}
	stored, err = last.readValue(nil)
	return stored, isTombstone(last.key), err
}
