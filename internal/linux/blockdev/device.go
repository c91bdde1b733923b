// Package blockdev finds, reads and locks block devices. It judges nothing.
package blockdev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/retry"
)

var (
	// ErrAbsent means that no device, or one of size zero, is behind a path.
	ErrAbsent = errors.New("no device is there")
	// ErrNotBlock means that a path leads to something else than a block device.
	ErrNotBlock = errors.New("not a block device")
)

// align suits direct I/O on both 512-byte and 4 KiB sectors.
const align = 4096

// Device is an open block device. While it is open, its number cannot pass to
// another disk.
type Device struct {
	Path   string // as the caller named it
	Node   string // with links resolved
	Number uint64
	Size   int64
	file   *os.File
}

// Open opens the device at path for direct reads.
func Open(path string) (*Device, error) {
	if path == "" {
		return nil, ErrAbsent
	}
	d, err := open(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOMEDIUM) || errors.Is(err, unix.ENODEV) {
		return nil, fmt.Errorf("%s: %w", path, ErrAbsent)
	}
	return d, err
}

func open(path string) (*Device, error) {
	node, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	// Opening a FIFO blocks and opening a watchdog arms it, so look first.
	var st unix.Stat_t
	if err := unix.Stat(node, &st); err != nil {
		return nil, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, fmt.Errorf("%s: %w", path, ErrNotBlock)
	}
	file, err := os.OpenFile(node, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	d := &Device{Path: path, Node: node, file: file}
	if err = unix.Fstat(int(file.Fd()), &st); err == nil {
		d.Number = st.Rdev
		d.Size, err = file.Seek(0, io.SeekEnd)
	}
	if err == nil && d.Size == 0 {
		err = unix.ENOMEDIUM
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// OpenNumber opens the device that a mounted filesystem reports as its own.
func OpenNumber(number uint64) (*Device, error) {
	name, err := kernelName(number)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("device %s: %w", FormatNumber(number), ErrAbsent)
	} else if err != nil {
		return nil, err
	}
	d, err := Open(filepath.Join("/dev", name))
	if err == nil && d.Number != number {
		d.Close()
		return nil, fmt.Errorf("device %s: %w", FormatNumber(number), ErrAbsent)
	}
	return d, err
}

// FormatNumber spells a device number as major:minor.
func FormatNumber(number uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
}

// Close releases the device and its lock.
func (d *Device) Close() {
	// A child between fork and exec shares the descriptor and would keep the lock.
	_ = unix.Flock(int(d.file.Fd()), unix.LOCK_UN)
	_ = d.file.Close()
}

// Lock takes the advisory lock that udev and the partitioning tools honour.
func (d *Device) Lock(ctx context.Context) error {
	held := func(err error) bool { return errors.Is(err, unix.EWOULDBLOCK) }
	return retry.While(ctx, 2*time.Millisecond, retry.Forever, held, func() error {
		return unix.Flock(int(d.file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	})
}

// Read returns up to length bytes at offset, from the disk itself and never
// from the page cache. Only the end of the device shortens the result.
func (d *Device) Read(offset, length int64) ([]byte, error) {
	end := min(offset+length, d.Size)
	if offset < 0 || offset >= end {
		return nil, nil
	}
	start := offset &^ (align - 1)
	size := (end - start + align - 1) &^ (align - 1)
	buf := make([]byte, size+align)
	skip := int64(-uintptr(unsafe.Pointer(&buf[0])) & (align - 1))
	buf = buf[skip : skip+size]
	if n, err := d.file.ReadAt(buf, start); int64(n) < end-start {
		return nil, fmt.Errorf("at byte %d: %w", start+int64(n), err)
	}
	return buf[offset-start : end-start], nil
}

// Use says who has claimed a device.
type Use int

// The ways in which a device can be claimed.
const (
	Free    Use = iota
	Mounted     // by an ext4 or xfs filesystem, in any mount namespace
	Claimed     // by anything else: another filesystem, a partition, RAID, LVM, mkfs
)

// Use asks the kernel whether the device is claimed.
func (d *Device) Use() (Use, error) {
	f, err := d.reopen(os.O_RDONLY | unix.O_EXCL)
	if err == nil {
		return Free, f.Close()
	}
	if !errors.Is(err, unix.EBUSY) {
		return Claimed, err
	}
	if HasLiveFilesystem(d.Number) {
		return Mounted, nil
	}
	return Claimed, nil
}

// Zero overwrites a range with zeros, durably, or returns ErrInUse. A discard
// would be quicker, but promises nothing about what is read afterwards.
func (d *Device) Zero(offset, length int64) error {
	f, err := d.reopen(os.O_WRONLY | unix.O_EXCL)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s: %w", d.Path, ErrInUse)
	} else if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, offset, length); err != nil {
		return fmt.Errorf("erase %s: %w", d.Path, err)
	}
	return f.Sync()
}

func (d *Device) reopen(flag int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", d.file.Fd()), flag, 0)
}
