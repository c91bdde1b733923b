//go:build vm

// Package vm covers what loop devices cannot: serials, udev, hot-plugging and
// systemd, on Debian's kernel under QEMU. The test binary is also the guest's.
package vm

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

var inGuest = os.Getenv("MOUNTGATE_TEST_GUEST") != ""

func TestMain(m *testing.M) {
	if inGuest {
		os.Exit(m.Run())
	}
	Main(m.Run)
}

// TestVM is the host's part, and names the guest's part after RUN=TestVM/.
func TestVM(t *testing.T) {
	if inGuest {
		t.Run("first-boot", firstBoot)
		t.Run("second-boot", secondBoot)
		return
	}
	dir := Dir(t)
	self, err := os.Executable()
	Must(t, err)
	Run(t, "bash", "testdata/initramfs.sh", dir, Root(), self)
	for _, name := range []string{"a", "b", "ebs", "other", "cinder", "late", "luks"} {
		Run(t, "truncate", "-s", "320M", dir+"/"+name)
	}
	Run(t, "truncate", "-s", "1G", dir+"/state")
	// The order on the bus gives the names, so a and b swap theirs.
	boot(t, dir, "first-boot", "state", "a", "b")
	boot(t, dir, "second-boot", "state", "b", "a")
}

func boot(t *testing.T, dir, part string, disks ...string) {
	kernels, _ := filepath.Glob(Root() + "/bin/tools/kernel/boot/vmlinuz-*")
	args := []string{
		"-accel", "tcg", "-m", "1536", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-monitor", "unix:" + part + ",server,nowait", "-kernel", kernels[0], "-initrd", "initramfs",
		"-append", "console=ttyS0 quiet loglevel=2 panic=-1 systemd.show_status=0 RUN=TestVM/" + part, "-device", "virtio-scsi-pci,id=scsi",
	}
	for _, name := range disks {
		args = append(args, "-drive", fmt.Sprintf("if=none,id=%s,file=%[1]s,format=raw", name), "-device", fmt.Sprintf("virtio-blk-pci,drive=%s,serial=%[1]s", name))
	}
	qemu := exec.CommandContext(t.Context(), "qemu-system-x86_64", args...)
	qemu.Dir, qemu.Stderr = dir, os.Stderr
	console, err := qemu.StdoutPipe()
	Must(t, err)
	Must(t, qemu.Start())
	defer func() { _, _ = qemu.Process.Kill(), qemu.Wait() }()
	var monitor net.Conn
	Eventually(t, "QEMU's monitor", func() (err error) {
		monitor, err = net.Dial("unix", filepath.Join(dir, part))
		return err
	})
	go func() { _, _ = io.Copy(io.Discard, monitor) }()
	for lines := bufio.NewScanner(console); lines.Scan(); {
		line := strings.TrimSpace(lines.Text())
		fmt.Println("  |", line)
		if _, command, ok := strings.Cut(line, "monitor: "); ok {
			_, err := fmt.Fprintln(monitor, command)
			Must(t, err)
		} else if _, code, ok := strings.Cut(line, "guest: exit "); ok {
			Equal(t, "the guest's exit code", code, "0")
			return
		}
	}
	t.Fatal("the guest ended early")
}
