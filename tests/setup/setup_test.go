package setup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func isThere(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func footprint(m *Member) string {
	return fmt.Sprint(m.Kubelet.Pid(), m.Entry(), isThere(m.Config), MountsUnder(m.Dir), SealedUnder(m.Dir))
}

// refuses runs a setup that must fail, and touch neither etcd nor the disk.
func refuses(m *Member, parts ...string) {
	m.T.Helper()
	before := footprint(m)
	m.Disk.Untouched(func() { m.Fails(strings.Join(m.Setup(), " "), parts...) })
	Equal(m.T, "the node after a refusal", footprint(m), before)
}

func isGated(m *Member) {
	m.T.Helper()
	for range 2 {
		Contains(m.T, m.Entry(), "link to")
		Equal(m.T, "the filesystem", m.Status().FSUUID.String(), m.Disk.UUID())
		Lacks(m.T, m.Says(), "Member", "Unfinished", "shut")
		m.Has("key", "first")
		m.PowerOff()
		m.Boot()
	}
}

func TestAClusterIsProtectedNodeByNode(t *testing.T) {
	q := quorum(t, QuorumOptions{Ungated: true, PKI: NewPKI(t), Prepare: func(m *Member) {
		m.User = 2379
		Must(m.T, os.MkdirAll(m.DataDir, 0o755))
		Must(m.T, os.Chown(m.DataDir, m.User, m.User))
	}})
	a, b, c := q.Three()
	writer, before, backups := q.StartWriter(), footprint(a), Dir(t)
	a.Disk.Untouched(func() {
		plan := a.Do(a.Setup("--dry-run", "--backup-dir", backups)...)
		Contains(t, plan, "onLoss: hold", "dir: "+backups, "will be FORMATTED", "will be copied", "etcd will be stopped")
		Lacks(t, plan, "WILL BE DOWN")
		a.Fails("setup --device "+a.Device+" --manifest "+a.Manifest, "add --yes")
	})
	Equal(t, "the node before a yes", footprint(a), before)

	for _, m := range []*Member{a, b, c} {
		Contains(t, m.Do(m.Setup("--backup-dir", backups)...), "fsync has a p99", "comparing: 100%", "serves from "+m.Device, m.DataDir+".before-mountgate-", "at every boot")
	}
	q.IsWhole(writer)

	before = footprint(a) + Read(t, a.Config)
	Contains(t, a.Do("setup", "--device", a.Disk.Path, "--backup-dir", backups), "set up already")
	a.Fails("setup "+b.Device, "mountgate setup --device "+b.Device)
	a.Fails("setup --device "+b.Device, "this node has its disk", a.Device)
	Contains(t, a.Do("setup"), "This node has its disk", a.Device, "mountgate status")
	a.Fails("setup --device "+a.Device+" --backup-dir /elsewhere", "the backup dir in", backups, "Change it there")
	Equal(t, "the node after a second run", footprint(a)+Read(t, a.Config), before)
	Contains(t, a.Do("backup", "etcd-main"), backups)
	isGated(a)
	a.Wipe()
	a.Fails(strings.Join(a.Setup(), " "), "MemberMissing")
	Lacks(t, a.Says(), "Unfinished")
	Lacks(t, a.Do("rejoin", "etcd-main", "--yes"), ".go:")
	q.IsWhole(writer)
}

func TestALostDiskNamesTheRejoin(t *testing.T) {
	const rejoin = "\n  mountgate rejoin etcd-main\n"
	a := quorum(t, QuorumOptions{}).Members[0]
	a.LoseDisk()
	Contains(t, a.Says(), "DiskBlank", rejoin)
	Lacks(t, a.Says(), "mountgate forget")
	a.Fails("host --once", "DiskBlank", rejoin)
	a.Fails(strings.Join(a.Setup("--dry-run"), " "), "DiskBlank", rejoin)
	Must(t, os.Remove(a.Device))
	Contains(t, a.Says(), "DeviceMissing", rejoin)
	a.Fails("rejoin etcd-main --yes", "DeviceMissing", "If it is dead, make a blank one the config's device")
}

func TestEachRefusalOfSetup(t *testing.T) {
	q := quorum(t, QuorumOptions{Ungated: true})
	a, _, c := q.Three()
	c.Kubelet.Off()
	q.Set("key", "first")
	refuses(a, "CannotSetUp", `member "c" does not serve`, "one node at a time")
	c.Kubelet.On()
	c.Has("key", "first")

	plug := func(disk *Disk) {
		a.Disk = disk
		Link(t, disk.Path, a.Device)
	}
	plug(NewDiskOfSize(t, 200<<20))
	refuses(a, "Use a larger disk")
	plug(NewDisk(t))
	Run(t, "dd", "if=/dev/zero", "of="+a.DataDir+"/ballast", "bs=1M", "count=200")
	refuses(a, "not enough space")
	Must(t, os.Remove(a.DataDir+"/ballast"))
	plug(NewDisk(t).Mkfs("ext4").With(func(root string) { Write(t, root+"/thesis", "someone's") }))
	refuses(a, "ext4 filesystem", "blkdiscard")
	plug(NewDisk(t))
	a.Disk.Poke(4096, []byte("raw data"))
	refuses(a, "Unrecognized")
	Link(t, a.Manifest, a.Device)
	refuses(a, "is no disk")

	plug(NewDisk(t))
	a.Fails(strings.Join(a.Setup("--backup-dir", a.DataDir+"/backups"), " "), "outside dataDir")
	a.Do(a.Setup("--dry-run")...)
}

func TestASlowDiskForALoneMember(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	slow := NewFaultyDisk(t)
	slow.Set(Slow)
	m.Disk = slow.Disk
	Link(t, slow.Path, m.Device)
	t.Cleanup(m.PowerOff)
	said := m.Do(m.Setup()...)
	Contains(t, said, "THE CLUSTER WILL BE DOWN", "fsync has a p99 of", "serves from")
	Equal(t, "the warnings of a slow disk", strings.Count(said, "too slow"), 1)
	m.Has("key", "first")
}

func TestSetupPutsEverythingBack(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	manifest := m.Entry()
	m.Kubelet.Refuse(true)
	m.Fails(strings.Join(m.Setup("--timeout", "1s"), " "), "etcd does not serve", "Everything is back as it was")
	left, _ := filepath.Glob(m.DataDir + ".*")
	Equal(t, "the node", fmt.Sprint(m.Entry(), isThere(m.Config), MountsUnder(m.Dir), SealedUnder(m.Dir), left), manifest+"false [] [] []")
	m.Kubelet.Refuse(false)
	m.Has("key", "first")
	m.Disk = NewDisk(t)
	Link(t, m.Disk.Path, m.Device)
	m.Do(m.Setup()...)
	isGated(m)
}

func TestASecondSetupFinishesTheMoveOfTheFirst(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	// The copy is in its place by the time that the original cannot be renamed.
	Run(t, "chattr", "+a", m.DataDir)
	t.Cleanup(func() { _ = exec.Command("chattr", "-a", m.DataDir).Run() })
	for range 2 {
		m.Fails(strings.Join(m.Setup(), " "), "etcd is held down", "mountgate setup etcd-main")
		Contains(t, m.Says(), "MoveUnfinished")
	}
	m.Fails("host --once", "MoveUnfinished")
	Contains(t, m.Says(), "etcd was held, because a command has not finished")
	Run(t, "chattr", "-a", m.DataDir)
	m.Do(m.Setup()...)
	isGated(m)
}

func TestSetupNeverGoesBackToAnOlderCopy(t *testing.T) {
	q := quorum(t, QuorumOptions{Ungated: true, Size: 2})
	a, b := q.Members[0], q.Members[1]
	// It starts again only once its peer is gone, so it writes to its log and cannot serve.
	a.Kubelet.Refuse(true)
	running := Start(t, a.Command(a.Setup("--timeout", "8s")...))
	Eventually(t, "the stop", func() error { return Expect(a.Kubelet.Pid(), 0) })
	b.Kubelet.Off()
	a.Kubelet.On()
	Equal(t, "the exit code", running.Wait(), 75)
	Contains(t, running.Log(), "nothing is put back", "etcd's log", "mountgate setup etcd-main")
	Contains(t, a.Says(), ": open", "RecoveryUnfinished")
	b.Kubelet.On()
	Contains(t, a.Do("setup", "etcd-main", "--yes"), "serves from")
	isGated(a)
}

// These change /etc, so they run alone.

func TestADiskIsTakenOver(t *testing.T) {
	for _, fs := range Filesystems {
		t.Run(fs, func(t *testing.T) {
			m := NewQuorum(t, QuorumOptions{Ungated: true, Size: 1, Prepare: func(m *Member) { m.MountByFstab(fs) }}).Members[0]
			unit := "/etc/systemd/system/" + strings.NewReplacer("-", `\x2d`, "/", "-").Replace(m.DataDir[1:]) + ".mount"
			Write(t, unit, "[Mount]\n")
			Write(t, m.DataDir+"/beside", "kept")

			shell := exec.Command("sleep", "1h")
			shell.Dir = m.DataDir
			holder := Start(t, shell)
			m.Fails(strings.Join(m.Setup(), " "), "fuser", "Everything is back as it was")
			m.Has("key", "first")
			Lacks(t, Read(t, "/etc/fstab"), "mountgate mounts")
			holder.Kill()

			Contains(t, m.Do(m.Setup()...), "will be taken over", "serves from")
			Contains(t, Read(t, "/etc/fstab"), "# etcd\r\n# mountgate mounts this now: "+m.Device)
			Equal(t, "the mount unit", isThere(unit), false)
			Lacks(t, m.Says(), "etcd was held")
			isGated(m)
			Equal(t, "the file beside the member", Read(t, m.DataDir+"/beside"), "kept")
		})
	}
}

func TestTheDisksThatCouldServe(t *testing.T) {
	m := NewQuorum(t, QuorumOptions{Ungated: true, Size: 1, Prepare: func(m *Member) { m.MountByFstab("ext4") }}).Members[0]
	blank, small, foreign, mounted := NewDisk(t), NewDiskOfSize(t, 16<<20), NewDisk(t).Mkfs("xfs"), NewDisk(t).Mkfs("ext4")
	mounted.Mount(Dir(t))
	// Only these are seen, and the blank one has a stable name.
	const ownDisks = `mount -t tmpfs tmpfs /sys/class/block && mount -t tmpfs tmpfs "$0" && mkdir -p "$0/disk/by-id" && cp -a /dev/null $DISKS "$0" &&
for disk in $DISKS; do ln -s "/sys/block/${disk##*/}" /sys/class/block; done && ln -s "${DISKS%% *}" "$0/disk/by-id/nvme-blank" && mount --bind "$0" /dev && exec "$@"`
	run := func(args ...string) string {
		disks := "DISKS=" + strings.Join([]string{blank.Path, small.Path, foreign.Path, mounted.Path, m.Disk.Path}, " ")
		return strings.Join(strings.Fields(Run(t, "env", append([]string{disks, "unshare", "--mount", "sh", "-c", ownDisks, Dir(t)}, m.Command(args...).Args...)...)), " ")
	}
	Contains(t, run("setup", "--manifest", m.Manifest), "nvme-blank 320 MiB no etcd has a disk of its own", m.Disk.Path+" 1.0 GiB yes etcd is on it")
	m.Fails("setup --manifest "+m.Manifest+" --device "+blank.Path, "Name the disk that etcd is on")

	m.Kubelet.Off()
	Unmount(t, m.DataDir)
	for _, disk := range []*Disk{blank, m.Disk} {
		m.Fails("setup --manifest "+m.Manifest+" --device "+disk.Path, "is set to mount a disk on "+m.DataDir)
	}
	Write(t, "/etc/fstab", "")
	m.Disk.Untouched(func() { m.Fails(strings.Join(m.Setup(), " "), "holds an etcd's data", "mount it where it belongs") })
	Contains(t, run("setup", "--manifest", m.Manifest), "/dev/disk/by-id/nvme-blank 320 MiB yes it is blank", small.Path+" 16 MiB no it is too small",
		foreign.Path+" 320 MiB no it holds an xfs", mounted.Path+" 320 MiB no it is mounted at", "mountgate setup --device")
	Contains(t, run("setup", "--manifest", m.Manifest, "--device", blank.Path, "--dry-run"), "device: /dev/disk/by-id/nvme-blank")
}

// usualPlaces runs setup with no --config and no --state-dir, on a /var/lib of its own.
func usualPlaces(t *testing.T) func(args ...string) string {
	Run(t, "mount", "--bind", "--make-private", Dir(t), "/var/lib")
	Run(t, "cp", "-rT", Root()+"/deploy/host", "/usr/share/mountgate")
	t.Cleanup(func() {
		UnmountUnder("/var/lib")
		Run(t, "sh", "-c", "rm -rf /etc/mountgate /etc/kubernetes /etc/systemd/system/etcd* /etc/systemd/system/k3s* /etc/systemd/system/rke2*")
	})
	return func(args ...string) string {
		out, _ := exec.Command(Binary(), append([]string{"setup", "--yes"}, args...)...).CombinedOutput()
		return string(out)
	}
}

func TestSetupBeforeKubeadm(t *testing.T) {
	setup, disk := usualPlaces(t), NewDisk(t)
	stray := StartEtcd(t, Dir(t))
	Contains(t, setup("--device", disk.Path), "what starts it is not known")
	stray.Stop()
	Write(t, "/var/lib/etcd/notes", "")
	Contains(t, setup("--device", disk.Path), "a mount would hide")
	Must(t, os.Remove("/var/lib/etcd/notes"))
	Contains(t, setup("--device", disk.Path), "manifest: /etc/kubernetes/manifests/etcd.yaml", "run kubeadm init or join now")
	Equal(t, "under etcd's directory", Run(t, "findmnt", "-fno", "SOURCE", "/var/lib/etcd"), disk.Path+"[/data]")
	Contains(t, setup("--device", disk.Path), "set up already")
}

func TestSetupFindsAUnit(t *testing.T) {
	for unit, c := range map[string]struct{ start, dataDir, etcdDir string }{
		"etcd":        {"/usr/bin/etcd --data-dir /var/lib/etcd/default", "/var/lib/etcd", "/default"},
		"k3s":         {"/usr/local/bin/k3s server", "/var/lib/rancher/k3s/server/db", "/etcd"},
		"rke2-server": {"/usr/local/bin/rke2 server", "/var/lib/rancher/rke2/server/db", "/etcd"},
	} {
		t.Run(unit, func(t *testing.T) {
			setup, disk := usualPlaces(t), NewDisk(t)
			Write(t, "/etc/systemd/system/"+unit+".service", "[Service]\nExecStart="+c.start+"\n")
			Seed(t, c.dataDir+c.etcdDir, "kept")
			Write(t, "/etc/kubernetes/manifests/etcd.yaml", Pod("v1", "/var/lib/other"))
			plan := setup("--device", disk.Path, "--dry-run")
			Contains(t, plan, unit+".service will get a drop-in")
			Equal(t, "a word on its own snapshots", strings.Contains(plan, c.dataDir+"/snapshots"), unit != "etcd")
			WriteMember(t, "/var/lib/other", "another")
			Contains(t, setup("--device", disk.Path), "choose one with --manifest or --unit")

			Contains(t, setup("--device", disk.Path, "--unit", unit), "dataDir: "+c.dataDir+"\n", "Set up", "Start this now, and at every boot")
			Contains(t, Read(t, "/etc/systemd/system/"+unit+".service.d/etcd-gate.conf"), "--until-open")
			Equal(t, "under etcd's directory", Run(t, "findmnt", "-fno", "SOURCE", c.dataDir), disk.Path+"[/data]")
			Serves(t, c.dataDir+c.etcdDir, "kept")
			Equal(t, "no etcd starts while the daemon is stopped", isShutWhenTheDaemonStops(t), unit == "rke2-server")
		})
	}
}

func isShutWhenTheDaemonStops(t *testing.T) bool {
	metrics := fmt.Sprint("127.0.0.1:", Port())
	daemon := Start(t, exec.Command(Binary(), "host", "--metrics-address", metrics))
	Eventually(t, "an open gate", func() error {
		return Expect(HasSeries(metrics, `mountgate_volume_state{state="open",volume="etcd-main"} 1`), true)
	})
	Equal(t, "the daemon's exit code", daemon.Stop(), 0)
	status, _ := exec.Command(Binary(), "status").CombinedOutput()
	Run(t, Binary(), "host", "--once")
	return strings.Contains(string(status), "GateStopped")
}

func TestADiskThatCannotBeTakenOver(t *testing.T) {
	setup, disk := usualPlaces(t), NewDisk(t).Mkfs("ext4")
	disk.Mount("/var/lib/etcd")
	Write(t, "/var/lib/etcd/thesis", "someone's")
	const service = "[Service]\nExecStart=/usr/bin/etcd --data-dir /var/lib/etcd\n"
	Write(t, "/etc/systemd/system/etcd.service", service)
	Contains(t, setup("--device", disk.Path), `files such as "thesis"`)
	Seed(t, "/var/lib/etcd", "kept")
	Write(t, "/etc/systemd/system/etcd.service", "[Unit]\nRequires=network.target var-lib-etcd.mount\n"+service)
	Contains(t, setup("--device", disk.Path), "requires var-lib-etcd.mount")
	Equal(t, "under etcd's directory", Run(t, "findmnt", "-fno", "SOURCE", "/var/lib/etcd"), disk.Path)
}
