package proof

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// hostModel is a node whose etcd has a member, and an operator who tries our commands in any order.
type hostModel struct {
	*Host
	disk  *Disk
	wrong []*Disk
	// pooled is the CSI volume whose disk the host has adopted, or nil.
	pooled *Volume
	etcdAt string // etcd's directory below dataDir
	writes int
	// misled and forgetful never meet: a node with no record knows no better than its config.
	misled, forgetful bool
}

// TestHostModel: no sequence of our commands leaves etcd able to start without the member that it had.
func TestHostModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := newHostModel(t)
		sums := m.wrong[0].Sum()
		t.Repeat(map[string]func(*rapid.T){
			"":              m.kubelet,
			"pass":          m.pass,
			"pass again":    m.pass,
			"adopt":         m.adopt,
			"adopt again":   m.adopt,
			"release":       func(t *rapid.T) { m.try(t, "release", "etcd-main") },
			"delete volume": m.deleteVolume,
			"reboot":        func(*rapid.T) { m.Reboot() },
			"mislead":       m.mislead,
			"mistype":       func(t *rapid.T) { m.Configure("    subdir: " + drawSubdir(t)) },
			"heal":          m.heal,
			"lose records":  m.loseRecords,
			"stop etcd":     func(*rapid.T) { _ = os.Rename(m.Manifest, m.away()) },
			"start etcd":    m.startEtcd,
		})
		m.comesBack(t)
		Equal(t, "another's disk", m.wrong[0].Sum(), sums)
	})
}

func newHostModel(t *rapid.T) *hostModel {
	m := &hostModel{disk: NewDiskOfSize(t, 32<<20), etcdAt: rapid.SampledFrom([]string{".", "default", "data"}).Draw(t, "etcd's directory")}
	m.Host = NewHost(t, m.disk)
	Must(t, os.Mkdir(m.StateDir, 0o700))
	m.wrong = []*Disk{smallDisk(t).Mkfs("ext4").With(func(root string) { WriteMember(t, root, "another's") }), smallDisk(t), nil}
	Write(t, m.away(), PodWith("v1", m.DataDir, "--data-dir="+filepath.Join("/var/lib/etcd", m.etcdAt)))
	switch start := rapid.SampledFrom([]string{"root disk", "pool", "own disk", "own disk, above"}).Draw(t, "start"); start {
	case "root disk":
		m.write(t, m.DataDir)
		Must(t, os.Rename(m.away(), m.Manifest))
	case "pool":
		n := NewNode(t, "--disk", m.Device)
		n.StateDir = m.StateDir
		n.Restart()
		var err error
		m.pooled, err = n.Create("a", "", 1, map[string]string{"pool": "disks"})
		Must(t, err)
		m.write(t, m.pooled.Up().Target)
		m.pooled.Down()
		m.Do("adopt", "etcd-main")
	default:
		subdir := map[string]string{"own disk": ".", "own disk, above": "etcd"}[start]
		m.disk.Mkfs("ext4").With(func(root string) { m.write(t, filepath.Join(root, subdir)) })
	}
	return m
}

func (m *hostModel) away() string { return m.Dir + "/kubernetes/etcd.yaml" }

func (m *hostModel) write(t *rapid.T, dataDir string) {
	m.writes++
	WriteMember(t, filepath.Join(dataDir, m.etcdAt), fmt.Sprint("write ", m.writes))
}

// runEtcd is the invariant. Each run changes the member, so that an old copy shows too.
func (m *hostModel) runEtcd(t *rapid.T) {
	Equal(t, "the member that etcd starts on", MemberIn(filepath.Join(m.DataDir, m.etcdAt)), fmt.Sprint("write ", m.writes))
	m.write(t, m.DataDir)
}

func (m *hostModel) kubelet(t *rapid.T) {
	if m.CanStart() {
		m.runEtcd(t)
	}
}

// try runs a command, which may refuse, and half the time is killed on its way.
func (m *hostModel) try(t *rapid.T, args ...string) bool {
	if rapid.Bool().Draw(t, "killed") {
		return runTrapped(t, &Trap{}, rapid.IntRange(1, 15).Draw(t, "tens")*10-rapid.IntRange(0, 9).Draw(t, "ones"), m.Command(args...))
	}
	out, ok := m.Try(args...)
	t.Log(out)
	return ok
}

// pass also plays systemd, which starts etcd once a pass succeeds.
func (m *hostModel) pass(t *rapid.T) {
	if m.try(t, "host", "--once") {
		m.runEtcd(t)
	}
}

// startEtcd does as the manual says: the manifest goes back only after a pass that succeeds.
func (m *hostModel) startEtcd(t *rapid.T) {
	if _, err := os.Lstat(m.Manifest); err != nil && m.try(t, "host", "--once") && !strings.Contains(m.Says(), "released") {
		_ = os.Rename(m.away(), m.Manifest)
	}
}

func drawSubdir(t *rapid.T) string {
	return rapid.SampledFrom([]string{"data", "date", "etcd", "default", "data/default", "data/data"}).Draw(t, "subdir")
}

func (m *hostModel) adopt(t *rapid.T) {
	m.try(t, append([]string{"adopt", "etcd-main"}, [][]string{nil, nil, {"--subdir", "."}, {"--subdir", drawSubdir(t)}}[rapid.IntRange(0, 3).Draw(t, "flag")]...)...)
}

func (m *hostModel) deleteVolume(t *rapid.T) {
	if m.pooled != nil && !m.forgetful {
		t.Log(m.pooled.Delete())
	}
}

func (m *hostModel) mislead(t *rapid.T) {
	// Until it has adopted a disk, the node knows no better than the config.
	if m.Status().Subdir == "" || m.forgetful {
		return
	}
	if wrong := m.wrong[rapid.IntRange(0, 2).Draw(t, "disk")]; wrong == nil {
		_ = os.Remove(m.Device)
	} else {
		Link(t, wrong.Path, m.Device)
		m.misled = true
	}
}

func (m *hostModel) heal(t *rapid.T) {
	Link(t, m.disk.Path, m.Device)
	m.Configure()
	m.misled = false
}

func (m *hostModel) loseRecords(t *rapid.T) {
	if !m.misled {
		Must(t, os.RemoveAll(m.StateDir+"/host/volumes"))
		m.forgetful = true
	}
}

// comesBack: once the faults are gone, the commands that the refusals name bring etcd back.
func (m *hostModel) comesBack(t *rapid.T) {
	m.heal(t)
	var said string
	for range 3 {
		out, open := m.Try("host", "--once")
		if said += out; open {
			m.runEtcd(t)
			return
		}
		command := "adopt"
		if strings.Contains(out, "mountgate release") {
			command = "release"
		}
		out, _ = m.Try(command, "etcd-main")
		// Only the record said that an unfinished format was the gate's.
		if said += out; m.forgetful && strings.Contains(out, "blkdiscard -z "+m.Device) {
			Run(t, "blkdiscard", "-z", m.Device)
		}
	}
	t.Fatalf("etcd has not come back:\n%s", said)
}
