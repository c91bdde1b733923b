package etcddir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"golang.org/x/sys/unix"
)

// etcd takes any zeroed sector for a torn tail, and drops what follows. After a
// power cut that is right, and whole records of the last, unflushed batch may
// follow the hole. But etcd flushes each batch of entries, which ends in a state,
// before it writes the next. So an entry, a state and another entry beyond the hole
// prove that the hole had been flushed, and is damage.
var proofOfFlush = []int64{wal.EntryType, wal.StateType, wal.EntryType}

// maxGuesses bounds the search for records in a tail that is all noise.
const maxGuesses = 1000

// flushedAfter reports whether that proof lies beyond offset.
func flushedAfter(f *os.File, offset int64) (bool, error) {
	wanted := proofOfFlush
	for guesses := 0; guesses < maxGuesses && len(wanted) > 0; guesses++ {
		start, err := nextFrame(f, offset+8)
		if start < 0 {
			return false, err
		}
		// The checksum rolls, so the first record only gives it for those that follow.
		decoder, err := decoderAt(f, spot{offset: start}, smallReads, true)
		if err != nil {
			return false, err
		}
		var first walpb.Record
		_ = decoder.Decode(&first)
		end, err := readRecords(f, spot{start + decoder.LastOffset(), first.Crc}, smallReads, func(record *walpb.Record) error {
			if record.Type == wanted[0] {
				if wanted = wanted[1:]; len(wanted) == 0 {
					return io.EOF
				}
			}
			return nil
		})
		if err != nil {
			return false, err
		}
		offset = max(start, end.beforeLast.offset)
	}
	return len(wanted) == 0, nil
}

// nextFrame returns where something like an entry or a state begins, or -1. Records begin at multiples of 8.
func nextFrame(f *os.File, offset int64) (int64, error) {
	const chunk, head = 64 << 10, 10
	buffer, zero := make([]byte, chunk+head), make([]byte, chunk+head)
	for ; ; offset += chunk {
		// Most of a segment has never been written.
		data, err := unix.Seek(int(f.Fd()), offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return -1, nil
		}
		offset = max(offset, data&^7)
		n, err := f.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return -1, err
		} else if n == 0 {
			return -1, nil
		}
		if bytes.Equal(buffer[:n], zero[:n]) {
			continue
		}
		for i := 0; i+head <= n; i += 8 {
			if isFrame(buffer[i:]) {
				return offset + int64(i), nil
			}
		}
	}
}

// isFrame looks for a length, whose top byte gives the padding, and then the record's type.
func isFrame(b []byte) bool {
	const longest, typeField = 16 << 20, 0x08
	length, padding := binary.LittleEndian.Uint64(b)<<8>>8, uint64(b[7]&7)
	kind := int64(b[9])
	return length > 0 && length < longest && (length+padding)%8 == 0 && b[8] == typeField && (kind == wal.EntryType || kind == wal.StateType)
}
