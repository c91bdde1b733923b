package testbed

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
)

// Filesystems are the ones that every fault is tried on.
var Filesystems = []string{"ext4", "xfs"}

// DiskSize is just enough for xfs.
const DiskSize = 320 << 20

// Disk is a sparse file on a loop device.
type Disk struct {
	t    T
	File string
	Path string
}

// NewDisk returns a blank disk.
func NewDisk(t T) *Disk { return NewDiskOfSize(t, DiskSize) }

// NewDiskOfSize returns a blank disk of the given size.
func NewDiskOfSize(t T, size int64) *Disk {
	t.Helper()
	file := filepath.Join(Dir(t), "disk.img")
	Must(t, os.WriteFile(file, nil, 0o600))
	Must(t, os.Truncate(file, size))
	return DiskOf(t, file)
}

// DiskOf puts an image in a Dir on a loop device.
func DiskOf(t T, file string) *Disk {
	t.Helper()
	d := &Disk{t: t, File: file}
	// Another test may be renewing the very device that losetup has found free.
	Eventually(t, "a loop device", func() error {
		out, err := exec.Command("losetup", "--find", "--show", "--partscan", file).CombinedOutput()
		if d.Path = strings.TrimSpace(string(out)); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	return d
}

// NewPartitionedDisk returns a disk with a GPT, and its blank partitions of the given sizes.
func NewPartitionedDisk(t T, sizes ...string) (*Disk, []*Disk) {
	t.Helper()
	d := NewDisk(t)
	Run(t, "sh", "-c", `printf '%s\n' 'label: gpt' "$@" | sed '1!s/^/,/' | sfdisk -q "$0"`, d.File, strings.Join(sizes, "\n"))
	var partitions []*Disk
	for line := range strings.Lines(Run(t, "partx", "-gro", "NR,START,SECTORS", d.File)) {
		var number, start, sectors int64
		_, err := fmt.Sscan(line, &number, &start, &sectors)
		Must(t, err)
		partitions = append(partitions, d.AddPartition(number, start*512, sectors*512))
	}
	return d, partitions
}

// AddPartition tells the kernel of a partition, and writes nothing.
func (d *Disk) AddPartition(number, start, size int64) *Disk {
	d.t.Helper()
	Run(d.t, "addpart", d.Path, fmt.Sprint(number), fmt.Sprint(start/512), fmt.Sprint(size/512))
	return &Disk{t: d.t, File: d.File, Path: fmt.Sprintf("%sp%d", d.Path, number)}
}

// detach frees a loop device now or, if it is held, as soon as it is not.
func detach(node string) {
	// One that is set to clear itself may be someone else's at any moment.
	autoclear, _ := os.ReadFile("/sys/block/" + filepath.Base(node) + "/loop/autoclear")
	if string(autoclear) != "0\n" || blockdev.DetachLoop(node) == nil {
		return
	}
	if f, err := os.Open(node); err == nil {
		_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
		_ = f.Close()
	}
}

// detachNested detaches the loop devices whose files lie on a device's filesystem, if something holds that.
func detachNested(device string) {
	if (&Disk{Path: device}).Free() {
		return
	}
	number := blockdev.NumberAt(device)
	for _, node := range LoopsOf("/") {
		f, err := os.Open(node)
		if err != nil {
			continue
		}
		// While it is open, the number cannot pass to another's file.
		if info, err := unix.IoctlLoopGetStatus64(int(f.Fd())); err == nil && info.Device == number {
			_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
		}
		_ = f.Close()
	}
}

// UntilFree waits for a disk that is mounted no more to be let go of, also by loop devices of its files.
func (d *Disk) UntilFree() {
	d.t.Helper()
	Eventually(d.t, d.Path+" to be free", func() error {
		detachNested(d.Path)
		return Expect(d.Free(), true)
	})
}

// Erase makes the disk blank. It zeroes, because discards may still be off on a loop device that a pool has used.
func (d *Disk) Erase() {
	d.t.Helper()
	d.UntilFree()
	Run(d.t, "blkdiscard", "--force", "--zeroout", d.Path)
}

// Mkfs formats the disk as someone else would, and returns it.
func (d *Disk) Mkfs(fsType string) *Disk {
	d.t.Helper()
	Run(d.t, "mkfs."+fsType, "-q", d.Path)
	return d
}

// UUID returns the filesystem's UUID as blkid reads it.
func (d *Disk) UUID() string { return Run(d.t, "blkid", "-p", "-o", "value", "-s", "UUID", d.Path) }

// Mount mounts the disk by hand.
func (d *Disk) Mount(dir string) {
	d.t.Helper()
	Must(d.t, os.MkdirAll(dir, 0o755))
	options := "defaults"
	if Run(d.t, "blkid", "-p", "-o", "value", "-s", "TYPE", d.Path) == "xfs" {
		options = "nouuid"
	}
	Run(d.t, "mount", "-o", options, d.Path, dir)
}

// With mounts the disk by hand while do runs.
func (d *Disk) With(do func(root string)) *Disk {
	d.t.Helper()
	root := Dir(d.t)
	d.Mount(root)
	do(root)
	Unmount(d.t, root)
	return d
}

// Unmount unmounts path, outwaiting a child process that shares a descriptor until it execs.
func Unmount(t T, path string) {
	t.Helper()
	Eventually(t, "unmount of "+path, func() error { return unix.Unmount(path, 0) })
}

// Clone returns a copy of an unmounted disk.
func (d *Disk) Clone() *Disk {
	d.t.Helper()
	file := filepath.Join(Dir(d.t), "clone.img")
	Run(d.t, "cp", "--sparse=always", d.File, file)
	return DiskOf(d.t, file)
}

// Poke overwrites bytes of the disk.
func (d *Disk) Poke(offset int64, data []byte) {
	d.t.Helper()
	f, err := os.OpenFile(d.Path, os.O_WRONLY|os.O_SYNC, 0)
	Must(d.t, err)
	defer f.Close()
	_, err = f.WriteAt(data, offset)
	Must(d.t, err)
}

// Sum is a digest of the disk's bytes.
func (d *Disk) Sum() string {
	d.t.Helper()
	f, err := os.Open(d.File)
	Must(d.t, err)
	defer f.Close()
	sum, block, zero := sha256.New(), make([]byte, 1<<20), make([]byte, 1<<20)
	for at := int64(0); ; at += int64(len(block)) {
		if at, err = f.Seek(at, unix.SEEK_DATA); err != nil {
			return fmt.Sprintf("%x", sum.Sum(nil)) // only a hole is left
		}
		at &^= int64(len(block)) - 1
		n, err := f.ReadAt(block, at)
		if err != io.EOF {
			Must(d.t, err)
		}
		if !bytes.Equal(block[:n], zero[:n]) {
			_, _ = sum.Write(fmt.Append(nil, at))
			_, _ = sum.Write(block[:n])
		}
	}
}

// Untouched ends the test if do changes a byte of the disk.
func (d *Disk) Untouched(do func()) {
	d.t.Helper()
	before := d.Sum()
	do()
	if d.Sum() != before {
		d.t.Fatalf("the disk %s was changed", d.Path)
	}
}

// Free reports whether nothing holds the device.
func (d *Disk) Free() bool {
	f, err := os.OpenFile(d.Path, os.O_RDONLY|os.O_EXCL, 0)
	return err == nil && f.Close() == nil
}

// SolidState makes the kernel report the disk as not rotational, and returns it.
func (d *Disk) SolidState() *Disk { return d.spins("0") }

// Spinning is the opposite of SolidState.
func (d *Disk) Spinning() *Disk { return d.spins("1") }

func (d *Disk) spins(flag string) *Disk {
	Must(d.t, os.WriteFile("/sys/block/"+filepath.Base(d.Path)+"/queue/rotational", []byte(flag), 0))
	return d
}

// Holds reports whether the text is anywhere in the disk's bytes.
func (d *Disk) Holds(text string) bool {
	return exec.Command("grep", "-qaF", text, d.File).Run() == nil
}
