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
	_, err = checkDatabase(ctx, f, true)
	found, damaged := errors.AsType[damageError](err)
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
