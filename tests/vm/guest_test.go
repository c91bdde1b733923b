//go:build vm

package vm

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

const (
	byID     = "/dev/disk/by-id/"
	stateDir = "/var/lib/mountgate"
)

// monitor has the host pass a command to QEMU.
func monitor(format string, args ...any) { fmt.Printf("\nmonitor: "+format+"\n", args...) }

func plug(name, device, serial string) {
	monitor("drive_add 0 if=none,id=%s,file=%[1]s,format=raw", name)
	monitor("device_add %s,id=dev-%s,drive=%[2]s,serial=%s", device, name, serial)
}

// until allows for a processor that is emulated.
func until(t *testing.T, what string, check func() error) {
	t.Helper()
	Within(t, time.Minute, what, check)
}

func appears(t *testing.T, path string) string {
	t.Helper()
	until(t, path, func() error { return unix.Access(path, unix.F_OK) })
	return path
}

// sum covers all that a mount or a mkfs would change first.
func sum(t *testing.T, path string) string {
	f, err := os.Open(path)
	Must(t, err)
	defer f.Close()
	hash := sha256.New()
	_, err = io.CopyN(hash, f, 4<<20)
	Must(t, err)
	return string(hash.Sum(nil))
}

func startNode(t *testing.T, args ...string) *Node {
	n := NewNode(t, args...)
	n.StateDir = stateDir
	n.Restart()
	return n
}

func cloudNode(t *testing.T, driver string) *Node {
	return startNode(t, "--mode", "node", "--driver-name", driver)
}

func firstBoot(t *testing.T) {
	Run(t, "mkfs.ext4", "-q", appears(t, byID+"virtio-state"))
	Run(t, "mount", byID+"virtio-state", "/var/lib")
	t.Run("ebs", ebs)
	t.Run("ext4-grows", ext4Grows)
	t.Run("luks", luks)
	t.Run("systemd", systemdEtcd)
	t.Run("two-disks", func(t *testing.T) {
		node := startNode(t, "--disk", "/dev/vd[bc]")
		for _, name := range []string{"one", "two"} {
			v, err := node.Create(name, "", 1, map[string]string{"pool": "disks"})
			Must(t, err)
			Write(t, "/var/lib/"+name, resolve(t, v.Up().Fill().Context["devicePath"]))
		}
	})
	unix.Sync()
}

func resolve(t *testing.T, path string) string {
	device, err := blockdev.Open(path)
	Must(t, err)
	defer device.Close()
	return device.Node
}

func secondBoot(t *testing.T) {
	Run(t, "mount", appears(t, byID+"virtio-state"), "/var/lib")
	node := startNode(t, "--disk", "/dev/vd[bc]")
	for _, name := range []string{"one", "two"} {
		v, err := node.Create(name, "", 1, map[string]string{"pool": "disks"})
		Must(t, err)
		oldName := Read(t, "/var/lib/"+name)
		Equal(t, "the disk has a new name", resolve(t, v.Context["devicePath"]) != oldName, true)
		byOldName := *v
		byOldName.Context = map[string]string{"devicePath": oldName}
		Refused(t, byOldName.Stage(), mounter.WrongDisk)
		v.Up().ShowsOwnData().Down()
	}
}

func ebs(t *testing.T) {
	node := cloudNode(t, "ebs.csi.aws.com")
	request := func(id string) *Volume {
		v := node.Volume(id, "xfs", nil)
		v.Context = map[string]string{"devicePath": "/dev/xvdba"}
		return v
	}
	// It is plugged in while the call waits.
	plug("ebs", "nvme", "vol0aaa")
	request("vol-0aaa").Up().Fill().Down().Up().ShowsOwnData()

	// This one is blank, so only its serial keeps it from being formatted.
	plug("other", "nvme", "vol0bbb")
	other := appears(t, byID+"nvme-QEMU_NVMe_Ctrl_vol0bbb")
	Link(t, resolve(t, other), byID+"nvme-Amazon_Elastic_Block_Store_vol0ccc")
	before := sum(t, other)
	Refused(t, request("vol-0ccc").Stage(), mounter.WrongDisk, `serial "vol0bbb"`)
	Equal(t, "the other disk is untouched", sum(t, other) == before, true)

	// The cloud's own plugin formatted it, and its serial speaks for it.
	Run(t, "mkfs.xfs", "-q", other)
	request("vol-0bbb").Up().Down()
}

