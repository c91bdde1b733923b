package etcddir

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/raftlog"
)

// Log is what a WAL's records say.
type Log struct {
	MemberID, ClusterID string
	Position            raftlog.Position
	// Last is the newest entry or snapshot, committed or not. A new leader may lower it.
	Last uint64
	// LastTerm is that of the newest entry.
	LastTerm uint64
	// snapshot is the newest one that is committed, and pending one that is not yet.
	snapshot, pending uint64
	// checksum is the last record's, which covers all that came before it.
	checksum uint32
}

var errUnknownRecord = errors.New("its WAL has a kind of record that this mountgate does not know")

func (l *Log) apply(record *walpb.Record) (err error) {
	switch record.Type {
	case wal.CrcType:
	case wal.MetadataType:
		var ids etcdserverpb.Metadata
		if err = ids.Unmarshal(record.Data); err == nil && ids.NodeID != 0 {
			l.MemberID, l.ClusterID = fmt.Sprintf("%x", ids.NodeID), fmt.Sprintf("%x", ids.ClusterID)
		}
	case wal.EntryType:
		var entry raftlog.Position
		entry, err = positionOf(record.Data)
		l.Last, l.LastTerm = entry.Index, entry.Term
	case wal.StateType:
		var state raftpb.HardState
		err = state.Unmarshal(record.Data)
		l.Position = raftlog.Position{Term: state.Term, Index: state.Commit}
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		err = snapshot.Unmarshal(record.Data)
		if l.pending = snapshot.Index; snapshot.Index > l.Last {
			l.Last, l.LastTerm = snapshot.Index, snapshot.Term
		}
	default:
		return errUnknownRecord
	}
	l.checksum = record.Crc
	if l.pending <= l.Position.Index {
		l.snapshot = max(l.snapshot, l.pending)
	}
	return err
}

// positionOf reads an entry's term and index, and does not copy its data.
func positionOf(entry []byte) (at raftlog.Position, _ error) {
	const termField, indexField = 2, 3
	for len(entry) > 0 && at.Index == 0 {
		field, kind, size := protowire.ConsumeField(entry)
		if size < 0 {
			return at, protowire.ParseError(size)
		}
		switch number, _ := protowire.ConsumeVarint(entry[protowire.SizeTag(field):]); {
		case kind != protowire.VarintType:
		case field == termField:
			at.Term = number
		case field == indexField:
			at.Index = number
		}
		entry = entry[size:]
	}
	return at, nil
}

// spot is a place between two records of a segment, and the rolling checksum there.
type spot struct {
	offset int64
	crc    uint32
}

// section lets etcd's decoder begin in the middle of a segment.
type section struct {
	io.Reader
	info fs.FileInfo
}

func (s section) FileInfo() (fs.FileInfo, error) { return s.info, nil }

func decoderAt(f *os.File, at spot, buffer int, lenient bool) (wal.Decoder, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	decoder := wal.NewDecoderAdvanced(lenient, section{bufio.NewReaderSize(io.NewSectionReader(f, at.offset, math.MaxInt64-at.offset), buffer), info})
	decoder.UpdateCRC(at.crc)
	return decoder, nil
}

// ending is how the records of a segment came to an end.
type ending struct {
	spot
	// beforeLast is where the last whole record began.
	beforeLast spot
	// why is io.EOF at a clean end, and wraps io.ErrUnexpectedEOF at what etcd takes for a torn one.
	why error
}

// Small reads suit the few records that a running etcd has added, and large ones a whole log.
const smallReads, largeReads = 4 << 10, 256 << 10

// readRecords visits a segment's records until visit fails, or the next one is not whole. Only a read that fails is an error.
func readRecords(f *os.File, from spot, buffer int, visit func(*walpb.Record) error) (ending, error) {
	end := ending{spot: from, beforeLast: from}
	decoder, err := decoderAt(f, from, buffer, false)
	for record := new(walpb.Record); err == nil && end.why == nil; {
		end.why = decoder.Decode(record)
		if _, failed := errors.AsType[*fs.PathError](end.why); failed {
			return end, end.why
		}
		if end.why == nil && record.Type == wal.CrcType {
			if end.crc != 0 && record.Crc != end.crc {
				end.why = errors.New("it does not follow from the segment before it")
			}
			decoder.UpdateCRC(record.Crc)
		}
		if end.why == nil {
			end.why = visit(record)
		}
		if end.why == nil {
			end.beforeLast, end.spot = end.spot, spot{from.offset + decoder.LastOffset(), decoder.LastCRC()}
		}
	}
	return end, err
}

