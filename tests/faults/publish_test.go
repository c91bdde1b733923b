package faults

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The wrong thing must never be published.

func TestPublishNeverStaged(t *testing.T) {
	eachFS(t, func(r rig) {
		r.disk.Untouched(func() { Code(r, r.v.Publish(), codes.FailedPrecondition, "(NotStaged)") })
		Equal(r, "mounts", len(MountsUnder(r.node.Dir)), 0)
		Equal(r, "in the pod's directory", Names(r, filepath.Dir(r.v.Target)), "")
		Equal(r, "the record", r.v.Status().ID, "")

		r.v.Up().Down()
		Code(r, r.v.Publish(), codes.FailedPrecondition, "(NotStaged)")
		Equal(r, "mounts after unstage", len(MountsUnder(r.node.Dir)), 0)
	})
}

func TestStagingUnmountedBeforePublish(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		for range 3 {
			Must(r, r.v.Unpublish())
			Unmount(r, r.v.Staging)
			Must(r, r.v.Publish())
			r.v.ShowsOwnData()
		}
		r.v.Down()
	})
}

func TestSomethingElseAtStagingOrTarget(t *testing.T) {
	eachFS(t, func(r rig) {
		other := r.usedDisk("vol-b")
		tmpfs := func(dir string) { Run(r, "mount", "--mkdir", "-t", "tmpfs", "tmpfs", dir) }
		r.v.Up().Fill()
		for _, intrude := range []func(string){other.Mount, tmpfs} {
			Must(r, r.v.Unpublish())
			intrude(r.v.Staging) // over ours
			Refused(r, r.v.Publish(), mounter.StagingOccupied)
			Unmount(r, r.v.Staging)
			Unmount(r, r.v.Staging)
			intrude(r.v.Staging) // in place of ours
			Refused(r, r.v.Publish(), mounter.StagingOccupied)
			Refused(r, r.v.Stage(), mounter.StagingOccupied)
			Equal(r, "mounts at the target", len(MountsUnder(r.v.Target)), 0)
			Unmount(r, r.v.Staging)

			intrude(r.v.Target)
			Refused(r, r.v.Publish(), mounter.TargetOccupied)
			Must(r, r.v.Unpublish())
			Equal(r, "the other mount, after unpublish", len(MountsUnder(r.v.Target)), 1)
			Unmount(r, r.v.Target)

			Must(r, r.v.Publish())
			intrude(r.v.Target) // over ours
			Refused(r, r.v.Publish(), mounter.TargetOccupied)
			Refused(r, r.v.Unpublish(), mounter.TargetOccupied)
			Unmount(r, r.v.Target)
			r.v.ShowsOwnData()
		}
		r.v.Down()
	})
}

func TestPartOfTheVolumeAtStagingOrTarget(t *testing.T) {
	eachFS(t, func(r rig) {
		Must(r, r.v.Stage())
		Run(r, "mount", "--mkdir", "--bind", r.v.Staging, r.v.Target)
		Refused(r, r.v.Publish(), mounter.TargetOccupied)
		Unmount(r, r.v.Target)
		Run(r, "mount", "--bind", r.v.Staging+"/data", r.v.Staging)
		Refused(r, r.v.Publish(), mounter.StagingOccupied)
	})
}

func TestCoverOfStagingDoesNotReachThePod(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Attributes["subdir"] = "."
		r.v.Up().Fill()
		Run(r, "mount", "-t", "tmpfs", "tmpfs", r.v.Staging)
		r.v.ShowsOwnData()
	})
}

func TestStagingRemountedReadOnly(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		for _, how := range []string{"remount,bind,ro", "remount,ro"} {
			Must(r, r.v.Unpublish())
			Run(r, "mount", "-o", how, r.v.Staging)
			Must(r, r.v.Publish())
			r.v.ShowsOwnData()
		}
		r.v.Down()
	})
}

func TestFilesystemShutDown(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		container := HoldIn(r, r.v.Target)
		Shutdown(r, r.v.Staging)
		report := r.v.Status()
		Equal(r, "status", report.Refusal.Reason, mounter.FilesystemDead)
		Equal(r, "the only check is the probe, which fails", len(report.Checks) == 1 && report.Checks[0].Name == "probe" && !report.Checks[0].OK, true)
		for range 2 {
			Refused(r, r.v.Publish(), mounter.FilesystemDead)
			Equal(r, "mounts of the dead filesystem", len(MountsUnder(r.node.Dir)), 0)
			Equal(r, "the target is sealed", errors.Is(TryWrite(r.v.Target+"/x", ""), unix.EPERM), true)
		}
		container.Kill()
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()

		Shutdown(r, r.v.Staging)
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()

		Shutdown(r, r.v.Staging)
		r.v.Down()
		Equal(r, "the device is free", r.disk.Free(), true)
		r.v.Up().ShowsOwnData()
	})
}

func TestTargetUnmounted(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		Unmount(r, r.v.Target)
		Equal(r, "a write to the bare target fails", errors.Is(os.Mkdir(r.v.Target+"/member", 0o700), unix.EPERM), true)
		Equal(r, "status", r.v.Status().Refusal.Reason, mounter.MountLost)
		spoilt := *r.v
		spoilt.Flags = []string{"bind"}
		Code(r, spoilt.Publish(), codes.Unavailable, "would bypass")
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()
		Unmount(r, r.v.Target)
		r.node.LoseRecords()
		r.v.Down()
	})
}