func ext4Grows(t *testing.T) {
	const id = "8b1c2d3e-0000-4000-8000-123456789abc"
	plug("cinder", "virtio-blk-pci", id[:20])
	cinder := cloudNode(t, "cinder.csi.openstack.org").Volume(id, "ext4", nil).Up()
	monitor("block_resize cinder 640M")
	for _, v := range []*Volume{cinder, startNode(t).MustCreate("file", "ext4").Up()} {
		before := v.Fill().Status().Usage.TotalBytes
		until(t, "growth", func() error { return v.Expand(2 * DiskSize) })
		Equal(t, "it gained over 300 MiB", v.ShowsOwnData().Status().Usage.TotalBytes-before > 300<<20, true)
		v.Down()
	}
}

func luks(t *testing.T) {
	plug("luks", "virtio-blk-pci", "luks")
	raw := appears(t, byID+"virtio-luks")
	Write(t, "/tmp/key", "key")
	t.Setenv("DM_DISABLE_UDEV", "1") // the guest has no rules for it
	Run(t, "cryptsetup", "luksFormat", "-q", "--type", "luks1", "--pbkdf-force-iterations", "1000", raw, "/tmp/key")
	Run(t, "cryptsetup", "open", "--disable-locks", "--key-file", "/tmp/key", raw, "etcd")
	v := startNode(t).Volume("luks", "", nil)
	v.Context["devicePath"] = raw
	Refused(t, v.Stage(), mounter.DeviceBusy)
	v.Context["devicePath"] = "/dev/mapper/etcd"
	Refused(t, v.Stage(), mounter.Unrecognized, "format: unrecognized")
	v.Attributes["format"] = "unrecognized"
	v.Up().Fill().Down().Up().ShowsOwnData().Down()
}

func systemdEtcd(t *testing.T) {
	Write(t, "/etc/mountgate/host.yaml", "volumes: [{name: etcd-main, dataDir: /var/lib/etcd, device: "+byID+"scsi-0QEMU_QEMU_HARDDISK_late}]")
	unit := func(name string) string {
		out, _ := exec.Command("systemctl", "show", "--value", "-p", "SubState", name).Output()
		return strings.TrimSpace(string(out))
	}
	state := func(want mounter.State) {
		t.Helper()
		until(t, "the gate", func() error { return Expect(Status(t, stateDir, "etcd-main").State, want) })
	}
	defer func() {
		if t.Failed() {
			t.Log(unit("etcd"), Names(t, byID), Run(t, "mountgate", "status"))
		}
	}()
	etcd := EtcdClient{URL: "http://127.0.0.1:2379"}

	// The daemon's own start waits for no disk.
	Run(t, "systemctl", "start", "mountgate")
	Run(t, "systemctl", "start", "--no-block", "etcd")
	state(mounter.StateShut)
	time.Sleep(5 * time.Second)
	Equal(t, "etcd.service", unit("etcd"), "start-pre")
	Equal(t, "on the root disk", Names(t, "/var/lib/etcd"), "")
	plug("late", "scsi-hd,bus=scsi.0", "late")
	until(t, "etcd", func() error { return etcd.Put("key", "kept") })

	monitor("device_del dev-late")
	state(mounter.StateShut)
	Run(t, "systemctl", "stop", "etcd")
	Run(t, "systemctl", "start", "--no-block", "etcd")
	until(t, "etcd.service to wait", func() error { return Expect(unit("etcd"), "start-pre") })
	plug("late", "scsi-hd,bus=scsi.0", "late")
	state(mounter.StateOpen)
	until(t, "etcd.service", func() error { return Expect(unit("etcd"), "running") })
	etcd.Expect(t, "key", "kept")
	Equal(t, "the daemon's restarts", Run(t, "systemctl", "show", "--value", "-p", "NRestarts", "mountgate"), "0")
	Run(t, "systemctl", "stop", "etcd", "mountgate")
}
