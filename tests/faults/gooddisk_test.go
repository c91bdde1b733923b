package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// A good disk must never be refused or mishandled.

func stat(t T, path string) string {
	t.Helper()
	return Run(t, "stat", "-c", "%u:%g %a", path)
}

func TestNewVolume(t *testing.T) {
	eachFS(t, func(r rig) {
		Equal(r, "a new volume", Names(r, r.v.Up().Target), "")
		Equal(r, "its mode", stat(r, r.v.Target), "0:0 700")
		status := r.v.Status()
		Equal(r, "status", fmt.Sprint(status.State, " ", status.FSType, " ", status.FSUUID), "open "+r.fs+" "+r.disk.UUID())
	})
}

func TestRestartBetweenStageAndPublish(t *testing.T) {
	eachFS(t, func(r rig) {
		adopted := r.node.Volume("adopted", r.fs, NewDisk(r).Mkfs(r.fs))
		Refused(r, adopted.Stage(), mounter.WrongDisk)
		r.node.MustCLI("adopt", adopted.ID)
		for _, v := range []*Volume{adopted, r.v} {
			v.Up().Fill().Down()
			for _, forget := range []func(){func() {}, r.node.LoseRecords} {
				Must(r, v.Stage())
				forget()
				r.node.Restart()
				Must(r, v.Publish())
				v.ShowsOwnData().Down()
			}
		}
	})
}

func TestDeadFilesystemUnderATargetThatTheRecordLacks(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		for _, kill := range []func(){
			func() { Run(r, "mount", "-o", "remount,ro", r.v.Staging) },
			func() { Shutdown(r, r.v.Staging) },
		} {
			r.node.LoseRecords()
			Must(r, r.v.Stage())
			kill()
			Must(r, r.v.Publish())
			r.v.ShowsOwnData()

			kill()
			r.node.LoseRecords()
			r.v.Up().ShowsOwnData()
		}

		// A mount with no seal under it is someone else's.
		theirs := Dir(r)
		Run(r, "mount", "--bind", r.v.Target, theirs)
		Shutdown(r, r.v.Staging)
		Refused(r, r.v.Stage(), mounter.FilesystemDead)
		Equal(r, "their mounts", len(MountsUnder(theirs)), 1)
	})
}

func TestStagingLostUnderAPod(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		for _, forget := range []func(){func() {}, r.node.LoseRecords} {
			Unmount(r, r.v.Staging)
			forget()
			Must(r, r.v.Publish())
			Equal(r, "staging", Read(r, r.v.Staging+"/data/whose"), r.v.ID)
			Equal(r, "mounts", len(MountsUnder(r.node.Dir)), 2)
		}
		// Nothing says any more that the target was not meant to be read-only.
		Unmount(r, r.v.Staging)
		Run(r, "mount", "-o", "remount,bind,ro", r.v.Target)
		r.node.LoseRecords()
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()

		// Only a container holds the filesystem.
		HoldIn(r, r.v.Target)
		UnmountUnder(r.node.Dir)
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()
	})
}

func TestRepeatsUnderEtcd(t *testing.T) {
	eachFS(t, func(r rig) {
		etcd := StartEtcd(r, r.v.Up().Target)
		for i := range 5 {
			Must(r, etcd.Put(fmt.Sprint(i), "x"))
			r.v.Up()
		}
		Equal(r, "SIGTERM's exit code", r.node.Stop(), 0)
		Must(r, etcd.Put("no driver", "x"))
		r.node.Restart()
		r.v.Up()
		Equal(r, "mounts", len(MountsUnder(r.node.Dir)), 2)
		etcd.Expect(r, "0", "x")
		Equal(r, "status sees etcd", r.v.Status().Member.Running, true)
		Code(r, r.v.Unstage(), codes.FailedPrecondition, "(InUse)")
		_, err := r.node.CLI("release", r.v.ID)
		Contains(r, err.Error(), "etcd is running")
	})
}

func TestWipedOnPurpose(t *testing.T) {
	eachFS(t, func(r rig) {
		Must(r, os.Remove(r.v.Up().Fill().Target+"/whose"))
		Equal(r, "after a wipe", Names(r, r.v.Down().Up().Target), "")
		Must(r, os.Remove(r.v.Staging+"/data"))
		r.v.Up().Fill().ShowsOwnData().Down()
	})
}

