package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func sysfsDir(number uint64) string { return "/sys/dev/block/" + FormatNumber(number) }

func kernelName(number uint64) (string, error) {
	link, err := os.Readlink(sysfsDir(number))
	return filepath.Base(link), err
}

// readAttribute reads a sysfs file. One that a driver does not offer reads as empty.
func readAttribute(path string) (string, error) {
	b, err := os.ReadFile(path)
	errno, _ := errors.AsType[unix.Errno](err)
	if slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.ENODEV, unix.ENXIO, unix.EINVAL, unix.EOPNOTSUPP}, errno) {
		return "", nil
	}
	return string(b), err
}

// attribute is readAttribute for what only describes a device, and decides nothing.
func attribute(path string) string {
	text, _ := readAttribute(path)
	return trim(text)
}

func trim(text string) string { return strings.Trim(text, " \n\x00") }

// diskDir is the sysfs directory of the whole disk, also for a partition.
func (d *Device) diskDir() string { return sysfsDir(WholeNumber(d.Number)) }

// HasLiveFilesystem reports whether an ext4 or xfs superblock is active on the
// device. Unlike the mount table, this sees every mount namespace.
func HasLiveFilesystem(number uint64) bool {
	name, err := kernelName(number)
	return err == nil && (unix.Access("/sys/fs/ext4/"+name, unix.F_OK) == nil || unix.Access("/sys/fs/xfs/"+name, unix.F_OK) == nil)
}

// Serial returns the hardware serial of a virtio, NVMe or SCSI disk, or "".
func (d *Device) Serial() (string, error) { return serialIn(d.diskDir()) }

func serialIn(dir string) (string, error) {
	for _, name := range []string{"/serial", "/device/serial"} {
		if text, err := readAttribute(dir + name); err != nil || trim(text) != "" {
			return trim(text), err
		}
	}
	const header = 4 // of the SCSI unit serial number page
	page, err := readAttribute(dir + "/device/vpd_pg80")
	return trim(page[min(header, len(page)):]), err
}

// Fingerprint tells this disk from any other without reading it. It survives a
// reboot if the disk has a name of its own, and otherwise lasts only while the
// disk stays attached.
func (d *Device) Fingerprint() string {
	dir := d.diskDir()
	serial, _ := d.Serial() // without it, the fingerprint only fails to match
	name := attribute(dir+"/wwid") + attribute(dir+"/device/wwid") + attribute(dir+"/dm/uuid") + attribute(dir+"/md/uuid") + serial
	if IsLoop(d.Number) {
		if info, err := unix.IoctlLoopGetStatus64(int(d.file.Fd())); err == nil {
			name = fmt.Sprintf("loop %d+%d %s", info.Inode, info.Offset, filepath.Base(attribute(dir+"/loop/backing_file")))
		}
	}
	if name == "" {
		name = BootID() + " " + FormatNumber(d.Number) + " " + attribute(dir+"/diskseq")
	}
	return fmt.Sprintf("%s start=%s size=%d", name, attribute(sysfsDir(d.Number)+"/start"), d.Size)
}

// BootID changes at each boot. It is "" if it cannot be read.
func BootID() string {
	proc, _ := procfs.NewDefaultFS()
	id, _ := proc.SysctlStrings("kernel.random.boot_id")
	return strings.Join(id, "")
}

// Generation returns a text that changes when path comes to lead to another disk. It opens no device.
func Generation(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	dir := sysfsDir(st.Rdev)
	return dir + " " + attribute(dir+"/size") + " " + attribute(dir+"/diskseq")
}

// Rotational reports whether the kernel takes the disk for a spinning one.
func (d *Device) Rotational() bool { return attribute(d.diskDir()+"/queue/rotational") == "1" }

// WithSerial returns the node of the one whole disk that has any of the serials, or "".
func WithSerial(serials []string) string {
	var found []string
	disks, _ := os.ReadDir("/sys/block")
	for _, disk := range disks {
		serial, _ := serialIn("/sys/block/" + disk.Name()) // the caller looks again
		if serial != "" && slices.ContainsFunc(serials, func(s string) bool { return strings.EqualFold(s, serial) }) {
			found = append(found, "/dev/"+disk.Name())
		}
	}
	if len(found) != 1 {
		return ""
	}
	return found[0]
}
