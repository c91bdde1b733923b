//go:build ha

package ha

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// staysDown shows that kubelet runs, and has not got an etcd going.
func staysDown(c *lab.Cluster, m *lab.Machine) {
	c.Helper()
	c.Until(m.Name+"'s kubelet", func() error {
		_, err := m.Try("pgrep -x kube-scheduler")
		return err
	})
	c.Until(m.Name+" to have no etcd", func() error { return Expect(m.EtcdPid(), "") })
	untilStatusSays(c, m, "is withdrawn")
}

func untilStatusSays(c *lab.Cluster, m *lab.Machine, words string) {
	c.Helper()
	c.Until(m.Name+"'s status", func() error {
		if status := m.Run("mountgate status"); !strings.Contains(status, words) {
			return fmt.Errorf("want %q in:\n%s", words, status)
		}
		return nil
	})
}

func wipe(m *lab.Machine) {
	m.Run(`rm -rf "$DATA/member" || true; pkill -KILL -x etcd || true`) // the freeze may be quicker than rm's last step
}

// The first node's manifest would found a new cluster.
func TestWipedAndRolledBack(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		second.Shutdown()
		older := second.Disk.Clone()
		second.Boot()
		verify(c)

		wipe(first)
		Contains(c, first.UntilRefused(verdict.Missing), "holds no member")
		staysDown(c, first)
		c.Serves(second, third)
		untilStatusSays(c, first, "its peers have a quorum")

		second.Shutdown()
		newer := second.Unplug()
		second.Plug(older)
		second.Boot()
		Contains(c, second.UntilRefused(verdict.Stale), "behind the term")
		untilStatusSays(c, second, "show no leader") // the third takes a moment to step down
		staysDown(c, second)
		Equal(c, "on the first node's volume", first.Run(`ls -A "$DATA"`), "")

		second.Shutdown()
		second.Unplug()
		second.Plug(newer)
		second.Boot()
		c.Serves(second, third)
		rejoin(first)
		verify(c)

		second.Shutdown()
		second.Unplug()
		second.Plug(older)
		second.Boot()
		second.UntilRefused(verdict.Stale)
		untilStatusSays(c, second, "its peers have a quorum")
		rejoin(second)
	})
}
