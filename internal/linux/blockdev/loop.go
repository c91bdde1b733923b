package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const loopMajor = 7

// ErrInUse means that a device is mounted or otherwise claimed.
var ErrInUse = errors.New("the device is in use")

// FindLoop returns the loop device that serves file, or "" if it is certain that
// none does. Loop numbers are reused at once, so a remembered one is only a hint.
func FindLoop(file, hint string) (string, error) {
	var st unix.Stat_t
	if err := unix.Stat(file, &st); err != nil {
		return "", &os.PathError{Op: "stat", Path: file, Err: err}
	}
	if found, _ := serves(filepath.Base(hint), file, &st); found {
		return hint, nil
	}
	disks, errs := os.ReadDir("/sys/block")
	for _, disk := range disks {
		found, err := serves(disk.Name(), file, &st)
		if found {
			return "/dev/" + disk.Name(), nil
		}
		errs = errors.Join(errs, err)
	}
	if errs != nil {
		// Not wrapped: a missing device node must not read as a missing file.
		return "", fmt.Errorf("cannot tell whether %s has a loop device: %s", file, errs.Error())
	}
	return "", nil
}

func serves(name, file string, st *unix.Stat_t) (bool, error) {
	// The path in sysfs is that of whichever mount namespace attached the file.
	backing, err := readAttribute("/sys/block/" + name + "/loop/backing_file")
	if filepath.Base(trim(backing)) != filepath.Base(file) {
		return false, err
	}
	var info *unix.LoopInfo64
	err = withLoop("/dev/"+name, os.O_RDONLY, func(fd int) (err error) {
		info, err = unix.IoctlLoopGetStatus64(fd)
		return err
	})
	if errors.Is(err, unix.ENXIO) { // detached meanwhile
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("/dev/%s serves a file of that name, and cannot be asked (%w); if it is left over, run: losetup -d /dev/%[1]s", name, err)
	}
	return info.Device == st.Dev && info.Inode == st.Ino, nil
}

// IsLoop reports whether the device number is a loop device's.
func IsLoop(number uint64) bool { return unix.Major(number) == loopMajor }

// AttachLoop serves file on a free loop device, with direct I/O.
func AttachLoop(file string) (string, error) {
	backing, err := os.OpenFile(file, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return "", err
	}
	defer backing.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: align, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_DIRECT_IO}}
	for range 100 {
		var number int
		if number, err = loopControl(unix.LOOP_CTL_GET_FREE, 0); err != nil {
			break
		}
		node := "/dev/loop" + strconv.Itoa(number)
		err = withLoop(node, os.O_RDWR, func(fd int) error { return unix.IoctlLoopConfigure(fd, &config) })
		if err == nil {
			return node, nil
		}
		// Another program may take, or remove, the free device first.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return "", fmt.Errorf("attach %s to a loop device: %w", file, err)
}

// DisableDiscard stops fstrim and mkfs from punching holes in a loop device's file.
func DisableDiscard(node string) error {
	limit := "/sys/block/" + filepath.Base(node) + "/queue/discard_max_bytes"
	if attribute(limit) == "0" {
		return nil
	}
	return os.WriteFile(limit, []byte("0"), 0)
}

// ResizeLoop makes a loop device as large as its file.
func ResizeLoop(node string) error {
	return withLoop(node, os.O_RDONLY, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// DetachLoop frees a loop device, or returns ErrInUse.
func DetachLoop(node string) error {
	err := withLoop(node, os.O_RDONLY|unix.O_EXCL, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) })
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s: %w", node, ErrInUse)
	} else if err != nil {
		return err
	}
	// The discard limit outlives the attachment. A new device under the same
	// number starts without it; both calls fail if someone took the number first.
	if number, err := strconv.Atoi(strings.TrimPrefix(node, "/dev/loop")); err == nil {
		if _, err := loopControl(unix.LOOP_CTL_REMOVE, number); err == nil {
			_, _ = loopControl(unix.LOOP_CTL_ADD, number)
		}
	}
	return nil
}

func withLoop(node string, flag int, do func(fd int) error) error {
	f, err := os.OpenFile(node, flag, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return do(int(f.Fd()))
}

func loopControl(request uintptr, arg int) (result int, err error) {
	err = withLoop("/dev/loop-control", os.O_RDWR, func(fd int) error {
		r, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg))
		if errno != 0 {
			return errno
		}
		result = int(r)
		return nil
	})
	return result, err
}
