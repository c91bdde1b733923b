package etcddir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// A reader of the few small buckets that we need of a bbolt file.
//
// bbolt's own does not serve. It waits for a running etcd's lock, and it maps the
// file and trusts its pages: a damaged one can overflow the stack, which no Go
// program survives. This reads a bounded number of pages, and checks every offset.

const (
	boltMagic, boltVersion  = 0xED0CDAED, 2
	pageHeader, elementSize = 16, 16
	branchPage, leafPage    = 0x01, 0x02
	// A bucket has its root page, which is 0 if that follows inline, and a sequence.
	bucketHeader = 16
	// Far more than those buckets ever take.
	maxPages, maxPageBytes, maxKeyBytes = 256, 1 << 20, 1 << 10
)

var order = binary.NativeEndian

// damageError is about the content, and is no failure to read.
type damageError string

func (f damageError) Error() string { return string(f) }

var errUnknownBolt = errors.New("its database has another version of bbolt's format")

type boltFile struct {
	*os.File
	pageSize, root, pages, tx uint64
	buckets                   map[string][]byte
	// collected counts the pages that have been read into memory.
	collected int
	// buffers hold a page for each level of the tree that is being read.
	buffers [maxTreeDepth][]byte
}

// openBolt finds the newer of the two meta pages that are valid, as bbolt does.
func openBolt(f *os.File) (*boltFile, error) {
	var newest *boltFile
	for offset := uint64(0); offset <= 64<<10; offset = max(2*offset, 1<<10) {
		page := make([]byte, pageHeader+64)
		if _, err := f.ReadAt(page, int64(offset)); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		meta, sum := page[pageHeader:], fnv.New64a()
		_, _ = sum.Write(meta[:56])
		pageSize, tx := uint64(order.Uint32(meta[8:])), order.Uint64(meta[48:])
		switch {
		case order.Uint32(meta) != boltMagic || order.Uint64(meta[56:]) != sum.Sum64() || offset != 0 && offset != pageSize:
		case order.Uint32(meta[4:]) != boltVersion:
			return nil, errUnknownBolt
		case pageSize >= 1<<10 && pageSize <= maxPageBytes && (newest == nil || tx > newest.tx):
			newest = &boltFile{File: f, pageSize: pageSize, root: order.Uint64(meta[16:]), pages: order.Uint64(meta[40:]), tx: tx}
		}
	}
	if newest == nil {
		return nil, ErrNoDatabase
	}
	info, err := f.Stat()
	if err == nil && uint64(info.Size())/newest.pageSize < newest.pages {
		err = damageError(fmt.Sprintf("is cut short: it has %d of its %d pages", uint64(info.Size())/newest.pageSize, newest.pages))
	}
	return newest, err
}

// Extent is how far a database reaches as of one transaction. What is read between two equal ones is whole.
type Extent struct {
	Size        int64
	Transaction uint64
}

// ExtentOf needs no lock. An error about the content reads on from "the database".
func ExtentOf(f *os.File) (Extent, error) {
	b, err := openBolt(f)
	if err != nil {
		return Extent{}, err
	}
	return Extent{int64(b.pages * b.pageSize), b.tx}, nil
}

// bucket returns all that a top-level bucket holds. A missing one is empty.
func (b *boltFile) bucket(name string) (map[string][]byte, error) {
	if _, found := b.buckets[name]; !found {
		return nil, nil
	}
	top, err := b.top(name)
	if err != nil {
		return nil, err
	}
	return b.collect(top)
}

// openBuckets is openBolt for a caller that reads buckets.
func openBuckets(f *os.File) (*boltFile, error) {
	b, err := openBolt(f)
	if err != nil {
		return nil, err
	}
	root, err := b.node(b.root, 0)
	if err == nil {
		b.buckets, err = b.collect(root)
	}
	return b, err
}

// collect reads a small tree into memory.
func (b *boltFile) collect(top node) (map[string][]byte, error) {
	pairs := map[string][]byte{}
	withinBounds := func(n node) error {
		if b.collected++; b.collected > maxPages || n.size > maxPageBytes {
			return n.bad()
		}
		return nil
	}
	return pairs, b.walk(top, withinBounds, func(n node, e element) (err error) {
		if len(e.key) > maxKeyBytes {
			return n.bad()
		}
		pairs[string(e.key)], err = e.readValue(nil)
		return err
	})
}
