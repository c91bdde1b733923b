//go:build ha

package ha

import (
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// protect follows a page's steps on a running member, and then sees that a second run changes nothing.
func protect(m *lab.Machine, member EtcdClient) {
	m.Helper()
	m.Follow("install.md", "1. Install the package")
	Contains(m, m.Follow("install.md", "2. Choose the disk"), " yes ", "Choose one")
	m.Downtime("setup", member, func() { Contains(m, m.Follow("install.md", "3. Set up"), "serves from") })
	Contains(m, m.Follow("install.md", "4. Check"), "1 more member can be lost.")
	Equal(m, "the check", m.Run("mountgate status --check"), "OK: etcd-main: open")
	m.Until("systemd's status line", func() error {
		return Expect(m.Run("systemctl show --value -p StatusText mountgate"), "etcd-main: open")
	})
	m.Until("the first backup", func() error {
		_, err := m.Try("ls /var/backups/etcd/*.db")
		return err
	})
	before := m.EtcdPid()
	Contains(m, m.Follow("install.md", "3. Set up"), "set up already")
	Equal(m, "its etcd", m.EtcdPid(), before)
}

// outlastsAPowerCut boots the first machine without its disk, which it gets later.
func outlastsAPowerCut(l *lab.Lab, serve func(...*lab.Machine)) {
	l.Helper()
	first := l.Machines[0]
	lab.PowerCut(l.Machines...)
	disk := first.Unplug()
	for _, m := range l.Machines {
		m.Boot()
	}
	serve(l.Machines[1:]...)
	first.UntilRefused(mounter.DeviceMissing)
	Equal(l, "its etcd", first.EtcdPid(), "")
	Contains(l, first.Run("mountgate status --cluster"), "shut (DeviceMissing)", "No more members can be lost.")
	first.Plug(disk)
	serve(first)
	allOpen(l)
}

func TestSetupOfAKubeadmCluster(t *testing.T) {
	c := lab.NewCluster(newLab(t), lab.Options{Ungated: true, OnRootDisk: 2})
	c.Verify()
	for _, m := range c.Machines {
		protect(m, c.Etcd(m))
	}
	c.Verify()
	c.Machines[0].Run("test -s /usr/share/man/man8/mountgate-setup.8.gz && bash -n /usr/share/bash-completion/completions/mountgate")
	outlastsAPowerCut(c.Lab, c.Serves)
	c.Verify()
}

// startUngated does not block, because the package's unit is ready only with a quorum.
func (d *debianCluster) startUngated() {
	d.Helper()
	for _, m := range d.Machines {
		m.Run("systemctl start --no-block etcd")
	}
	d.serve(d.Machines...)
}

func TestSetupWhenSystemdRefusesAStart(t *testing.T) {
	d := newDebianCluster(t)
	d.startUngated()
	m := d.Machines[0]
	m.Follow("install.md", "1. Install the package")
	const obstacle = "/etc/systemd/system/mountgate.service.d/refuse.conf"
	m.Run("mkdir -p $(dirname " + obstacle + ") && printf '[Unit]\\nAssertPathExists=/nowhere\\n' >" + obstacle + " && systemctl daemon-reload")
	out, err := m.Try(`mountgate setup --yes --device "$DISK" 2>&1`)
	Equal(t, "setup fails", err != nil, true)
	Contains(t, out, "systemd has refused a start", "mountgate.service", "finish with: mountgate setup etcd-main")
	d.serve(d.Machines...)

	m.Run("rm " + obstacle + " && systemctl daemon-reload")
	Contains(t, m.Run("mountgate setup etcd-main --yes"), "serves from")
	Equal(t, "the gate's unit", m.Run("systemctl is-active mountgate"), "active")
	d.serve(d.Machines...)
}

func TestSetupOfDebiansEtcd(t *testing.T) {
	d := newDebianCluster(t)
	d.Machines[1].MountByFstab()
	d.Machines[1].Run(`chown etcd: "$DATA"`)
	d.startUngated()
	for _, m := range d.Machines {
		protect(m, plainEtcd(m))
	}
	d.serve(d.Machines...)
	outlastsAPowerCut(d.Lab, d.serve)
}
