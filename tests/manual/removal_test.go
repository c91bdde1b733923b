package manual

import (
	"os"
	"os/exec"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// remove runs the package's script as dpkg does. tests/ha has the real dpkg and systemd.
func (m *machine) remove() (out string, allowed bool) {
	Must(m, os.MkdirAll("/run/systemd/system", 0o755))
	defer os.RemoveAll("/run/systemd") //nolint:errcheck // it is on the test's own /run
	text, err := exec.Command("sh", Root()+"/deploy/package/prerm.sh", "remove").CombinedOutput()
	return string(text), err == nil
}

func (m *machine) removalIsRefused(next string) {
	m.Helper()
	out, allowed := m.remove()
	Equal(m, "the removal is allowed", allowed, false)
	Contains(m, out, next)
}

func (m *machine) removalIsAllowed() {
	m.Helper()
	out, allowed := m.remove()
	Equal(m, "the removal is allowed: "+out, allowed, true)
}

// gatedMachine has a stopped member behind an open gate.
func gatedMachine(t *testing.T, unit string) *machine {
	m := newMachine(t, unit, "/var/lib/etcd", "/var/lib/etcd")
	Link(t, NewDisk(t).Path, m.disk)
	m.declare()
	Seed(t, m.etcdDir, "kept")
	m.follow("by-hand.md", "Install")
	m.removalIsAllowed() // a config alone gates nothing
	for _, step := range []string{"1. Stop " + m.kind(), "2. Adopt from the root disk", "3. Start " + m.kind()} {
		m.follow("by-hand.md", step)
	}
	return m
}

const release = "mountgate release etcd-main"

func TestThePackageStaysUntilTheVolumeIsReleased(t *testing.T) {
	m := gatedMachine(t, "etcd")
	m.removalIsRefused(release)

	Must(t, os.Rename("/etc/mountgate/host.yaml", "/etc/mountgate/away"))
	m.removalIsRefused(release)
	Must(t, os.Rename("/etc/mountgate/away", "/etc/mountgate/host.yaml"))
	Must(t, os.Rename("/var/lib/mountgate", "/var/lib/away"))
	m.removalIsRefused(release)
	Must(t, os.Rename("/etc/mountgate/host.yaml", "/etc/mountgate/other.yaml"))
	Write(t, "/etc/default/mountgate", "MOUNTGATE_FLAGS=--metrics-address=:9810 --config /etc/mountgate/other.yaml\n")
	m.removalIsRefused(release)
	Run(t, "sh", "-ec", "rm /etc/default/mountgate; mv /etc/mountgate/other.yaml /etc/mountgate/host.yaml; mv /var/lib/away /var/lib/mountgate")

	Run(t, "mountgate", "release", "etcd-main", "--yes")
	m.removalIsRefused("etcd-gate.conf")
	m.follow("maintenance.md", "From a systemd etcd")
	m.removalIsAllowed()
}

func TestThePackageIsRemovedWithTheDiskGone(t *testing.T) {
	m := gatedMachine(t, "kubelet")
	Must(t, os.Remove(m.disk))
	m.reboot()
	m.removalIsRefused(release)
	Run(t, "mountgate", "retire", "etcd-main", "--local", "--yes")
	m.removalIsAllowed()
}
