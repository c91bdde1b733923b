package etcddir

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
)

// Witness names a flushed record of a log. A copy of the log has it too. A log that was begun
// again or rolled back has not, although it has the same ids, and may reach the same index.
type Witness struct {
	Segment  string `json:"segment"`
	Offset   int64  `json:"offset"`
	Checksum uint32 `json:"checksum"`
}

// Witness is the last record that was read, or zero.
func (c Contents) Witness() Witness {
	if !c.LogRead {
		return Witness{}
	}
	return Witness{c.newest().name, c.lastOffset, c.checksum}
}

// Lacks reads that one record. A segment that etcd has purged proves nothing.
func (o Outline) Lacks(w Witness) (bool, error) {
	i := slices.IndexFunc(o.segments, func(s segmentFile) bool { return s.name == w.Segment })
	if i < 0 {
		return w.Segment > o.segments[0].name, nil
	}
	f, err := os.Open(o.segments[i].path)
	if gone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	decoder, err := decoderAt(f, spot{offset: w.Offset}, smallReads, true)
	if err != nil {
		return false, err
	}
	var record walpb.Record
	// The checksum rolls, so the decoder finds it wrong in any case.
	if failed, is := errors.AsType[*fs.PathError](decoder.Decode(&record)); is {
		return false, failed
	}
	return record.Crc != w.Checksum, nil
}
