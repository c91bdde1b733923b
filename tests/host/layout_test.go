package host

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// Every path that etcd used shows the same files afterwards, or nothing is changed.
// The manual's own commands run on each real layout in tests/manual.

func diskWith(t T, fs string, members ...string) *Disk {
	return NewDisk(t).Mkfs(fs).With(func(root string) {
		for _, path := range members {
			WriteMember(t, filepath.Join(root, path), path)
		}
	})
}

func TestAdoptAsksWhereItCannotKnow(t *testing.T) {
	t.Parallel()
	for _, fs := range Filesystems {
		for _, where := range []string{"default", "etcd", "data", "data/token"} {
			disk := diskWith(t, fs, where)
			h := NewHost(t, disk)
			Must(t, os.MkdirAll(h.DataDir, 0o755))
			disk.Untouched(func() {
				h.Fails("adopt etcd-main", "DataElsewhere", `"`+where+`"`, "--subdir .  # etcd will find its member in "+h.DataDir+"/"+where)
				h.Fails("adopt etcd-main --subdir typo", "DataElsewhere", "start empty")
				Contains(t, h.Do("adopt", "etcd-main", "--subdir", ".", "--dry-run"), "etcd will find it in "+h.DataDir+"/"+where+".")
			})
			h.Fails("host --once", "WrongDisk")
			h.Do("adopt", "etcd-main", "--subdir", ".")
			h.Reboot()
			h.Do("host", "--once")
			Equal(t, "the member", MemberIn(h.DataDir+"/"+where), where)
			Equal(t, "it warns of a loss", WarnsOfLoss(h.Status()), false)
		}
	}
}

func TestAdoptRefusesAFlagThatEtcdsPathContradicts(t *testing.T) {
	t.Parallel()
	disk := diskWith(t, "ext4", "default")
	h := NewHost(t, disk)
	h.Put(PodWith("v1", h.DataDir, "--data-dir=/var/lib/etcd/default"))
	disk.Untouched(func() {
		h.Fails("adopt etcd-main --subdir default", "start empty", "--subdir .")
		h.Put(PodWith("v1", h.DataDir, "--data-dir=/var/lib/etcd/other"))
		h.Fails("adopt etcd-main", "DataElsewhere", `it lies in "default"`)
	})
}

func TestAdoptOfADiskThatWasMountedBelowDataDir(t *testing.T) {
	t.Parallel()
	disk := diskWith(t, "ext4", ".")
	h := NewHost(t, disk)
	disk.Mount(h.DataDir + "/default")
	h.Fails("adopt etcd-main", "a mount inside dataDir")
	Unmount(t, h.DataDir+"/default")
	disk.Untouched(func() { h.Fails("adopt etcd-main", "not certain") })
}

func TestMemberBehindALinkInDataDirIsNotHidden(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	WriteMember(t, h.Dir+"/elsewhere", "mine")
	Link(t, h.Dir+"/elsewhere", h.DataDir+"/default")
	h.Fails("host --once", "DataOnRootDisk")
	h.Do("adopt", "etcd-main")
	Equal(t, "the member", MemberIn(h.DataDir+"/default"), "mine")
}

func TestMemberOnAnotherMountIsNotCovered(t *testing.T) {
	t.Parallel()
	blank := NewDisk(t)
	h := NewHost(t, blank)
	diskWith(t, "ext4", ".").Mount(h.DataDir)
	blank.Untouched(func() {
		h.Fails("host --once", "would leave etcd with nothing")
		h.Fails("adopt etcd-main", "would leave etcd with nothing")
	})
}

func TestChangedSubdirHidesNoMember(t *testing.T) {
	r := oneFS(t)
	WriteMember(t, r.DataDir+"/default", "mine")
	r.Put(PodWith("v1", r.DataDir, "--data-dir=/var/lib/etcd/default"))
	r.Do("host", "--once")
	for _, subdir := range []string{"date", "data/default"} {
		r.Reboot()
		r.Configure("    subdir: " + subdir)
		r.Fails("host --once", "DataElsewhere", `"data/default"`)
		Equal(t, "dataDir is sealed", r.sealed(), true)
		Equal(t, "the manifest", r.Entry(), "absent")
	}
	r.Configure()
	r.Do("host", "--once")
	Equal(t, "the member", MemberIn(r.DataDir+"/default"), "mine")
	Equal(t, "the disk's root", Names(t, r.Staging), "data lost+found mountgate-manifests")
}

func TestFormerDataDirStaysSealed(t *testing.T) {
	r := oneFS(t)
	WriteMember(t, r.DataDir, "mine")
	former := rig{Host: new(*r.Host)}
	r.DataDir += "-new"
	r.Configure()
	r.Put(Pod("v1", r.DataDir))
	for range 2 {
		r.Do("host", "--once")
		Equal(t, "the former dataDir is sealed", former.sealed(), true)
		Equal(t, "the member", MemberIn(r.DataDir), "mine")
		r.Reboot()
	}
	r.Do("host", "--once")
	r.Do("release", "etcd-main")
	Equal(t, "it is sealed after a release", former.sealed(), true)
	Contains(t, r.Says(), "SealKept", "chattr -i "+former.DataDir)
}

