package mounter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// stampXattr holds the time of the last probe: 8 bytes, big-endian Unix nanoseconds.
const stampXattr = "trusted.mountgate.stamp"

type probeResult struct {
	stamp time.Time // what the disk now carries; zero if nothing was written
	took  time.Duration
}

// probe proves that the filesystem works. A shut-down ext4 still reports rw, so
// only a write that reaches the disk proves it alive. A full one passes.
func (op *operation) probe(root *kmount.Dir, readOnly bool) (result probeResult, err error) {
	if root.Broken {
		return probeResult{}, filesystemDead(root.Path, unix.EIO)
	}
	if readOnly {
		_, err = readStamp(root)
	} else {
		result, err = op.stamp(root)
	}
	if provesDead(err) {
		return result, filesystemDead(root.Path, err)
	} else if err != nil && !isFull(err) {
		return result, fmt.Errorf("probe the filesystem: %w", err)
	}
	return result, nil
}

// stamp moves the disk's stamp on, and flushes it.
func (op *operation) stamp(root *kmount.Dir) (probeResult, error) {
	start := time.Now()
	stamp, err := op.advanceStamp(root)
	if err != nil && !isFull(err) {
		return probeResult{}, err
	}
	if err := root.File.Sync(); err != nil || stamp.IsZero() {
		return probeResult{}, err
	}
	result := probeResult{stamp: stamp, took: time.Since(start)}
	if op.options.OnProbe != nil {
		op.options.OnProbe(op.rec.ID, result.took)
	}
	return result, nil
}

// advanceStamp never goes back, neither with the clock nor over another probe's
// stamp: that would look like a rollback. And ext4 skips the write of an equal value.
func (op *operation) advanceStamp(root *kmount.Dir) (time.Time, error) {
	if unlock, err := op.records.Queue(op.rec.ID); err == nil { // if not, no record can be saved either
		defer unlock()
	}
	last, err := readStamp(root)
	if err != nil {
		return time.Time{}, err
	}
	next := max(time.Now().UnixNano(), last.UnixNano()+1)
	if err := root.SetXattr(stampXattr, binary.BigEndian.AppendUint64(nil, uint64(next))); err != nil {
		return time.Time{}, err
	}
	return time.Unix(0, next).UTC(), nil
}

func readStamp(root *kmount.Dir) (time.Time, error) {
	b, err := root.Xattr(stampXattr)
	if len(b) != 8 {
		return time.Unix(0, 0).UTC(), err
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(b))).UTC(), nil
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// provesDead tells a filesystem's failure from our own, such as a lack of memory.
func provesDead(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EIO, unix.EROFS, unix.EUCLEAN, unix.EBADMSG, unix.ESHUTDOWN, unix.ENODEV, unix.ENXIO}, errno)
}

// checkRollback compares a newly mounted disk with the one that this node last
// saw. Of the warnings on the previous mount, only that of a rollback goes on.
func (op *operation) checkRollback(root *kmount.Dir) {
	if !op.lost() {
		op.keepOnlyWarning(Rollback)
	}
	if stamp, err := readStamp(root); err == nil && stamp.Before(op.rec.Seen) {
		op.warn(rollback(op.rec.ID, stamp, op.rec.Seen))
		op.rec.Seen = stamp
		op.note() // before a probe covers the evidence
	}
}

// sawStamp moves the record up to the disk.
func (op *operation) sawStamp(p probeResult) {
	if p.stamp.After(op.rec.Seen) {
		op.rec.Seen = p.stamp
	}
}
