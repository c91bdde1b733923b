package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// layouts are where real installers keep a member.
var layouts = map[string]struct{ unit, dataDir, below, fs string }{
	"kubeadm":  {"kubelet", "/var/lib/etcd", ".", "ext4"},
	"debian":   {"etcd", "/var/lib/etcd", "default", "xfs"},
	"k3s":      {"k3s", "/var/lib/rancher/k3s/server/db", "etcd", "ext4"},
	"bitnami":  {"kubelet", "/var/lib/bitnami/etcd", "data", "xfs"},
	"gardener": {"kubelet", "/var/lib/gardener/data", "new.etcd", "ext4"},
	"kops":     {"etcd", "/var/lib/kops/main", "data/Zm9vYmFy", "xfs"},
}

// places are where the disk that etcd has already is mounted.
var places = map[string]func(m *machine) (mountpoint string){
	"root-disk": nil,
	"at":        func(m *machine) string { return m.dataDir },
	"above": func(m *machine) string {
		if filepath.Dir(m.dataDir) == "/var/lib" { // as Cluster API has it
			m.dataDir, m.etcdDir = "/var/lib/etcddisk/etcd", "/var/lib/etcddisk"+m.etcdDir[len("/var/lib"):]
			m.env = append(m.env, "DATA="+m.dataDir)
		}
		return filepath.Dir(m.dataDir)
	},
	"behind-a-link": func(m *machine) string {
		Link(m, "/var/lib/disk/etcd", m.dataDir)
		return "/var/lib/disk"
	},
}

func (m *machine) mountByFstab(disk *Disk, fs, mountpoint string) {
	Write(m, "/etc/fstab", fmt.Sprintf("# etcd\n%s\t%s %s defaults 0 0\n", m.disk, mountpoint, fs))
	Must(m, os.MkdirAll(mountpoint, 0o755))
	disk.Mkfs(fs)
	Run(m, "mount", "-a")
	Must(m, os.MkdirAll(Run(m, "realpath", "-m", m.dataDir), 0o755))
}

// kind is the manual's word for what starts etcd.
func (m *machine) kind() string {
	if m.isPod() {
		return "a static pod"
	}
	return "a systemd etcd"
}

// servesAndWrites starts etcd, which must have the last value, and leaves it a new one.
func (m *machine) servesAndWrites(last, next string) {
	m.Helper()
	m.start()
	m.etcd.Expect(m, "key", last)
	Must(m, m.etcd.Put("key", next))
}

func TestEveryLayoutIsAdoptedRebootedAndReleased(t *testing.T) {
	for name, layout := range layouts {
		for place, mountpointOf := range places {
			t.Run(name+"/"+place, func(t *testing.T) {
				m, disk := newMachine(t, layout.unit, layout.dataDir, filepath.Join(layout.dataDir, layout.below)), NewDiskOfSize(t, 512<<20)
				Link(t, disk.Path, m.disk)
				adopt := "2. Adopt from the root disk"
				if mountpointOf != nil {
					adopt = "2. Adopt a disk that etcd has already"
					m.mountByFstab(disk, layout.fs, mountpointOf(m))
				}
				m.declare()
				if name == "k3s" {
					Seed(t, m.etcdDir+"-old-1700000000", "set aside by a cluster reset")
				}
				m.servesAndWrites("", "ungated")

				m.follow("by-hand.md", "Install")
				for _, step := range []string{"1. Stop " + m.kind(), adopt, "3. Start " + m.kind()} {
					m.follow("by-hand.md", step)
				}
				m.servesAndWrites("ungated", "adopted")
				m.reboot()
				m.servesAndWrites("adopted", "rebooted")
				Contains(t, m.status(), "open", "running")
				Lacks(t, m.status(), "MemberMissing", "MemberStale", "Ungated", "EtcdUnknown", "FAILED")

				m.follow("maintenance.md", "From "+m.kind())
				m.servesAndWrites("rebooted", "released")
				Must(t, os.Remove(m.disk))
				m.reboot()
				m.servesAndWrites("released", "")
			})
		}
	}
}
