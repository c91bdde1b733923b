package history

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// The content of a file of changes: one record for each write, in etcd's order. All numbers are signed varints.
//
//	flags
//	milliseconds and compaction, each less that of the revision before: only in a revision's first record
//	the TTL of the key's lease, or 0
//	a length, and the KeyValue as etcd stores it

const (
	flagFirst = 1 << iota
	flagDeleted
	flagLate
	allFlags = 1<<iota - 1
)

// MaxWrite is the largest key with its value. etcd takes 1.5 MiB by default, and advises against over 10 MiB.
const MaxWrite = 64 << 20

// Revision is what the writes of one transaction have in common.
type Revision struct {
	Number int64
	// Time is when it was received. With Late, it was made at some time between the last that is not late and that.
	Time time.Time
	Late bool
	// Compacted is a revision up to which etcd had been compacted by then, or 0.
	Compacted int64
}

// Write is one key's put or delete. One that is read lasts only until the next is.
type Write struct {
	Revision
	// Sub is its place in its revision.
	Sub     int64
	Deleted bool
	// Stored is KV as etcd has it in its database. That of a delete has only the key.
	Stored []byte
	KV     mvccpb.KeyValue
	// TTL is that of KV's lease, or 0 if it had ended before it could be asked for.
	TTL int64
	// Previous is set on the first write that a Walk visits, if the one before it is known.
	Previous Digest
}

// Decode fills KV from Stored, in the room that it has.
func (w *Write) Decode() error {
	w.KV = mvccpb.KeyValue{Key: w.KV.Key[:0], Value: w.KV.Value[:0]}
	return w.KV.Unmarshal(w.Stored)
}

// Digest tells one history's write from another's. It is "" if the write is not known.
type Digest string

// Digest is "" for no write, and for the empty one with which a restore raises the revision.
func (w *Write) Digest() Digest {
	if len(w.Stored) == 0 {
		return ""
	}
	return Digest(fmt.Sprintf("%.16x", sha256.Sum256(w.Stored)))
}

// Differs reports whether both are known, and are not the same.
func (d Digest) Differs(other Digest) bool { return d != "" && other != "" && d != other }

// Batch gathers the writes of whole revisions for one file, compressed, in memory.
type Batch struct {
	// Previous is of the write before its first.
	Previous Digest

	file File
	body bytes.Buffer
	z    *zstd.Encoder
	// last is the newest write, as far as the next record and the next file need it.
	last   Write
	record []byte
}

// File describes what it has. That is zero while it is empty.
func (b *Batch) File() File {
	f := b.file
	f.Size = int64(b.body.Len())
	return f
}

// Reserve makes room for so many compressed bytes at once.
func (b *Batch) Reserve(size int64) { b.body.Grow(int(size)) }

// Next returns an empty one that follows it.
func (b *Batch) Next() *Batch { return &Batch{Previous: cmp.Or(b.last.Digest(), b.Previous)} }

// Add takes the next write, which is of the last revision or of the one after it.
func (b *Batch) Add(w *Write) error {
	if len(w.Stored) > MaxWrite {
		return fmt.Errorf("revision %d has a value of over %d MiB, which cannot be kept", w.Number, MaxWrite>>20)
	}
	at := time.UnixMilli(w.Time.UnixMilli()).UTC()
	if b.z == nil {
		b.z, b.file = compressor(&b.body), File{Kind: Changes, First: w.Number, From: at}
		b.last.Time = at
	}
	isFirst, flags := w.Number != b.file.Last, byte(0)
	for flag, isSet := range [...]bool{flagFirst: isFirst, flagDeleted: w.Deleted, flagLate: isFirst && w.Late} {
		if isSet {
			flags |= byte(flag)
		}
	}
	if b.record = append(b.record[:0], flags); isFirst {
		b.record = binary.AppendVarint(b.record, at.UnixMilli()-b.last.Time.UnixMilli())
		b.record = binary.AppendVarint(b.record, w.Compacted-b.last.Compacted)
		b.file.Last, b.file.To, b.last.Time, b.last.Compacted = w.Number, at, at, w.Compacted
	}
	b.record = binary.AppendVarint(binary.AppendVarint(b.record, w.TTL), int64(len(w.Stored)))
	b.last.Stored = append(b.last.Stored[:0], w.Stored...)
	_, err := b.z.Write(b.record)
	if err == nil {
		_, err = b.z.Write(w.Stored)
	}
	return err
}

var errBadRecord = errors.New("it has a record that is no write")

// readChanges checks that the content has exactly the revisions of the file's name.
func readChanges(content io.Reader, f File, visit func(*Write) error) error {
	r := changesReader{in: bufio.NewReaderSize(content, 32<<10)}
	r.Number, r.Time = f.First-1, f.From
	for {
		flags, err := r.in.ReadByte()
		switch {
		case errors.Is(err, io.EOF) && r.Number == f.Last:
			return nil
		case err != nil:
			return err
		}
		if err := r.read(flags); err != nil {
			return err
		} else if !f.Has(r.Number) {
			return errBadRecord
		} else if err := visit(&r.Write); err != nil {
			return err
		}
	}
}

type changesReader struct {
	Write
	in     *bufio.Reader
	stored bytes.Buffer
	err    error
}

func (r *changesReader) number() int64 {
	n, err := binary.ReadVarint(r.in)
	r.err = cmp.Or(r.err, err)
	return n
}

func (r *changesReader) read(flags byte) error {
	if r.Sub++; flags&flagFirst != 0 {
		r.Number, r.Sub, r.Late = r.Number+1, 0, flags&flagLate != 0
		r.Time = time.UnixMilli(r.Time.UnixMilli() + r.number()).UTC()
		r.Compacted += r.number()
	}
	r.Deleted, r.TTL = flags&flagDeleted != 0, r.number()
	length := r.number()
	if r.err != nil {
		return r.err
	} else if flags&^allFlags != 0 || length < 1 || length > MaxWrite || r.TTL < 0 || r.Compacted < 0 || r.Compacted > r.Number {
		return errBadRecord
	}
	r.stored.Reset() // it grows only with what is really there
	if _, err := io.CopyN(&r.stored, r.in, length); err != nil {
		return err
	}
	if r.Stored = r.stored.Bytes(); r.Decode() != nil || len(r.KV.Key) == 0 || !r.Deleted && r.KV.ModRevision != r.Number {
		return errBadRecord
	}
	return nil
}

// Checksum is etcd's own word on a revision, which a replay must reproduce. It is the content of a Hash, as JSON.
type Checksum struct {
	Revision int64 `json:"revision"`
	// Compacted decides what is hashed. It is 0 if etcd had never been compacted.
	Compacted int64  `json:"compacted"`
	Hash      uint32 `json:"hash"`
	Keys      int    `json:"keys"`
}
