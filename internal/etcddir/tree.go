package etcddir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
)

// The walk through bbolt's trees.

// maxTreeDepth is far above that of the largest database.
const maxTreeDepth = 32

// node is a page of a tree, whose values are not read.
type node struct {
	id     uint64 // 0 for an inline bucket
	depth  int
	leaf   bool
	count  int
	data   io.ReaderAt // all of it
	size   uint64
	loaded []byte // its start, with every element
}

func (n node) bad() error { return damageError(fmt.Sprint("has a damaged page, number ", n.id)) }

// load checks the head, and reads the elements if they fit in a page. They last until the next load at that depth.
func (b *boltFile) load(n node) (node, error) {
	if b.buffers[n.depth] == nil {
		b.buffers[n.depth] = make([]byte, b.pageSize)
	}
	n.loaded = b.buffers[n.depth][:min(b.pageSize, n.size)]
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

func (b *boltFile) node(id uint64, depth int) (node, error) {
	n := node{id: id, depth: depth, size: b.pageSize}
	if id < 2 || id >= b.pages || depth == maxTreeDepth {
		return n, n.bad()
	}
	n.data = io.NewSectionReader(b, int64(id*b.pageSize), int64((b.pages-id)*b.pageSize))
	n, err := b.load(n)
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

// element is a key, and either a branch's child or a leaf's value.
type element struct {
	key   []byte
	child uint64
	value io.SectionReader
}

func (n node) element(i int) (e element, _ error) {
	at := uint64(pageHeader + i*elementSize)
	head, err := n.bytes(at, elementSize)
	if err != nil {
		return e, err
	}
	var valueSize uint64
	if n.leaf {
		head = head[4:] // its flags
		valueSize = uint64(order.Uint32(head[8:]))
	} else {
		e.child = order.Uint64(head[8:])
	}
	start, keySize := at+uint64(order.Uint32(head)), uint64(order.Uint32(head[4:]))
	if start+keySize+valueSize > n.size {
		return e, n.bad()
	}
	e.value = *io.NewSectionReader(n.data, int64(start+keySize), int64(valueSize))
	e.key, err = n.bytes(start, keySize)
	return e, err
}

// readValue uses buffer if that has the room.
func (e element) readValue(buffer []byte) ([]byte, error) {
	size := int(e.value.Size())
	if buffer = slices.Grow(buffer[:0], size)[:size]; size == 0 {
		return buffer, nil // ReadAt would take that for the end
	}
	_, err := e.value.ReadAt(buffer, 0)
	return buffer, err
}

// top returns the root of a bucket.
func (b *boltFile) top(bucket string) (node, error) {
	value := b.buckets[bucket]
	if len(value) < bucketHeader {
		return node{}, damageError("has a damaged bucket")
	} else if id := order.Uint64(value); id != 0 {
		return b.node(id, 0)
	}
	return b.load(node{data: bytes.NewReader(value[bucketHeader:]), size: uint64(len(value) - bucketHeader)})
}

// walk calls onPage with each page of a tree, and onPair with each element of a leaf, from left to right.
func (b *boltFile) walk(n node, onPage func(node) error, onPair func(node, element) error) error {
	visit := func(e element) error {
		if n.leaf {
			return onPair(n, e)
		}
		child, err := b.node(e.child, n.depth+1)
		if err != nil {
			return err
		}
		return b.walk(child, onPage, onPair)
	}
	err := onPage(n)
	for i := 0; i < n.count && err == nil; i++ {
		var e element
		if e, err = n.element(i); err == nil {
			err = visit(e)
		}
	}
	return err
}

// writeAt returns the last of etcd's writes whose key is not after limit, or else the first. Its key is nil if there is none.
func (b *boltFile) writeAt(limit []byte) (element, error) {
	n, err := b.top("key")
	for err == nil && n.count > 0 {
		after := sort.Search(n.count, func(i int) bool {
			e, elementErr := n.element(i)
			err = cmp.Or(err, elementErr)
			return bytes.Compare(e.key, limit) > 0
		})
		e, elementErr := n.element(max(after-1, 0))
		if err = cmp.Or(err, elementErr); err != nil {
			break
		} else if n.leaf {
			return e, nil
		}
		n, err = b.node(e.child, n.depth+1)
	}
	return element{}, err
}

// ErrNoDatabase means that a file does not begin as etcd's database does.
var ErrNoDatabase error = damageError("has no valid meta page")

// CheckDatabase follows every tree of a database that nothing writes to, with a bit
// of memory for each page. An error about its content reads on from "the database".
func CheckDatabase(ctx context.Context, f *os.File) (Database, error) {
	return checkDatabase(ctx, f, false)
}

// checkDatabase checks that no page is used twice, and that the keys are in order. With readValues, it decodes each write too.
func checkDatabase(ctx context.Context, f *os.File, readValues bool) (Database, error) {
	b, err := openBuckets(f)
	switch {
	case errors.Is(err, errUnknownBolt):
		return Database{}, damageError("has another version of bbolt's format")
	case err != nil:
		return Database{}, err
	case b.buckets["key"] == nil || b.buckets["meta"] == nil:
		return Database{}, damageError("is not etcd's")
	}
	used := make([]uint8, b.pages/8+1)
	usedOnce := func(n node) error {
		for page := n.id; n.id != 0 && page < n.id+n.size/b.pageSize; page++ {
			if used[page/8]&(1<<(page%8)) != 0 {
				return n.bad()
			}
			used[page/8] |= 1 << (page % 8)
		}
		return ctx.Err()
	}
	for name := range b.buckets {
		top, err := b.top(name)
		if err == nil {
			err = b.walk(top, usedOnce, pairChecker(readValues && name == "key"))
		}
		if err != nil {
			return Database{}, err
		}
	}
	return b.describe()
}

// pairChecker serves one tree.
func pairChecker(readValues bool) func(node, element) error {
	const longest = 256 << 20 // etcd advises against requests of over 10 MiB
	var last, value []byte
	return func(n node, e element) (err error) {
		if bytes.Compare(e.key, last) <= 0 || readValues && e.value.Size() > longest {
			return n.bad()
		}
		if last = append(last[:0], e.key...); !readValues {
			return nil
		}
		if value, err = e.readValue(value); err == nil && !isMessage(value) {
			return n.bad()
		}
		return err
	}
}
