package etcddir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// The walk through bbolt's trees, for the bucket that is too large to collect.

// maxTreeDepth is far above that of the largest database.
const maxTreeDepth = 32

// node is a page of a tree, whose values are not read.
type node struct {
	id     uint64
	leaf   bool
	count  int
	data   io.ReaderAt // all of it
	size   uint64
	loaded []byte // its start, with every element
}

func (n node) bad() error { return flaw(fmt.Sprint("has a damaged page, number ", n.id)) }

// load checks the head, and reads the elements into buffer if they fit.
func (n node) load(buffer []byte) (node, error) {
	n.loaded = buffer[:min(uint64(len(buffer)), n.size)]
	if len(n.loaded) < pageHeader {
		return n, n.bad()
	} else if _, err := n.data.ReadAt(n.loaded, 0); err != nil {
		return n, err
	}
	kind := order.Uint16(n.loaded[8:])
	n.leaf, n.count = kind == leafPage, int(order.Uint16(n.loaded[10:]))
	if kind != leafPage && (kind != branchPage || n.count == 0) {
		return n, n.bad()
	}
	return n, nil
}

func (b *boltFile) node(id uint64, buffer []byte) (node, error) {
	n := node{id: id, size: b.pageSize}
	if id < 2 || id >= b.pages {
		return n, n.bad()
	}
	n.data = io.NewSectionReader(b, int64(id*b.pageSize), int64((b.pages-id)*b.pageSize))
	n, err := n.load(buffer)
	if err != nil {
		return n, err
	}
	length := 1 + uint64(order.Uint32(n.loaded[12:]))
	if n.size = length * b.pageSize; order.Uint64(n.loaded) != id || id+length > b.pages {
		return n, n.bad()
	}
	return n, nil
}

// bytes returns a part of the node.
func (n node) bytes(offset, length uint64) ([]byte, error) {
	const longestKey = 32 << 10
	switch {
	case offset+length > n.size || length > longestKey:
		return nil, n.bad()
	case offset+length <= uint64(len(n.loaded)):
		return n.loaded[offset : offset+length], nil
	}
	part := make([]byte, length)
	_, err := n.data.ReadAt(part, int64(offset))
	return part, err
}

// element returns a leaf's key, or a branch's child.
func (n node) element(i int) (key []byte, child uint64, _ error) {
	at := uint64(pageHeader + i*elementSize)
	e, err := n.bytes(at, elementSize)
	if err != nil {
		return nil, 0, err
	} else if !n.leaf {
		return nil, order.Uint64(e[8:]), nil
	}
	start, keySize, valueSize := at+uint64(order.Uint32(e[4:])), uint64(order.Uint32(e[8:])), uint64(order.Uint32(e[12:]))
	if start+keySize+valueSize > n.size {
		return nil, 0, n.bad()
	}
	key, err = n.bytes(start, keySize)
	return key, 0, err
}

// top returns the root of the bucket that value describes.
func (b *boltFile) top(value, buffer []byte) (node, error) {
	if len(value) < bucketHeader {
		return node{}, flaw("has a damaged bucket")
	} else if id := order.Uint64(value); id != 0 {
		return b.node(id, buffer)
	}
	return node{data: bytes.NewReader(value[bucketHeader:]), size: uint64(len(value) - bucketHeader)}.load(buffer)
}

// lastKey returns the greatest key of a bucket, or nil.
func (b *boltFile) lastKey(name string) ([]byte, error) {
	buckets, buffer := map[string][]byte{}, make([]byte, b.pageSize)
	if err := b.collect(b.root, buckets); err != nil {
		return nil, err
	}
	n, err := b.top(buckets[name], buffer)
	for depth := 0; err == nil && n.count > 0 && depth < maxTreeDepth; depth++ {
		key, child, elementErr := n.element(n.count - 1)
		if n.leaf || elementErr != nil {
			return key, elementErr
		}
		n, err = b.node(child, buffer)
	}
	return nil, err
}

// walk is a visit to every page in use.
type walk struct {
	*boltFile
	used    []uint8 // a bit for each page
	buffers [maxTreeDepth][]byte
	last    []byte
	// checkValue, if set, is given each element of a leaf.
	checkValue func(n node, i int) error
}

func (w *walk) buffer(depth int) []byte {
	if w.buffers[depth] == nil {
		w.buffers[depth] = make([]byte, w.pageSize)
	}
	return w.buffers[depth]
}

// visit checks that no page is used twice, and that the keys are in order.
func (w *walk) visit(ctx context.Context, n node, depth int) error {
	for page := n.id; n.id != 0 && page < n.id+n.size/w.pageSize; page++ {
		if w.used[page/8]&(1<<(page%8)) != 0 {
			return n.bad()
		}
		w.used[page/8] |= 1 << (page % 8)
	}
	for i := range n.count {
		key, id, err := n.element(i)
		switch {
		case err != nil:
			return err
		case n.leaf && bytes.Compare(key, w.last) > 0:
			w.last = append(w.last[:0], key...)
			if w.checkValue != nil {
				if err := w.checkValue(n, i); err != nil {
					return err
				}
			}
			continue
		case n.leaf || depth+1 == maxTreeDepth:
			return n.bad()
		}
		child, err := w.node(id, w.buffer(depth+1))
		if err == nil {
			err = w.visit(ctx, child, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// ErrNoDatabase means that a file does not begin as etcd's database does.
var ErrNoDatabase error = flaw("has no valid meta page")

// CheckDatabase follows every tree of a database that nothing writes to, with a bit
// of memory for each page. An error about its content reads on from "the database".
func CheckDatabase(ctx context.Context, f *os.File) (Database, error) {
	return checkDatabase(ctx, f, nil)
}

// checkDatabase also has checkKeyValue, if that is set, look at each of etcd's keys and values.
func checkDatabase(ctx context.Context, f *os.File, checkKeyValue func(n node, i int) error) (Database, error) {
	b, err := openBolt(f)
	if errors.Is(err, errUnknownBolt) {
		return Database{}, flaw("has another version of bbolt's format")
	} else if err != nil {
		return Database{}, err
	}
	buckets, w := map[string][]byte{}, walk{boltFile: b, used: make([]uint8, b.pages/8+1)}
	if err := b.collect(b.root, buckets); err != nil {
		return Database{}, err
	} else if buckets["key"] == nil || buckets["meta"] == nil {
		return Database{}, flaw("is not etcd's")
	}
	for name, value := range buckets {
		if w.checkValue = nil; name == "key" {
			w.checkValue = checkKeyValue
		}
		top, err := b.top(value, w.buffer(0))
		if w.last = nil; err == nil {
			err = w.visit(ctx, top, 0)
		}
		if err != nil {
			return Database{}, err
		}
	}
	return b.describe()
}
