// Package manual runs the manual's own commands on each real layout of etcd's
// data. It plays systemd and kubelet.
package manual

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { Main(m.Run) }

const manifest = "/etc/kubernetes/manifests/etcd.yaml"

// machine is a node with one etcd. Its root disk is in the usual places, so one runs at a time.
type machine struct {
	*testing.T
	disk    string
	unit    string // kubelet, for a static pod
	dataDir string
	etcdDir string
	env     []string
	etcd    *Etcd
	scratch string
}

func newMachine(t *testing.T, unit, dataDir, etcdDir string) *machine {
	m := &machine{T: t, unit: unit, dataDir: dataDir, etcdDir: etcdDir, scratch: Dir(t)}
	m.disk = m.scratch + "/by-id/disk"
	m.env = []string{"DEB=mountgate.deb", "DISK=" + m.disk, "DATA=" + dataDir, "UNIT=" + unit, "MANIFEST="}
	if m.isPod() {
		m.env = append(m.env, "MANIFEST="+manifest)
	}
	t.Setenv("PATH", "/usr/local/bin:"+os.Getenv("PATH"))
	Run(t, "sh", "testdata/machine.sh", m.scratch, Root(), Binary())
	t.Cleanup(func() {
		for _, dir := range []string{"/var/lib", "/run", "/usr", "/etc"} {
			_ = unix.Unmount(dir, unix.MNT_DETACH)
		}
	})
	Run(t, "systemctl", "enable", unit)
	return m
}

func (m *machine) isPod() bool { return m.unit == "kubelet" }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// wanted reports whether systemd or kubelet would have etcd running.
func (m *machine) wanted() bool {
	return exists("/run/"+m.unit+".started") && (!m.isPod() || exists(manifest))
}

// start starts etcd as its launcher would: after the drop-in's command, if the unit has one.
func (m *machine) start() {
	m.Helper()
	Equal(m, "etcd would be started", m.wanted(), true)
	if dropIn, err := os.ReadFile("/etc/systemd/system/" + m.unit + ".service.d/etcd-gate.conf"); err == nil {
		_, command, _ := strings.Cut(string(dropIn), "ExecStartPre=+")
		command, _, _ = strings.Cut(command, "\n")
		Run(m, "timeout", append([]string{"30"}, strings.Fields(command)...)...)
	}
	m.etcd = StartEtcd(m, m.etcdDir)
	Write(m, "/run/"+m.unit+".running", "")
}

// waiting matches a script that waits for etcd. kubelet is slow to act, so etcd runs until then.
var waiting = regexp.MustCompile(`Waiting up to|is busy|\+ flock|\+ systemctl (stop|disable)`)

// follow runs a section of the manual as it is written, and stops etcd when its launcher would.
func (m *machine) follow(page, heading string) {
	m.Helper()
	cmd := exec.Command("bash", "-ex", "-c", CommandsOf(m, page, heading))
	cmd.Env = append(os.Environ(), m.env...)
	shell := Start(m, cmd)
	Eventually(m, heading, func() error {
		if m.etcd != nil && !m.wanted() && waiting.MatchString(shell.Log()) {
			m.stop()
		}
		if shell.Alive() {
			return errors.New("its commands still run")
		}
		return nil
	})
	Equal(m, "the exit code of "+heading, shell.Wait(), 0)
}

func (m *machine) stop() {
	m.etcd.Stop()
	m.etcd = nil
	Must(m, os.Remove("/run/"+m.unit+".running"))
}

// reboot takes away etcd and the mounts, and then does what is in fstab or enabled.
func (m *machine) reboot() {
	if m.etcd != nil {
		m.etcd.Kill()
		m.etcd = nil
	}
	for _, path := range MountsUnder("/var/lib") {
		if path != "/var/lib" {
			UnmountUnder(path)
		}
	}
	Run(m, "sh", "-c", "rm -f /run/*.started /run/*.running; mount -a")
	if exists("/etc/systemd/mountgate.enabled") {
		out, _ := exec.Command("mountgate", "host", "--once").CombinedOutput()
		m.Log(string(out))
	}
	if exists("/etc/systemd/" + m.unit + ".enabled") {
		Run(m, "systemctl", "start", m.unit)
	}
}

// declare writes the manifest or the unit that starts etcd.
func (m *machine) declare() {
	switch m.unit {
	case "kubelet":
		Write(m, manifest, PodWith("v1", m.dataDir, "--data-dir=/var/lib/etcd"+strings.TrimPrefix(m.etcdDir, m.dataDir)))
	case "k3s":
		Write(m, "/etc/systemd/system/k3s.service", "[Service]\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\t'--cluster-init' \\\n\n")
	default:
		Write(m, "/etc/systemd/system/etcd.service", fmt.Sprintf("[Service]\nEnvironment=ETCD_DATA_DIR=%s\nExecStart=/usr/bin/etcd $DAEMON_ARGS\n", m.etcdDir))
	}
}

func (m *machine) status() string { return Run(m, "mountgate", "status") }
