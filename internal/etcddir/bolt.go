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
	maxPages, maxPageBytes = 256, 1 << 20
)

var order = binary.NativeEndian

// flaw is damage, and no failure to read.
type flaw string

func (f flaw) Error() string { return string(f) }

var errUnknownBolt = errors.New("its database has another version of bbolt's format")

type boltFile struct {
	*os.File
	pageSize, root, pages, tx uint64
	read                      int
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
		err = flaw(fmt.Sprintf("is cut short: it has %d of its %d pages", uint64(info.Size())/newest.pageSize, newest.pages))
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
	buckets, pairs := map[string][]byte{}, map[string][]byte{}
	if err := b.collect(b.root, buckets); err != nil {
		return nil, err
	}
	switch value, found := buckets[name]; {
	case !found:
		return pairs, nil
	case len(value) < bucketHeader:
		return nil, flaw("has a damaged bucket")
	case order.Uint64(value) == 0:
		return pairs, b.collectPage(value[bucketHeader:], pairs)
	default:
		return pairs, b.collect(order.Uint64(value), pairs)
	}
}

func (b *boltFile) collect(id uint64, into map[string][]byte) error {
	bad := flaw(fmt.Sprint("has a damaged page, number ", id))
	if b.read++; b.read > maxPages || id >= b.pages {
		return bad
	}
	page := make([]byte, pageHeader)
	if _, err := b.ReadAt(page, int64(id*b.pageSize)); err != nil {
		return err
	}
	length := 1 + uint64(order.Uint32(page[12:]))
	if order.Uint64(page) != id || id+length > b.pages || length*b.pageSize > maxPageBytes {
		return bad
	}
	page = make([]byte, length*b.pageSize)
	if _, err := b.ReadAt(page, int64(id*b.pageSize)); err != nil {
		return err
	}
	return b.collectPage(page, into)
}

func (b *boltFile) collectPage(page []byte, into map[string][]byte) error {
	const bad = flaw("has a damaged page")
	if len(page) < pageHeader {
		return bad
	}
	kind, count := order.Uint16(page[8:]), int(order.Uint16(page[10:]))
	if kind != branchPage && kind != leafPage || pageHeader+count*elementSize > len(page) {
		return bad
	}
	for i := range count {
		element := page[pageHeader+i*elementSize:]
		if kind == branchPage {
			if err := b.collect(order.Uint64(element[8:]), into); err != nil {
				return err
			}
			continue
		}
		key := uint64(order.Uint32(element[4:]))
		value := key + uint64(order.Uint32(element[8:]))
		end := value + uint64(order.Uint32(element[12:]))
		if end > uint64(len(element)) || value-key > 1<<10 {
			return bad
		}
		into[string(element[key:value])] = element[value:end]
	}
	return nil
}
