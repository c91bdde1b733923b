package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestDataOnTheRootDisk(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	h := NewHost(t, disk)
	pod := Pod("v1", h.DataDir)
	h.Put(pod)
	etcd := StartEtcd(t, h.DataDir)
	Must(t, etcd.Put("k", "v"))
	disk.Untouched(func() {
		h.Fails("host --once", "DataOnRootDisk", "mountgate adopt etcd-main")
		h.Fails("adopt etcd-main", "etcd holds its WAL")
		etcd.Stop()
		h.Fails("host --once", "DataOnRootDisk")
		h.Do("adopt", "etcd-main", "--dry-run")
	})
	Equal(t, "the manifest", h.Entry(), "file of "+pod)
	Equal(t, "sealed directories", len(SealedUnder(h.Dir)), 0)

	Must(t, os.Symlink("member", h.DataDir+"/link"))
	Run(t, "chown", "-hR", "7:8", h.DataDir)
	before := Listing(t, h.DataDir)
	h.Start()
	Contains(t, h.Do("adopt", "etcd-main"), "copying: 100%", "comparing: 100%")
	Equal(t, "the copy", Listing(t, h.DataDir), before)
	Equal(t, "mounts", len(MountsUnder(h.DataDir)), 1)
	h.UntilEntry("link to " + pod)
	StartEtcd(t, h.DataDir).Expect(t, "k", "v")

	originals, _ := filepath.Glob(h.DataDir + ".before-mountgate-*")
	Equal(t, "the original", Listing(t, originals[0]), before)
	Equal(t, "status names it", Warns(h.Status(), "OriginalKept"), true)
	Must(t, os.RemoveAll(originals[0]))
	Equal(t, "status still names it", Warns(h.Status(), "OriginalKept"), false)
}

func TestAdoptOverwritesNothing(t *testing.T) {
	r := oneFS(t)
	Write(t, r.DataDir+"/member/wal/0.wal", "on the disk")
	r.Reboot()
	Run(t, "chattr", "-i", r.DataDir)
	Write(t, r.DataDir+"/member/wal/0.wal", "on the root disk")
	r.Fails("adopt etcd-main", "both")
	Equal(t, "mounts", len(MountsUnder(r.Dir)), 0)
	r.disk.With(func(root string) { Equal(t, "the disk", Read(t, root+"/data/member/wal/0.wal"), "on the disk") })
	Equal(t, "the root disk", Read(t, r.DataDir+"/member/wal/0.wal"), "on the root disk")
}

func TestAdoptOntoTooSmallADisk(t *testing.T) {
	t.Parallel()
	small := NewDiskOfSize(t, 16<<20)
	h := NewHost(t, small)
	Write(t, h.DataDir+"/member/wal/0.wal", string(make([]byte, 20<<20)))
	small.Untouched(func() { h.Fails("adopt etcd-main", "not enough space") })
	h.Fails("host --once", "DataOnRootDisk")
	Link(t, NewDisk(t).Path, h.Device)
	h.Do("adopt", "etcd-main")
	Equal(t, "the copy's size", len(Read(t, h.DataDir+"/member/wal/0.wal")), 20<<20)
}

func TestAdoptADiskWithData(t *testing.T) {
	t.Parallel()
	for _, fs := range Filesystems {
		for _, where := range []string{".", "var/etcd"} {
			disk := NewDisk(t).Mkfs(fs).With(func(root string) {
				etcd := StartEtcd(t, filepath.Join(root, where))
				Must(t, etcd.Put("k", where))
				etcd.Stop()
			})
			h := NewHost(t, disk)
			h.Put(Pod("v1", h.DataDir))
			disk.Untouched(func() { h.Fails("host --once", "WrongDisk", "mountgate adopt etcd-main") })
			Contains(t, h.Do("adopt", "etcd-main"), disk.UUID())
			h.Reboot()
			h.Do("host", "--once")
			Equal(t, "dataDir", Names(t, h.DataDir), "member")
			StartEtcd(t, h.DataDir).Expect(t, "k", where)
		}
	}
}

// Then only the intent says that this filesystem, which mountgate did not make, is the volume's.
func TestACopyToAnAdoptedDiskIsFinishedWithTheRecordLost(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t).Mkfs("ext4")
	h := NewHost(t, disk)
	WriteMember(t, h.DataDir, "mine")
	// The copy is in its place by the time that the original cannot be renamed.
	Run(t, "chattr", "+a", h.DataDir)
	t.Cleanup(func() { _ = exec.Command("chattr", "-a", h.DataDir).Run() })
	h.Fails("adopt etcd-main --fs-uuid "+disk.UUID(), "etcd is held down")
	Run(t, "chattr", "-a", h.DataDir)
	h.Reboot()
	Must(t, os.RemoveAll(h.StateDir+"/host/volumes"))

	another := NewDisk(t).Mkfs("ext4")
	Link(t, another.Path, h.Device)
	another.Untouched(func() { h.Fails("adopt etcd-main", "WrongDisk") })
	Link(t, disk.Path, h.Device)
	h.Do("adopt", "etcd-main")
	h.Reboot()
	h.Do("host", "--once")
	Equal(t, "the member", MemberIn(h.DataDir), "mine")
	Equal(t, "the filesystem", h.Status().FSUUID.String(), disk.UUID())
}

func TestRelease(t *testing.T) {
	eachFS(t, func(r rig) {
		r.Start()
		etcd := StartEtcd(r.t, r.DataDir)
		Must(r.t, etcd.Put("k", "v"))
		r.Fails("release etcd-main", "etcd holds its WAL")
		etcd.Stop()
		r.Do("release", "etcd-main")
		Equal(r.t, "mounts", len(MountsUnder(r.Dir)), 0)

		r.Reboot()
		Contains(r.t, r.Do("host", "--once"), "NOT gated")
		Equal(r.t, "status", r.Status().State, mounter.State("released"))
		Equal(r.t, "the manifest", r.Entry(), "file of "+r.v1)
		Equal(r.t, "mounts and seals", len(MountsUnder(r.Dir))+len(SealedUnder(r.Dir)), 0)
		etcd = StartEtcd(r.t, r.DataDir)
		etcd.Expect(r.t, "k", "v")
		Must(r.t, etcd.Put("k", "newer"))
		etcd.Stop()

		r.Do("adopt", "etcd-main", "--subdir", "second")
		Equal(r.t, "gated again", r.Entry(), "link to "+r.v1)
		StartEtcd(r.t, r.DataDir).Expect(r.t, "k", "newer")
	})
}

func TestReleaseWithoutTheDisk(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	r.Fails("release etcd-main", "out of reach")
	Equal(t, "dataDir is sealed", r.sealed(), true)
}