func fillToTheLastBlock(t T, dir string) {
	for i, size := 0, 32<<20; size > 0; i++ {
		if err := TryWrite(fmt.Sprint(dir, "/fill", i), string(make([]byte, size))); errors.Is(err, unix.ENOSPC) {
			size /= 4
		} else {
			Must(t, err)
		}
	}
}

func TestATinyDiskIsToldToGrow(t *testing.T) {
	t.Parallel()
	warnings := fmt.Sprint(StartNode(t).Volume("a", "ext4", NewDiskOfSize(t, 100<<20)).Up().Status().Warnings)
	Contains(t, warnings, "Use a larger disk or claim")
	Lacks(t, warnings, "defragment")
}

func TestFullDisk(t *testing.T) {
	eachFS(t, func(r rig) {
		fillToTheLastBlock(r, r.v.Up().Fill().Target)
		r.v.Down().Up()
		Equal(r, "the data", Read(r, r.v.Target+"/whose"), r.v.ID)
		Equal(r, "status warns", Warns(r.v.Status(), mounter.LowSpace), true)
		Contains(r, r.node.Log(), "LowSpace")

		// This one has no room even for the probe's first write.
		disk := NewDisk(r).Mkfs(r.fs).With(func(root string) {
			Must(r, unix.Setxattr(root, "user.fills-the-inode", make([]byte, 48), 0))
			fillToTheLastBlock(r, root)
		})
		foreign := r.node.Volume("foreign", r.fs, disk)
		foreign.Attributes["fsUUID"] = disk.UUID()
		foreign.Up().Down()
	})
}

func TestFullRootDisk(t *testing.T) {
	t.Parallel()
	root, node := Dir(t), NewNode(t)
	NewDiskOfSize(t, 16<<20).Mkfs("ext4").Mount(root)
	node.StateDir = root + "/state"
	node.Restart()
	v := node.Volume("a", "", NewDisk(t)).Up().Fill().Down()
	fillToTheLastBlock(t, root)
	v.Up().ShowsOwnData().Down()
	// Without its intent on record, nothing is formatted.
	blank := NewDisk(t)
	blank.Untouched(func() { Code(t, node.Volume("b", "", blank).Stage(), codes.Unavailable, "no space") })
}

func TestMountFlags(t *testing.T) {
	eachFS(t, func(r rig) {
		const context = `context="system_u:object_r:container_file_t:s0:c15,c25"`
		own := map[string]string{"ext4": "commit=7", "xfs": "logbufs=4"}[r.fs]
		r.v.Flags = []string{"noatime", "noexec,nodev", own, context}
		r.v.Up().Fill()
		Contains(r, Run(r, "findmnt", "-no", "OPTIONS", r.v.Target), "rw,nodev,noexec,noatime", own)
		if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
			Contains(r, Run(r, "findmnt", "-no", "OPTIONS", r.v.Target), context)
		}

		reader := *r.v
		reader.ReadOnly = true
		Code(r, reader.Publish(), codes.AlreadyExists)
		reader.Target += "2"
		Must(r, reader.Publish())
		Must(r, reader.Publish())
		Contains(r, Run(r, "findmnt", "-no", "OPTIONS", reader.Target), "ro,nodev,noexec,noatime")
		Equal(r, "a write to the read-only target", errors.Is(TryWrite(reader.Target+"/x", ""), unix.EROFS), true)
		Must(r, reader.Unpublish())
		reader.Flags = nil
		Code(r, reader.Stage(), codes.AlreadyExists)
		r.v.ShowsOwnData().Down()

		r.v.Flags, r.v.Mode = nil, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
		Equal(r, "read-only data", Read(r, r.v.Up().Target+"/whose"), r.v.ID)
		Equal(r, "a write to read-only staging", errors.Is(TryWrite(r.v.Staging+"/x", ""), unix.EROFS), true)
	})
}

