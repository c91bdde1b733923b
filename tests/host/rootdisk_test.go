package host

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// A good disk is not kept from etcd by what is wrong elsewhere on the node.

// onSmallRoot is a rig whose own files lie on a filesystem that a test can fill.
func onSmallRoot(t *testing.T) rig {
	r := rig{t: t, disk: NewDisk(t)}
	r.Host = NewHost(t, r.disk)
	root := NewDiskOfSize(t, 32<<20)
	Run(t, "mkfs.ext4", "-q", "-m0", "-b4096", "-N128", root.Path)
	r.Dir += "/root"
	root.Mount(r.Dir)
	r.StateDir, r.DataDir, r.Manifest, r.Staging = r.Dir+"/state", r.Dir+"/etcd", r.Dir+"/manifests/etcd.yaml", r.Dir+"/state-mnt/etcd-main"
	r.Configure()
	r.v1 = Pod("v1", r.DataDir)
	Write(t, r.Manifest, r.v1)
	r.Do("host", "--once")
	WriteMember(t, r.DataDir, "mine")
	UnmountUnder(r.DataDir)
	UnmountUnder(r.Staging)
	return r
}

func TestFullRootDisk(t *testing.T) {
	t.Parallel()
	for _, fill := range []string{
		`for i in $(seq 200); do true >"$0/f$i"; done`,
		`true >"$0/f"; for n in 1048576 4096; do while fallocate -o $(stat -c %s "$0/f") -l $n "$0/f"; do :; done; sync -f "$0"; done`,
	} {
		r := onSmallRoot(t)
		Must(t, os.Remove(r.Device))
		r.Fails("host --once", "DeviceMissing")
		Equal(t, "the manifest", r.Entry(), "absent")
		Run(t, "sh", "-c", fill+"; true", r.Dir)
		Equal(t, "the root disk takes a file", TryWrite(r.Dir+"/more", "x") == nil, false)

		Link(t, NewDisk(t).Path, r.Device)
		r.Fails("host --once", "DiskBlank")
		Equal(t, "the cause that holds now", r.Status().Refusal.Reason, "DiskBlank")
		Link(t, r.disk.Path, r.Device)
		r.Start().UntilEntry("link to " + r.v1)
		Equal(t, "the member", MemberIn(r.DataDir), "mine")
		Lacks(t, r.Says(), "REFUSED", "FAILED")
	}
}

func TestReadOnlyRootDisk(t *testing.T) {
	t.Parallel()
	r := onSmallRoot(t)
	// A child of this process may share a written file until it execs.
	Eventually(t, "the remount", func() error { return exec.Command("mount", "-o", "remount,ro", r.Dir).Run() })
	r.Do("host", "--until-open")
	Equal(t, "the member", MemberIn(r.DataDir), "mine")
	Equal(t, "the manifest", r.Entry(), "link to "+r.v1)
	Equal(t, "the gate", r.Status().State, "open")
}

func TestDataDirLinkIsFollowedAtEachTry(t *testing.T) {
	t.Parallel()
	r := rig{t: t, Host: NewHost(t, NewDisk(t))}
	other, mountpoint := NewDisk(t).Mkfs("ext4"), r.Dir+"/data"
	other.Mount(mountpoint)
	Must(t, os.Mkdir(mountpoint+"/etcd", 0o755))
	Link(t, mountpoint+"/etcd", r.DataDir)
	r.Do("host", "--once")
	WriteMember(t, r.DataDir, "mine")
	r.Reboot()
	r.Start()
	r.untilLogged("DanglingLink", 1)
	Contains(t, r.Says(), "DanglingLink", "the link "+r.DataDir)
	Equal(t, "made under the missing mount", Names(t, mountpoint), "")
	other.Mount(mountpoint)
	r.untilOpen()
	Equal(t, "the member", MemberIn(r.DataDir), "mine")
}

func inotifyInstances(p *Process) (count int) {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid))
	for _, fd := range fds {
		if target, _ := os.Readlink(fd); strings.Contains(target, "inotify") {
			count++
		}
	}
	return count
}

func TestManyVolumesShareTheirWatches(t *testing.T) {
	t.Parallel()
	r := rig{t: t, Host: NewHost(t, nil)}
	var more []string
	for i := range 63 {
		more = append(more, fmt.Sprintf("  - {name: v%d, device: %s/dev/%[1]d, dataDir: %[2]s/v%[1]d}", i, r.Dir))
	}
	r.Configure(more...)
	r.Start()
	r.untilLogged("DeviceMissing", 64)
	Equal(t, "inotify instances", inotifyInstances(r.Process), 3)

	node := StartNode(t)
	for i := range 10 {
		v := node.Volume(fmt.Sprint(i), "", nil)
		go func() { _ = v.Stage() }()
	}
	for range 50 {
		time.Sleep(10 * time.Millisecond)
		Equal(t, "the driver's, while ten calls wait", max(inotifyInstances(node.Process), 2), 2)
	}
}
