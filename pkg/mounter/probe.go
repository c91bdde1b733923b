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
func (op *operation) probe(root *kmount.Dir, readOnly bool) (probeResult, error) {
	if root.Broken {
		return probeResult{}, filesystemDead(root.Path, unix.EIO)
	}
	var result probeResult
	last, err := readStamp(root)
	if err == nil && !readOnly {
		start := time.Now()
		// The stamp never goes back with the clock, and always changes: ext4
		// skips the write of an equal value.
		next := max(start.UnixNano(), last.UnixNano()+1)
		err = root.SetXattr(stampXattr, binary.BigEndian.AppendUint64(nil, uint64(next)))
		if isFull(err) {
			err = root.File.Sync()
		} else if err == nil {
			result = probeResult{stamp: time.Unix(0, next).UTC(), took: time.Since(start)}
			if op.options.OnProbe != nil {
				op.options.OnProbe(op.rec.ID, result.took)
			}
		}
	}
	if provesDead(err) {
		return result, filesystemDead(root.Path, err)
	} else if err != nil && !isFull(err) {
		return result, fmt.Errorf("probe the filesystem: %w", err)
	}
	return result, nil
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

// checkRollback compares a newly mounted disk with the one that this node last saw.
// What was held against the previous mount ends with it.
func (op *operation) checkRollback(root *kmount.Dir) {
	if !op.lost() {
		op.rec.Warnings = nil
	}
	if stamp, err := readStamp(root); err == nil && stamp.Before(op.rec.Seen) {
		op.warn(rollback(op.rec.ID, stamp, op.rec.Seen))
		op.rec.Seen = stamp
	}
}

// seenEvery bounds how often a healthy volume's record is rewritten.
const seenEvery = 5 * time.Minute

// sawStamp moves the record up to the disk, if it lags by more than slack.
func (op *operation) sawStamp(p probeResult, slack time.Duration) {
	if p.stamp.Sub(op.rec.Seen) > slack {
		op.rec.Seen = p.stamp
	}
}

// sawMember notes whether the data directory holds a member, and warns if it has lost one.
func (op *operation) sawMember(present bool) {
	if op.rec.HadMember && !present {
		op.warn(dataWiped(op.rec.ID))
	}
	op.rec.HadMember = present
}