func TestSingleWriter(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
		second := *r.v.Up()
		second.Target += "2"
		Code(r, second.Publish(), codes.FailedPrecondition, "(AlreadyPublished)")
		Equal(r, "left in the pod's directory", Names(r, filepath.Dir(second.Target)), "mount")
		Must(r, r.v.Unpublish())
		Must(r, second.Publish())
	})
}

// This test is not parallel: its namespace would copy the other tests' mounts.
func TestAnotherNamespaceHoldsTheFilesystem(t *testing.T) {
	for _, fs := range Filesystems {
		r := newRig(t, fs)
		r.v.Up().Fill()
		idle := exec.Command("sleep", "1000")
		idle.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		copier := Start(t, idle)
		r.v.Down()
		Equal(t, "the device is free beside an idle copy", r.disk.Free(), true)
		copier.Kill()

		container := HoldIn(t, r.v.Up().Target)
		Must(t, r.v.Unpublish())
		r.node.LoseRecords()
		for range 2 {
			Refused(t, r.v.Unstage(), mounter.DeviceBusy)
		}
		container.Kill()
		r.v.Down()
		Equal(t, "the device is free", r.disk.Free(), true)

		open, err := os.Open(r.v.Up().Target)
		Must(t, err)
		Refused(t, r.v.Unpublish(), mounter.DeviceBusy)
		r.v.ShowsOwnData() // not unmounted lazily
		Must(t, open.Close())
		r.v.Down()
	}
}

// This test is not parallel: other tests run programs that look at every loop device.
func TestOneDiskHangs(t *testing.T) {
	for _, fs := range Filesystems {
		r := newRig(t, fs)
		disk := NewFaultyDisk(t)
		stuck := r.node.Volume("stuck", fs, disk.Disk).Up().Fill()
		disk.Set(Hangs)
		stuck.Deadline = 300 * time.Millisecond
		Code(t, stuck.Publish(), codes.DeadlineExceeded)
		stuck.Deadline = time.Minute
		Code(t, stuck.Unpublish(), codes.Aborted)
		r.v.Up().Fill().Down()
		if fs == "ext4" {
			status := stuck.Status()
			Equal(t, "a hanging disk's gate", status.State, mounter.StateOpen)
			Equal(t, "status warns", Warns(status, mounter.ProbeHangs), true)
		}
		disk.Set(Healthy)
		Eventually(t, "publish", stuck.Publish)
		stuck.ShowsOwnData().Down()
	}
}

func TestEtcdAsAnotherUser(t *testing.T) {
	eachFS(t, func(r rig) {
		asUser := func(uid uint32, group uint32) *Etcd {
			cmd, url := EtcdCommand(r.v.Target)
			// The checkout may lie in a home directory that this user cannot enter.
			Run(r, "install", cmd.Path, r.node.Dir+"/etcd")
			cmd.Path, cmd.Dir = r.node.Dir+"/etcd", "/"
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{group}}}
			return ServeEtcd(r, cmd, url)
		}
		r.v.Attributes["owner"], r.v.Group = "1001:1002", "3000"
		Equal(r, "with an owner", stat(r, r.v.Up().Target), "1001:1002 700")
		etcd := asUser(1001, 1002)
		Must(r, etcd.Put("k", "v"))

		delete(r.v.Attributes, "owner")
		Equal(r, "under a running pod", stat(r, r.v.Up().Target), "1001:1002 700")
		etcd.Stop()
		Equal(r, "with a group", stat(r, r.v.Down().Up().Target), "1001:3000 2770")
		etcd = asUser(2000, 3000)
		etcd.Expect(r, "k", "v")
		Must(r, etcd.Put("k", "w"))
		etcd.Stop()

		Must(r, os.Chmod(r.v.Target+"/member", 0o700))
		Equal(r, "when the group is right already", stat(r, r.v.Down().Up().Target+"/member"), "1001:3000 700")
	})
}

func TestNoImmutableFlag(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	Run(t, "mount", "-t", "ramfs", "ramfs", filepath.Dir(r.v.Target))
	r.v.Up().Fill().ShowsOwnData()
	Equal(t, "status warns", Warns(r.v.Status(), mounter.Unsealed), true)
	Must(t, r.v.Unpublish())
}
