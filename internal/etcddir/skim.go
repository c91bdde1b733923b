package etcddir

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
)

// etcd's decoder allocates twice for every record, which takes several times as long
// as reading it. So records that are plainly whole are read here, into one buffer.
// etcd's decoder alone says how a log ends.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// skimmer keeps its buffers from one segment to the next.
type skimmer struct {
	reader *bufio.Reader
	record walpb.Record
}

// longestSkimmed is above etcd's default limit for a request.
const longestSkimmed = 2 << 20

// read applies a segment's records to log, as readRecords would from its start.
func (s *skimmer) read(f *os.File, crc uint32, log *Log) (ending, error) {
	before := *log
	skimmed := s.skim(f, spot{crc: crc}, log)
	end, err := readRecords(f, skimmed.spot, largeReads, log.apply)
	if end.spot == skimmed.spot {
		end.beforeLast = skimmed.beforeLast
	}
	if err != nil || errors.Is(end.why, io.EOF) {
		return end, err
	}
	// The decoder tells a torn record from a broken one by its sectors, which it counts from where it began.
	*log = before
	return readRecords(f, spot{crc: crc}, largeReads, log.apply)
}

// skim applies a segment's first records to log, and returns where it has stopped.
func (s *skimmer) skim(f *os.File, at spot, log *Log) ending {
	if s.reader == nil {
		s.reader = bufio.NewReaderSize(nil, longestSkimmed)
	}
	s.reader.Reset(io.NewSectionReader(f, at.offset, math.MaxInt64-at.offset))
	for beforeLast := at; ; {
		size, whole := s.next()
		crc := crc32.Update(at.crc, castagnoli, s.record.Data)
		if s.record.Type == wal.CrcType && at == (spot{}) {
			crc = s.record.Crc // of a segment that has been purged
		}
		after := *log
		if !whole || crc != s.record.Crc || after.apply(&s.record) != nil {
			return ending{spot: at, beforeLast: beforeLast}
		}
		*log, beforeLast, at = after, at, spot{at.offset + int64(size), crc}
	}
}

// next reads a record, and returns its size with its frame.
func (s *skimmer) next() (size int, whole bool) {
	const head = 8
	frame, err := s.reader.Peek(head)
	if err != nil {
		return 0, false
	}
	length, padding := binary.LittleEndian.Uint64(frame)<<8>>8, uint64(0)
	if frame[7]&0x80 != 0 {
		padding = uint64(frame[7] & 7)
	}
	size = int(min(head+length+padding, longestSkimmed+1))
	if frame, err = s.reader.Peek(size); err != nil || length == 0 {
		return 0, false
	}
	s.record = walpb.Record{Data: s.record.Data[:0]}
	if s.record.Unmarshal(frame[head:head+length]) != nil || s.record.Type == wal.CrcType && len(s.record.Data) > 0 {
		return 0, false
	}
	_, err = s.reader.Discard(size)
	return size, err == nil
}