func TestPathLeadsToAnotherVolumesDisk(t *testing.T) {
	eachFS(t, func(r rig) {
		other := r.usedDisk("vol-b")
		r.v.LeadTo(other)
		other.Untouched(func() {
			Refused(r, r.v.Stage(), mounter.WrongDisk, "belongs to volume vol-b", "mountgate adopt vol-a --fs-uuid "+other.UUID())
			r.node.LoseRecords()
			Refused(r, r.v.Stage(), mounter.WrongDisk, "made for another volume")
		})
		r.v.LeadTo(r.disk)
		r.v.Up().Fill()

		// The same after staging, with the mount and without.
		r.v.LeadTo(other)
		other.Untouched(func() {
			Must(r, r.v.Unpublish())
			Refused(r, r.v.Publish(), mounter.WrongDisk)
			Unmount(r, r.v.Staging)
			Refused(r, r.v.Publish(), mounter.WrongDisk)
		})
		r.v.LeadTo(r.disk)
		Must(r, r.v.Publish())
		r.v.ShowsOwnData()
	})
}

func TestReplacedDiskReturns(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Down()
		r.node.MustCLI("forget", r.v.ID)
		r.v.LeadTo(NewDisk(r))
		r.v.Up().Down()
		r.v.LeadTo(r.disk)
		r.disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.WrongDisk, "another disk of this volume") })
	})
}

func TestDeviceInUseAsSomethingElse(t *testing.T) {
	eachFS(t, func(r rig) {
		claim, err := os.OpenFile(r.disk.Path, os.O_RDONLY|os.O_EXCL, 0)
		Must(r, err)
		r.disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.DeviceBusy) })
		Must(r, claim.Close())

		system := Dir(r)
		r.disk.Mkfs(r.fs).Mount(system)
		Refused(r, r.v.Stage(), mounter.DeviceBusy, system)
		r.v.Attributes["fsUUID"] = r.disk.UUID()
		Refused(r, r.v.Stage(), mounter.DeviceBusy, system)
		_, err = r.node.CLI("adopt", r.v.ID)
		Contains(r, err.Error(), "DeviceBusy")
	})
}

func TestCloneShowsItsData(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill().Down()
		clone := r.node.Volume("clone", r.fs, r.disk.Clone())
		r.v.Up()
		Refused(r, clone.Stage(), mounter.WrongDisk)
		Contains(r, r.node.MustCLI("adopt", "clone"), r.disk.UUID(), "Volume vol-a has the same UUID")
		clone.Up()
		Equal(r, "the clone's data", Read(r, clone.Target+"/whose"), "vol-a")
		Equal(r, "where it lies", Read(r, clone.Staging+"/data/whose"), "vol-a")
		// Both work side by side, although xfs sees one UUID twice.
		clone.Fill().ShowsOwnData()
		r.v.ShowsOwnData().Down()
		clone.ShowsOwnData().Down()
	})
}

func TestForeignDiskLayouts(t *testing.T) {
	eachFS(t, func(r rig) {
		r.disk.Mkfs(r.fs).With(func(root string) { WriteMember(r, root+"/var/etcd", "log") })
		r.disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.WrongDisk, "did not make") })
		r.v.Attributes["fsUUID"] = r.disk.UUID()
		Refused(r, r.v.Stage(), mounter.DataElsewhere, "var/etcd")
		Equal(r, "mounts", len(MountsUnder(r.node.Dir)), 0)
		r.v.Attributes["subdir"] = "typo"
		Refused(r, r.v.Stage(), mounter.DataElsewhere, `"typo" holds no member`)
		delete(r.v.Attributes, "subdir")
		Refused(r, r.v.Stage(), mounter.DataElsewhere, "subdir: .")
		r.node.MustCLI("adopt", r.v.ID, "--subdir", "var/etcd")
		Equal(r, "with the adopted subdirectory", Names(r, r.v.Up().Target), "member")
		r.v.Down().Attributes["subdir"] = "var"
		Must(r, r.v.Stage())
		Refused(r, r.v.Publish(), "MemberMissing") // etcd would no longer find it where it was
		r.v.Attributes["onLoss"] = "warn"
		Equal(r, "with the parameter", Names(r, r.v.Up().Target), "etcd")

		// An empty disk shows its root, also after etcd has made a subdirectory there.
		disk := NewDisk(r).Mkfs(r.fs)
		v := r.node.Volume("root", r.fs, disk)
		v.Attributes["fsUUID"] = disk.UUID()
		WriteMember(r, v.Up().Fill().Target+"/default.etcd", "log")
		v.Down().Up().ShowsOwnData()
	})
}

func TestSubdirCannotLeaveTheVolume(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Down()
		outside := Dir(r)
		r.disk.With(func(root string) { Must(r, os.Symlink(outside, root+"/out")) })
		r.v.Attributes["subdir"] = "out/x"
		Code(r, r.v.Stage(), codes.Unavailable, "out/x")
		Equal(r, "created outside", Names(r, outside), "")
	})
}

func TestSearchThatFailsStoresNoChoice(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.disk.Mkfs("ext4").With(func(root string) { WriteMember(t, root+"/data", "mine") })
	r.v.Attributes["fsUUID"] = r.disk.UUID()
	inode := strings.Fields(Run(t, "sh", "-c", `debugfs -R 'stat /data' "$0" 2>/dev/null`, r.disk.Path))[1]
	// A wrong checksum makes the directory unreadable, and is easily put right.
	Run(t, "debugfs", "-w", "-R", "sif <"+inode+"> checksum 1", r.disk.Path)
	Code(t, r.v.Stage(), codes.Unavailable, "look for etcd's member")
	_ = exec.Command("e2fsck", "-fy", r.disk.Path).Run() // it exits 1 for a repair
	Refused(t, r.v.Stage(), mounter.DataElsewhere, "subdir: .")
	r.v.Attributes["subdir"] = "."
	Equal(t, "the member", MemberIn(r.v.Up().Target+"/data"), "mine")
}