// readLog reads every segment, the oldest first, and flushes the last.
func (c *Contents) readLog(ctx context.Context, segments []segmentFile) error {
	var crc uint32
	var s skimmer
	for i, segment := range segments {
		if err := ctx.Err(); err != nil {
			return err
		}
		end, err := c.readWhole(&s, segment.path, crc, i == len(segments)-1)
		switch crc, c.lastOffset = end.crc, end.beforeLast.offset; {
		case err != nil:
			return err
		case end.why == nil:
			continue
		case errors.Is(end.why, errUnknownRecord):
			c.Unknown = end.why.Error()
		default:
			c.Damage = fmt.Sprintf("its WAL is broken before its tail, in %s at byte %d (%v)", segment.name, end.offset, end.why)
		}
		return nil
	}
	if first, _ := parseSegmentName(segments[0].name); first > c.snapshot {
		c.Damage = fmt.Sprintf("its WAL begins at index %d, but its snapshot ends at %d: a segment is missing", first, c.snapshot)
	}
	return nil
}

// readWhole gives an ending with no why if the segment is whole, or is the last and has a torn tail.
func (c *Contents) readWhole(s *skimmer, path string, crc uint32, last bool) (ending, error) {
	f, err := os.Open(path)
	if err != nil {
		return ending{}, err
	}
	defer f.Close()
	c.MemberID = ""
	end, err := s.read(f, crc, &c.Log)
	switch torn := errors.Is(end.why, io.ErrUnexpectedEOF); {
	case err != nil || !errors.Is(end.why, io.EOF) && (!torn || !last):
		return end, err
	case c.MemberID == "":
		end.why = errors.New("it has no head")
		return end, nil
	case !last:
		return ending{spot: end.spot}, nil
	}
	hole, err := flushedAfter(f, end.offset)
	if end.why = nil; hole {
		end.why = errors.New("etcd would drop all that was flushed after it")
	}
	return end, errors.Join(err, durable.SyncDir(filepath.Dir(path)), flush(f))
}

// flush puts what has been read on stable storage. A filesystem that is shut down
// meanwhile can report success, so it must still answer afterwards.
func flush(f *os.File) error {
	if err := unix.Fdatasync(int(f.Fd())); err != nil {
		return &os.PathError{Op: "flush", Path: f.Name(), Err: err}
	}
	if _, err := f.ReadAt(make([]byte, 1), 0); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// parseSegmentName takes the very names that etcd does.
func parseSegmentName(name string) (firstIndex uint64, ok bool) {
	var sequence uint64
	_, err := fmt.Sscanf(name, "%016x-%016x.wal", &sequence, &firstIndex)
	return firstIndex, err == nil && strings.HasSuffix(name, ".wal")
}

// Cursor lets the log of a running etcd be read on from where the last reading ended. The zero value is ready to use.
type Cursor struct {
	segment fs.FileInfo
	end     ending
	log     Log
}

// advance reads what the newest segment has gained, and flushes it. Every segment opens with the member's ids and its state so far.
func (c *Cursor) advance(path string) (Log, error) {
	f, err := os.Open(path)
	if err != nil {
		return Log{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Log{}, err
	}
	// The last record is read again, in case the file has been overwritten since.
	again, err := readRecords(f, c.end.beforeLast, smallReads, only(1))
	next := *c
	if c.segment == nil || !os.SameFile(c.segment, info) || again.spot != c.end.spot {
		// A power cut must not take the segment's name away, once a mark has it.
		next, err = Cursor{segment: info}, errors.Join(err, durable.SyncDir(filepath.Dir(path)))
	}
	from := next.end
	if err == nil {
		next.end, err = readRecords(f, from.spot, smallReads, next.log.apply)
	}
	if next.end.spot == from.spot {
		next.end.beforeLast = from.beforeLast
	} else if err == nil {
		err = flush(f)
	}
	if err == nil {
		*c = next
	}
	return next.log, err
}

// only is a visit that ends after some records.
func only(records int) func(*walpb.Record) error {
	return func(*walpb.Record) error {
		if records--; records < 0 {
			return io.EOF
		}
		return nil
	}
}

// ReadPosition reads the term and the commit index of the stopped member in dir.
func ReadPosition(dir string) (raftlog.Position, error) {
	entries, err := list(dir)
	if err != nil {
		return raftlog.Position{}, err
	}
	paths, err := segments(dir, entries)
	if len(paths) == 0 {
		return raftlog.Position{}, err
	}
	f, err := os.Open(paths[len(paths)-1])
	if err != nil {
		return raftlog.Position{}, err
	}
	defer f.Close()
	var log Log
	_, err = readRecords(f, spot{}, largeReads, log.apply)
	return log.Position, err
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
	var log Log
	head := only(2)
	_, readErr := readRecords(f, spot{}, smallReads, func(record *walpb.Record) error { return errors.Join(log.apply(record), head(record)) })
	m.Running, m.MemberID, m.ClusterID = m.Running || held, log.MemberID, log.ClusterID
	if isBadSector(readErr) { // whoever reads the log reports it
		return err
	}
	return errors.Join(err, readErr)
}
