//go:build ha

package ha

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// byRole returns the leader, and the others.
func byRole(c *lab.Cluster) (*lab.Machine, []*lab.Machine) {
	at := -1
	c.Until("a leader", func() error {
		at = slices.IndexFunc(c.Machines, func(m *lab.Machine) bool {
			standing := c.Etcd(m).Standing(c)
			return standing.Leader == standing.Header.MemberID
		})
		return Expect(at >= 0, true)
	})
	return c.Machines[at], slices.Delete(slices.Clone(c.Machines), at, at+1)
}

func untilAdvised(m *lab.Machine, words string) {
	m.Helper()
	m.Until(m.Name+" to say "+words, func() error {
		if out := m.Run("mountgate status --cluster"); !strings.Contains(out, words) {
			return fmt.Errorf("it says:\n%s", out)
		}
		return nil
	})
}

// ending runs a command as a script would, and returns its exit code and its JSON.
func ending(m *lab.Machine, command string) (code string, report outcome.Report[cli.Member]) {
	m.Helper()
	code = m.Run("mountgate " + command + " -o json >/root/out.json 2>/dev/null && echo 0 || echo $?")
	Must(m, json.Unmarshal([]byte(m.Run("cat /root/out.json")), &report))
	return code, report
}

func TestAScriptSeesEveryGateAndMendsOne(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, _, third *lab.Machine) {
		untilGates := func(want string) {
			c.Until("the gates "+want, func() error {
				var clusters []status.Cluster
				Must(c, json.Unmarshal([]byte(first.Run("mountgate status --cluster -o json")), &clusters))
				var gates []string
				for _, m := range clusters[0].Members {
					gates = append(gates, m.Gate)
				}
				return Expect(strings.Join(gates, ", "), want)
			})
		}
		untilGates("open, open, open")
		third.Run(`rm -rf "$DATA/member" || true; pkill -KILL -x etcd || true`) // the freeze may be quicker than rm's last step
		untilGates("open, open, shut (MemberMissing)")

		code, report := ending(third, "rejoin etcd-mian --yes")
		Equal(c, "a wrong call", code+" "+string(report.Outcome), "64 wrong-call")
		code, report = ending(first, "rejoin etcd-main --yes")
		Equal(c, "a rejoin that would cost the quorum", code+" "+report.Error.Reason, "69 CannotRejoin")
		code, report = ending(third, "rejoin etcd-main --yes")
		Equal(c, "the rejoin", code+" "+report.Result.MemberID, fmt.Sprintf("0 %x", c.Etcd(third).Standing(c).Header.MemberID))
	})
}

// The survivor is the leader, since only that surely has every acknowledged write.
func TestASurvivorCarriesOn(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, _, _, _ *lab.Machine) {
		survivor, others := byRole(c)
		lab.PowerCut(others...)
		untilAdvised(survivor, "mountgate restore etcd-main --alone --peers-lost")
		Contains(c, survivor.Run("export SUDO_USER=alice\n"+CommandsOf(c, "runbooks.md", "Most members are lost")), "Restored")
		c.Serves(survivor)
		Contains(c, survivor.Run("mountgate status"), "restore by alice: done")
		Contains(c, survivor.Run("journalctl -t mountgate-audit MOUNTGATE_ACTION=restore MOUNTGATE_WHO=alice"), "--alone")

		for _, m := range others {
			m.Boot()
		}
		for _, m := range others {
			Contains(c, m.UntilRefused(verdict.Foreign), "mountgate rejoin etcd-main")
			c.Until(m.Name+"'s kubelet to run pods", func() error {
				_, err := m.Try("pgrep -x kube-scheduler")
				return err
			})
			Equal(c, m.Name+"'s etcd", m.EtcdPid(), "")
		}
		for _, m := range others {
			Contains(c, m.Follow("runbooks.md", "One member is lost"), "It votes and serves")
		}
		untilAdvised(others[0], "Last restore: on "+survivor.Name+", by alice")
		c.Serves(c.Machines...)
		for _, m := range c.Machines {
			Contains(c, m.Follow("maintenance.md", "Delete old data"), "Deleted")
			Equal(c, "what is set aside on "+m.Name, m.Run(`find "$DATA" -name '*.set-aside-*'`), "")
		}
	})
}