func TestAdoptOfAnEmptyDiskWarns(t *testing.T) {
	r := oneFS(t).warning()
	Seed(t, r.DataDir, "kept")
	r.Do("host", "--once")
	r.Reboot()
	Run(t, "mkfs.ext4", "-qF", r.disk.Path)
	r.Fails("host --once", "WrongDisk", "attach that one")
	r.disk.Untouched(func() { r.Fails("adopt etcd-main", "holds no member", "--fs-uuid") })
	Contains(t, r.Do("adopt", "etcd-main", "--fs-uuid", r.disk.UUID()), "holds no member", "EMPTY")
	StartEtcd(t, r.DataDir).Kill()
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), true)
}

func TestEmptyStartAfterForgetWarns(t *testing.T) {
	r := oneFS(t).warning()
	Seed(t, r.DataDir, "kept")
	r.Do("host", "--once")
	r.Reboot()
	Link(t, NewDisk(t).Path, r.Device)
	r.Do("forget", "etcd-main")
	r.Do("host", "--once")
	Contains(t, r.Says(), "MemberMissing")
	StartEtcd(t, r.DataDir)
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), true)
}

func TestLeftoverMountIsNamed(t *testing.T) {
	t.Parallel()
	disk := diskWith(t, "ext4", "etcd")
	h := NewHost(t, disk)
	above := filepath.Dir(h.DataDir)
	disk.Mount(above)
	h.Fails("host --once", "LeftoverMount", "umount "+above+" && mountgate adopt etcd-main --subdir etcd")
	Unmount(t, above)
	h.Do("adopt", "etcd-main")
	h.Reboot()
	disk.Mount(above)
	for _, command := range []string{"host --once", "adopt etcd-main"} {
		h.Fails(command, "LeftoverMount", "umount "+above)
	}
	Equal(t, "seals on the disk", len(SealedUnder(above)), 0)
	Unmount(t, above)
	h.Do("host", "--once")
	Equal(t, "the member", MemberIn(h.DataDir), "etcd")
}

// The data has moved into data/, so the old fstab line would show etcd a root with no member.
func TestLeftoverMountOnDataDirHoldsEtcd(t *testing.T) {
	t.Parallel()
	disk := diskWith(t, "ext4", ".")
	h := NewHost(t, disk)
	h.Do("adopt", "etcd-main")
	h.Reboot()
	disk.Mount(h.DataDir)
	h.Put(Pod("v1", h.DataDir))
	h.Fails("host --once", "TargetOccupied", "/etc/fstab")
	Equal(t, "the manifest", h.Entry(), "absent")
}

func TestTwoCopiesAreCompared(t *testing.T) {
	t.Parallel()
	for _, newer := range []string{"disk", "root"} {
		r := newRig(t, "ext4")
		Seed(t, r.DataDir, "old")
		Run(t, "cp", "-a", r.DataDir, r.Dir+"/copy")
		Seed(t, map[string]string{"disk": r.DataDir, "root": r.Dir + "/copy"}[newer], "new")
		r.Reboot()
		Run(t, "chattr", "-i", r.DataDir)
		Must(t, os.Rename(r.Dir+"/copy/member", r.DataDir+"/member"))
		var out string
		r.disk.Untouched(func() { out, _ = r.Try("adopt", "etcd-main") })
		Contains(t, out, "both "+r.DataDir+" (term ", `"data" on `+r.Device+" (term ")
		cures := regexp.MustCompile(`run:\n  (.*)`).FindStringSubmatch(out)
		Lacks(t, cures[1], "run:")
		Run(t, "sh", "-ec", `mountgate() { "$0" "$@" --config `+r.Config+` --state-dir `+r.StateDir+`; }; `+cures[1], Binary())
		Equal(t, "the gate", r.Status().State, "open")
		Serves(t, r.DataDir, "new")
	}
}

func TestSwappedDisks(t *testing.T) {
	t.Parallel()
	var rigs []rig
	for _, name := range []string{"a", "b"} {
		r := newRig(t, "ext4")
		Seed(t, r.DataDir, name, "--initial-cluster-token", name)
		r.Do("host", "--once")
		rigs = append(rigs, r)
	}
	a, own, other := rigs[0], rigs[0].Status().Member.MemberID, rigs[1].Status().Member.MemberID
	a.Reboot()
	rigs[1].Reboot()
	Link(t, rigs[1].disk.Path, a.Device)
	rigs[1].disk.Untouched(func() {
		a.Fails("host --once", "WrongDisk", "changed. This volume's data is on the expected disk", "--dry-run")
		a.Fails("adopt etcd-main", "Attach this node's own disk")
		Contains(t, a.Do("adopt", "etcd-main", "--fs-uuid", rigs[1].disk.UUID(), "--dry-run"), "holds member "+other, "not this node's, which is member "+own)
	})
}

func TestReleaseCopiesWhatEtcdSaw(t *testing.T) {
	r := oneFS(t)
	WriteMember(t, r.DataDir+"/default", "mine")
	r.Put(PodWith("v1", r.DataDir, "--data-dir=/var/lib/etcd/default"))
	r.Do("host", "--once")
	r.Configure("    subdir: data/default")
	r.Fails("adopt etcd-main --dry-run", "DataElsewhere")
	r.Do("release", "etcd-main")
	Equal(t, "the member", MemberIn(r.DataDir+"/default"), "mine")
}
