package etcddir

import (
	"io"
	"os"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
)

// Witness names a flushed record of a log. A copy of the log has it too. A log that was
// begun again has not, although it has the same ids, and may reach the same index.
type Witness struct {
	Segment  string `json:"segment"`
	Checksum uint32 `json:"checksum"`
}

// Witness is the last record that was read, or zero.
func (c Contents) Witness() Witness {
	if !c.LogRead {
		return Witness{}
	}
	return Witness{c.newest().name, c.checksum}
}

// Lacks looks for the record, which may take a reading of one segment. A segment that etcd has purged proves nothing.
func (o Outline) Lacks(w Witness) (bool, error) {
	i := slices.IndexFunc(o.segments, func(s segmentFile) bool { return s.name == w.Segment })
	if i < 0 {
		return w.Segment > o.segments[0].name, nil
	}
	f, err := os.Open(o.segments[i].path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	found := false
	_, err = readRecords(f, spot{}, largeReads, func(record *walpb.Record) error {
		if found = record.Crc == w.Checksum; found {
			return io.EOF
		}
		return nil
	})
	return !found, err
}