// editManifests restarts each etcd in turn.
func editManifests(c *lab.Cluster, sed string) {
	for _, m := range c.Machines {
		old := m.EtcdPid()
		m.Run("sed '" + sed + `' "$MANIFEST" >/root/etcd.yaml && mv /root/etcd.yaml "$MANIFEST"`)
		c.Until(m.Name+"'s new etcd", func() error { return Expect(slices.Contains([]string{old, ""}, m.EtcdPid()), false) })
		c.Serves(m)
	}
}

func TestAFullDatabaseIsDefragmented(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, _ *lab.Machine) {
		const quota = 32 << 20
		editManifests(c, fmt.Sprint(`/- --data-dir=/a\    - --quota-backend-bytes=`, quota))
		etcd, large := c.Etcd(first), strings.Repeat("x", 500<<10)
		for etcd.Standing(c).DBSize < quota*82/100 {
			Must(c, etcd.Put("large", large))
		}
		second.UntilWarned(status.NearQuota)
		c.Until("the quota", func() error {
			return Expect(strings.Contains(fmt.Sprint(etcd.Put("large", large)), "space exceeded"), true)
		})
		untilAdvised(second, "NOSPACE")
		Contains(c, second.Follow("runbooks.md", "The database is full"), "Defragmented 3 members", "NOSPACE is cleared")
		c.Serves(c.Machines...)
		Must(c, etcd.Delete("large"))
		editManifests(c, "/--quota-backend-bytes/d")
	})
}

func TestAMemberMovesToALargerDiskAndBack(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, _, _ *lab.Machine) {
		larger := NewDiskOfSize(c.Lab, 2<<30)
		for _, disks := range [][2]string{{lab.DiskPath, larger.Path}, {larger.Path, lab.DiskPath}} {
			old, next := disks[0], disks[1]
			first.Set("NEW_DISK=" + next)
			c.Downtime("a move", c.Etcd(first), func() {
				Contains(c, first.Follow("maintenance.md", "Move to another disk"), "Moved", "The old disk "+old, "every Secret", "blkdiscard -z "+old)
			})
			Contains(c, first.Run("mountgate status"), "the old disk "+old)
			first.Run(words.Erase(old))
			Lacks(c, first.Run("mountgate status"), "the old disk")
			first.Reboot()
			c.Serves(first)
			Equal(c, "the disk after a reboot", first.Status().DevicePath, next)
		}
	})
}

// returns makes a retired machine a new node.
func returns(c *lab.Cluster, m *lab.Machine, others ...*lab.Machine) {
	c.Helper()
	Equal(c, "the manifests, the mount and the daemon", m.Run(`ls -A /etc/kubernetes/manifests; findmnt -n "$DATA" || true; systemctl is-enabled mountgate || true`), "disabled")
	c.Serves(others...)
	untilAdvised(others[0], "No more members can be lost.")
	Lacks(c, others[0].Run("mountgate status --cluster"), m.Name)
	m.Run(`dpkg --remove mountgate && wipefs -a "$DISK" && blkdiscard -z "$DISK"`)
	m.Follow("install.md", "A new kubeadm node")
	c.Join(m)
	verify(c)
}

func TestNodesAreRetired(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		leader, others := byRole(c)
		Contains(c, leader.Follow("maintenance.md", "Retire a node"), "Handing the leadership over", "Retired")
		Equal(c, "its etcd", leader.EtcdPid(), "")
		leave(c, leader)
		returns(c, leader, others...)

		leave(c, third)
		third.UntilRefused(verdict.Missing)
		Contains(c, third.Follow("maintenance.md", "Retire a node"), "Retired")
		returns(c, third, first, second)

		second.PowerCut()
		c.Serves(first, third)
		code, _ := ending(third, "retire etcd-main --yes")
		Equal(c, "a retirement that would cost the quorum", code, "69")
		first.Set("MEMBER=" + second.Name)
		Contains(c, first.Follow("maintenance.md", "A node that is dead"), "Retired")
		second.Boot()
		c.Until("its gate to hold it", func() error { return Expect(second.Status().State, mounter.StateShut) })
		Equal(c, "its etcd", second.EtcdPid(), "")
		rejoin(second)
	})
}
