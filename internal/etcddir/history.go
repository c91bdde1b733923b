package etcddir

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"sort"
)

// Telling from two databases whether the one has grown out of the other. Ids cannot: an etcd that bootstraps
// again under the same name and URL gets its old ones. But a write is stored once, under its revision, and
// only compaction removes it. So what a later database has of the earlier one's revisions, that one has too.

// History is what two databases show of their common past.
type History int

// The results of CompareHistory.
const (
	// HistoryUnknown means that compaction has left nothing to compare.
	HistoryUnknown History = iota
	HistorySame
	HistoryDiffers
)

// CompareHistory looks for the first and the last write of later that earlier must have, and describes earlier.
// It reads a few pages of each.
func CompareHistory(earlier, later *os.File) (_ History, described Database, _ error) {
	old, err := openBolt(earlier)
	if err == nil {
		described, err = old.describe()
	}
	if err != nil {
		return HistoryUnknown, described, err
	}
	now, err := openBolt(later)
	if err != nil {
		return HistoryUnknown, described, err
	}
	history, err := compareWrites(old, now, described.Revision)
	return history, described, err
}

func compareWrites(old, now *boltFile, oldRevision int64) (History, error) {
	result, end := HistoryUnknown, binary.BigEndian.AppendUint64(nil, uint64(oldRevision)+1)
	for _, limit := range [][]byte{nil, end} {
		ours, err := now.writeAt(limit)
		if err != nil {
			return HistoryUnknown, err
		}
		// Releases of etcd differ in which tombstones a compaction keeps.
		if ours.key == nil || ours.isTombstone() || revisionOf(ours.key) > oldRevision {
			continue
		}
		theirs, err := old.writeAt(ours.key)
		if err != nil {
			return HistoryUnknown, err
		} else if !bytes.Equal(theirs.key, ours.key) || !bytes.Equal(theirs.sum, ours.sum) {
			return HistoryDiffers, nil
		}
		result = HistorySame
	}
	return result, nil
}

// storedWrite is an entry of the key bucket, with a hash of its value. It is zero for none.
type storedWrite struct{ key, sum []byte }

func (w storedWrite) isTombstone() bool {
	return bytes.HasSuffix(w.key, []byte("t")) && len(w.key) == 18
}

// writeAt returns the last entry whose key is not after limit, or else the first entry.
func (b *boltFile) writeAt(limit []byte) (storedWrite, error) {
	buckets, buffer := map[string][]byte{}, make([]byte, b.pageSize)
	if err := b.collect(b.root, buckets); err != nil {
		return storedWrite{}, err
	}
	n, err := b.top(buckets["key"], buffer)
	for depth := 0; err == nil && n.count > 0 && depth < maxTreeDepth; depth++ {
		after := sort.Search(n.count, func(i int) bool {
			key, _, keyErr := n.entry(i)
			if keyErr != nil {
				err = keyErr
			}
			return bytes.Compare(key, limit) > 0
		})
		if err != nil {
			break
		} else if n.leaf {
			return n.write(max(after-1, 0))
		}
		var child uint64
		if _, child, err = n.element(max(after-1, 0)); err == nil {
			n, err = b.node(child, buffer)
		}
	}
	return storedWrite{}, err
}

// entry returns the key of a leaf's or a branch's element, and a leaf's value.
func (n node) entry(i int) (key []byte, value *io.SectionReader, _ error) {
	at := uint64(pageHeader + i*elementSize)
	e, err := n.bytes(at, elementSize)
	if err != nil {
		return nil, nil, err
	}
	if n.leaf {
		e = e[4:] // its flags
	}
	start, keySize := at+uint64(order.Uint32(e)), uint64(order.Uint32(e[4:]))
	if n.leaf {
		value = io.NewSectionReader(n.data, int64(start+keySize), int64(order.Uint32(e[8:])))
	}
	key, err = n.bytes(start, keySize)
	return key, value, err
}

func (n node) write(i int) (storedWrite, error) {
	key, value, err := n.entry(i)
	if err != nil {
		return storedWrite{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, value)
	return storedWrite{bytes.Clone(key), sum.Sum(nil)}, err
}
