package etcddir

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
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
	old, err := openBuckets(earlier)
	if err == nil {
		described, err = old.describe()
	}
	if err != nil {
		return HistoryUnknown, described, err
	}
	now, err := openBuckets(later)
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
		if ours.key == nil || isTombstone(ours.key) || revisionOf(ours.key) > oldRevision {
			continue
		}
		theirs, err := old.writeAt(ours.key)
		if err != nil {
			return HistoryUnknown, err
		}
		ourSum, ourErr := ours.sum()
		theirSum, theirErr := theirs.sum()
		if err := cmp.Or(ourErr, theirErr); err != nil {
			return HistoryUnknown, err
		} else if !bytes.Equal(theirs.key, ours.key) || !bytes.Equal(theirSum, ourSum) {
			return HistoryDiffers, nil
		}
		result = HistorySame
	}
	return result, nil
}

func isTombstone(key []byte) bool { return bytes.HasSuffix(key, []byte("t")) && len(key) == 18 }

func (e element) sum() ([]byte, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, &e.value)
	return sum.Sum(nil), err
}
