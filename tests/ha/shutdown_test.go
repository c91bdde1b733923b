//go:build ha

package ha

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// carriers stand in for the services that a disk behind the network needs, with the order that Debian gives those.
var carriers = map[string]string{
	"lab-network": "Wants=network.target network-online.target\nBefore=network.target network-online.target",
	"lab-session": "Wants=remote-fs-pre.target\nBefore=remote-fs-pre.target\nAfter=network-online.target",
	"nbd@nbd0":    "After=network-online.target",
}

// As it stops, each notes what still uses the disk. It never comes up while /no-network exists.
const carrierUnit = `[Unit]
%s

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -c 'while [ -e /no-network ]; do sleep 0.1; done'
ExecStop=sh -c '{ pgrep --list-name --runstates R,S,D --exact etcd; ls /sys/fs/ext4 | grep -x %s; } >/share/%s.saw; true'

[Install]
WantedBy=lab-carriers.target
`

// putBehindTheNetwork has the carriers start at each boot, with no other unit waiting for them.
func putBehindTheNetwork(m *lab.Machine) {
	m.Write("/etc/systemd/system/lab-carriers.target", "[Unit]\nDefaultDependencies=no\n[Install]\nWantedBy=multi-user.target\n")
	for name, order := range carriers {
		m.Write("/etc/systemd/system/"+name+".service", fmt.Sprintf(carrierUnit, order, filepath.Base(m.Disk.Path), name))
		m.Run("systemctl enable --now " + name)
	}
	m.Run("systemctl enable lab-carriers.target")
}

// shutsDownInOrder leaves the machine off.
func shutsDownInOrder(m *lab.Machine) {
	m.Helper()
	Equal(m, "etcd runs", m.EtcdPid() != "", true)
	m.Shutdown()
	for name := range carriers {
		Equal(m, "what used the disk as "+name+" stopped", Read(m, m.Share+"/"+name+".saw"), "")
		Must(m, os.Remove(m.Share+"/"+name+".saw"))
	}
	Lacks(m, Run(m, "dumpe2fs", "-h", m.Disk.Path), "needs_recovery")
}

// keepsItsDiskAtShutdown follows a machine whose etcd the named unit starts. TestPackageUpgrade has the static pod.
func keepsItsDiskAtShutdown(m *lab.Machine, launcher string, serves func(...*lab.Machine)) {
	putBehindTheNetwork(m)
	before := m.EtcdPid()
	for _, command := range []string{
		"systemctl restart mountgate mountgate-shutdown", "systemctl stop mountgate mountgate-shutdown", "systemctl start mountgate", `dpkg -i "$DEB"`,
	} {
		m.Run(command)
		serves(m)
		Equal(m, "etcd's process after "+command, m.EtcdPid(), before)
	}
	m.Run("touch /no-network")
	shutsDownInOrder(m)

	disk := m.Unplug()
	m.Boot()
	m.Until("the boot, with no network and no disk", func() error {
		out, _ := m.Try("systemctl is-active lab-network mountgate mountgate-shutdown " + launcher)
		return Expect(out, "activating\nactive\nactive\n"+map[string]string{"kubelet": "active", "etcd": "inactive"}[launcher])
	})
	m.Run("rm /no-network")
	m.Plug(disk)
	serves(m)

	m.Run("systemctl stop mountgate")
	shutsDownInOrder(m)
	m.Boot()
	m.Run("systemctl disable lab-carriers.target")
}

func TestShutdownAndRemovalUnderAUnit(t *testing.T) {
	d := newDebianCluster(t)
	for _, m := range d.Machines[1:] {
		m.Run("systemctl start --no-block etcd")
	}
	m := d.Machines[0]
	m.Follow("install.md", "A new systemd member")
	d.serve(d.Machines...)
	keepsItsDiskAtShutdown(m, "etcd", d.serve)
	d.serve(m)

	const processes = "systemctl show --value -p MainPID -p ActiveState etcd mountgate mountgate-shutdown"
	before := m.Run(processes)
	for _, how := range []string{"--remove", "--purge"} {
		out, err := m.Try("dpkg " + how + " mountgate")
		Equal(t, "dpkg "+how+" fails", err != nil, true)
		Contains(t, out, "mountgate release etcd-main")
		Equal(t, "the units after a refused removal", m.Run(processes), before)
		Equal(t, "the package", m.Run("dpkg-query -Wf '${db:Status-Status}' mountgate"), "installed")
	}
	m.Follow("maintenance.md", "From a systemd etcd")
	m.Run("dpkg --purge mountgate")
	m.Reboot()
	d.serve(d.Machines...)
}
