// Package recovery runs rejoin, backup, restore and run against real clusters.
package recovery

import (
	"flag"
	"fmt"
	"path/filepath"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // these tests mostly wait for etcd
	Main(func() int {
		Script(OwnSystem)
		return m.Run()
	})
}

func quorum(t *testing.T, o QuorumOptions) *Quorum {
	t.Helper()
	t.Parallel()
	return NewQuorum(t, o)
}

const rejoin, restore = "rejoin etcd-main --yes", "restore etcd-main --yes"

func setAside(m *Member) []string {
	paths, _ := filepath.Glob(m.DataDir + "/*.set-aside-*")
	return paths
}

// refuses runs a command that must fail, and leave the member's node as it was.
func refuses(m *Member, command string, parts ...string) {
	m.T.Helper()
	state := func() string { return fmt.Sprint(m.Kubelet.Pid(), m.Entry(), Names(m.T, m.DataDir), m.CanStart()) }
	before := state()
	m.Fails(command, parts...)
	Equal(m.T, "the node after a refusal", state(), before)
}

// isWell is a gate that is open, also after a reboot, and has no loss to tell of.
func isWell(m *Member) {
	m.T.Helper()
	for range 2 {
		Contains(m.T, m.Says(), ": open")
		Lacks(m.T, m.Says(), "MemberMissing", "MemberStale", "MemberForeign", "MemberDamaged", "Rollback", "Unfinished", "Rejoin")
		m.PowerOff()
		out, open := m.Boot()
		Equal(m.T, "the gate after a reboot: "+out, open, true)
	}
}

func TestEveryCommandOnEveryEtcd(t *testing.T) {
	t.Parallel()
	for version := range Programs {
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Version: version})
			a, b, c := q.Three()
			writer := q.StartWriter()
			writer.UntilMore(t)
			old := a.Standing(t).Header

			a.Wipe()
			Contains(t, a.Says(), "mountgate rejoin etcd-main")
			Contains(t, a.Do("rejoin", "etcd-main", "--yes"), fmt.Sprintf("Member %x will be REMOVED", old.MemberID), "It votes and serves", "no old data", "Nothing else is left")
			now := a.Standing(t).Header
			Equal(t, "a new member of the old cluster", now.MemberID != old.MemberID && now.ClusterID == old.ClusterID, true)
			q.IsWhole(writer)
			isWell(a)
			q.IsWhole(writer)

			writer.Stop()
			snapshot := b.Backup()
			q.Set("key", "too late")
			revision := a.Standing(t).Header.Revision
			a.LoseDisk()
			b.Wipe()
			c.Kubelet.Off()
			others := ForTheOthers(t, a.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost"))
			Contains(t, c.Do(others...), "Old data, with every Secret, lies in "+c.DataDir+"/member.set-aside-")
			c.Kubelet.On()
			a.Has("key", "first")
			b.Do(others...)
			q.IsWhole(writer)
			q.AllHave("key", "first")
			Equal(t, "the revision has risen", b.Standing(t).Header.Revision > revision+1e9-100, true)
			isWell(c)

			b.LoseDisk()
			Contains(t, b.Do("rejoin", "etcd-main", "--yes"), "will be FORMATTED")
			q.IsWhole(writer)
		})
	}
}
