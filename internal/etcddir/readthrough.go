package etcddir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// ReadThrough reads every page and every value of a stopped member's database, as etcd does at
// its start. It says what is damaged, if anything, and nothing if etcd has written meanwhile.
func (o Outline) ReadThrough(ctx context.Context) (damage string, _ error) {
	f, err := os.Open(o.db)
	if err != nil {
		return "", err
	}
	defer f.Close()
	before, _ := ExtentOf(f) // the walk reports that
	var value []byte
	_, err = checkDatabase(ctx, f, func(n node, i int) (err error) {
		if value, err = n.value(i, value); err == nil && !isMessage(value) {
			return n.bad()
		}
		return err
	})
	found, damaged := errors.AsType[flaw](err)
	switch after, _ := ExtentOf(f); {
	case after != before:
		return "", nil
	case damaged:
		return "its database " + string(found), nil
	case isBadSector(err):
		return "the disk fails to read its database; see dmesg", nil
	}
	return "", err
}

// value reads that of a leaf's element, which has been checked to lie inside it, into buffer.
func (n node) value(i int, buffer []byte) ([]byte, error) {
	const longest = 256 << 20 // etcd advises against requests of over 10 MiB
	at := uint64(pageHeader + i*elementSize)
	e, err := n.bytes(at, elementSize)
	if err != nil {
		return buffer, err
	}
	start, size := at+uint64(order.Uint32(e[4:]))+uint64(order.Uint32(e[8:])), int(order.Uint32(e[12:]))
	if size > longest {
		return buffer, n.bad()
	}
	buffer = slices.Grow(buffer[:0], size)[:size]
	_, err = n.data.ReadAt(buffer, int64(start))
	return buffer, err
}

// isMessage reports whether a value can be decoded. etcd ends at one that cannot.
func isMessage(value []byte) bool {
	for len(value) > 0 {
		_, _, size := protowire.ConsumeField(value)
		if size < 0 {
			return false
		}
		value = value[size:]
	}
	return true
}

// LacksSnapshotFile reports whether the log has a snapshot, and no file for any is left. Up to 3.6, etcd then
// reads the log from its very start, and exits if that is gone. It renames a file that is broken.
func (c Contents) LacksSnapshotFile() bool {
	entries, err := list(c.snapDir)
	isSnapshot := func(e fs.DirEntry) bool { return strings.HasSuffix(e.Name(), ".snap") }
	return err == nil && c.HasDB && c.snapshot > 0 && !c.Version.After(Version{3, 6}) && !slices.ContainsFunc(entries, isSnapshot)
}
