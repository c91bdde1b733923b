//go:build ha

package ha

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func plainEtcd(m *lab.Machine) EtcdClient { return EtcdClient{URL: "http://" + m.IP + ":2379"} }

// installDebiansEtcd sets a member up, and does not start it.
func installDebiansEtcd(m *lab.Machine) {
	var members []string
	for _, other := range m.Machines {
		members = append(members, other.Name+"=http://"+other.IP+":2380")
	}
	m.Run("systemctl mask etcd && dpkg -i /opt/tools/etcd-debs/*.deb && systemctl unmask etcd && systemctl enable etcd")
	m.Write("/etc/default/etcd", fmt.Sprintf(`ETCD_NAME=%s
ETCD_LISTEN_PEER_URLS=http://%[2]s:2380
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://%[2]s:2380
ETCD_LISTEN_CLIENT_URLS=http://%[2]s:2379
ETCD_ADVERTISE_CLIENT_URLS=http://%[2]s:2379
ETCD_INITIAL_CLUSTER=%s
`, m.Name, m.IP, strings.Join(members, ",")))
	m.Set("DEB="+m.Offer(DebIn(m, Root())), "DISK="+lab.DiskPath, "DATA="+lab.DataDir, "MANIFEST=", "UNIT=etcd")
}

// debianCluster is three members that have yet to start, and a client that keeps writing.
type debianCluster struct {
	*lab.Lab
	writer *Writer
}

func newDebianCluster(t *testing.T) *debianCluster {
	d := &debianCluster{Lab: newLab(t)}
	for _, m := range d.Machines {
		installDebiansEtcd(m)
	}
	d.startWriter()
	return d
}

func (d *debianCluster) startWriter() {
	tries := 0
	d.writer = StartWriter(d, func(key string) error {
		tries++
		return plainEtcd(d.Machines[tries%3]).Put(key, "x")
	})
}

// serve waits until these members have every write that was acknowledged.
func (d *debianCluster) serve(machines ...*lab.Machine) {
	d.Helper()
	d.writer.UntilMore(d)
	for _, m := range machines {
		d.writer.FindAllIn(d, m.Name, plainEtcd(m).Keys)
	}
}

func TestDebiansEtcd(t *testing.T) {
	d := newDebianCluster(t)
	l, serve := d.Lab, d.serve
	first, second, third := l.Machines[0], l.Machines[1], l.Machines[2]

	// One member begins on the root disk, one on a disk in fstab, and one behind the gate.
	first.Follow("by-hand.md", "Install")
	second.Follow("by-hand.md", "Install")
	second.MountByFstab()
	second.Run(`chown etcd: "$DATA"`)
	first.Run("systemctl start --no-block etcd")
	second.Run("systemctl start etcd")
	third.Follow("install.md", "A new systemd member")
	serve(l.Machines...)
	for m, adopt := range map[*lab.Machine]string{first: "2. Adopt from the root disk", second: "2. Adopt a disk that etcd has already"} {
		l.Downtime("adopt of a systemd etcd", plainEtcd(m), func() { m.Follow("by-hand.md", "1. Stop a systemd etcd", adopt, "3. Start a systemd etcd") })
	}
	serve(l.Machines...)
	allOpen(l)

	lab.PowerCut(l.Machines...)
	disk := first.Unplug()
	for _, m := range l.Machines {
		m.Boot()
	}
	serve(second, third)
	first.UntilRefused(mounter.DeviceMissing)
	Equal(t, "its unit", first.Run("systemctl show --value -p SubState etcd"), "start-pre")
	first.Plug(disk)
	serve(first)

	recoverUnits(l, d.writer)
	d.startWriter()

	second.Shutdown()
	disk = second.Unplug()
	second.Boot()
	second.Run("systemctl stop etcd mountgate")
	second.Plug(disk)
	second.Follow("by-hand.md", "Start a systemd etcd")
	serve(second)
	second.Follow("by-hand.md", "Go back")
	allOpen(l)

	l.Downtime("release of a systemd etcd", plainEtcd(third), func() { third.Follow("maintenance.md", "From a systemd etcd") })
	third.PowerCut()
	third.Unplug()
	third.Boot()
	serve(l.Machines...)
}

// recoverUnits stops the writer.
func recoverUnits(l *lab.Lab, writer *Writer) {
	first, second, third := l.Machines[0], l.Machines[1], l.Machines[2]
	l.Downtime("replacing the disk of a systemd etcd", plainEtcd(first), func() {
		replaceDisk(first)
		rejoin(first)
	})
	l.Downtime("a rejoin of a running systemd etcd", plainEtcd(second), func() { rejoin(second) })
	writer.UntilMore(l)
	Equal(l, "its drop-ins", second.Run("ls /etc/systemd/system/etcd.service.d"), "etcd-gate.conf")

	writer.Stop()
	backUp(first)
	Must(l, plainEtcd(first).Put("too-late", "x"))
	l.Downtime("a restore of a systemd etcd", plainEtcd(first), func() {
		second.Run("systemctl stop etcd")
		third.Run("systemctl stop etcd")
		others := restoreFirst(first)
		second.Run(others)
		third.Run(others)
	})
	for _, m := range l.Machines {
		writer.FindAllIn(l, m.Name, plainEtcd(m).Keys)
		plainEtcd(m).Expect(l, "too-late", "")
	}
}
