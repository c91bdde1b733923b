package setup

import (
	"strings"
	"syscall"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAPeerFailsWhileTheDiskIsFormatted(t *testing.T) {
	q := quorum(t, QuorumOptions{Ungated: true})
	a, _, c := q.Three()
	disk := NewFaultyDisk(t)
	Link(t, disk.Path, a.Device)
	before := footprint(a)

	disk.Set(WritesHang)
	running := Start(t, a.Command(a.Setup()...))
	Eventually(t, "the format", func() error { return Expect(strings.Contains(running.Log(), "Formatting"), true) })
	c.Kubelet.Off()
	q.Set("key", "without c")
	disk.Set(Healthy)
	Equal(t, "the exit code", running.Wait(), 1)
	Contains(t, running.Log(), `member "c" does not serve`, "Everything is back as it was")
	Equal(t, "the node", footprint(a), before)
}

func TestAnEtcdThatHangsIsNotMoved(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	Must(t, syscall.Kill(m.Kubelet.Pid(), syscall.SIGSTOP))
	refuses(m, "CannotSetUp", "no member answers")
}

func TestSetupLeavesAPausedVolumeAlone(t *testing.T) {
	m := quorum(t, QuorumOptions{Size: 1}).Members[0]
	m.Do("pause", "etcd-main")
	m.Fails("setup etcd-main --yes", "is paused", "mountgate resume etcd-main")
}

// This changes /etc, so it runs alone.
func TestADiskThatIsMountedTwice(t *testing.T) {
	m := NewQuorum(t, QuorumOptions{Ungated: true, Size: 1, Prepare: func(m *Member) { m.MountByFstab("ext4") }}).Members[0]
	elsewhere := Dir(t)
	m.Disk.Mount(elsewhere)
	before := footprint(m)
	m.Fails(strings.Join(m.Setup("--backup-dir", elsewhere+"/backups"), " "), "on etcd's own disk")
	m.Fails(strings.Join(m.Setup(), " "), elsewhere, "not just once")
	Equal(t, "the node", footprint(m), before)
}

func TestNoBackupHasFailedWhileSetupWaitsForEtcd(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	m.Kubelet.Refuse(true)
	running := Start(t, m.Command(m.Setup("--backup-dir", Dir(t))...))
	Eventually(t, "the move", func() error { return Expect(strings.Contains(running.Log(), "comparing: 100%"), true) })
	Eventually(t, "the gate", func() error { return Expect(strings.Contains(m.Says(), ": open"), true) })
	m.Fails("backup etcd-main")
	Lacks(t, m.Says(), "BackupFailed")
	m.Kubelet.On()
	Equal(t, "the exit code", running.Wait(), 0)

	m.Kubelet.Off()
	m.Fails("backup etcd-main")
	Contains(t, m.Says(), "BackupFailed")
}
