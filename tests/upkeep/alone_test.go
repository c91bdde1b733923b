package upkeep

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var alone = []string{"restore", "etcd-main", "--alone", "--peers-lost"}

func TestASurvivorCarriesOnAndTheOldMembersAreHeld(t *testing.T) {
	t.Parallel()
	for version := range Programs {
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Version: version, PKI: NewPKI(t)})
			leader, survivor, first := byRole(q)
			refuses(survivor, "have a quorum", alone...)
			writer := q.StartWriter()
			first.PowerOff()
			writer.UntilMore(t) // so the survivor's WAL has each, although it may not know that the last is committed
			leader.PowerOff()
			Eventually(t, "the advice", func() error {
				return Expect(strings.HasSuffix(clusterOf(survivor).Advice, "run on "+survivor.Name+": mountgate "+strings.Join(alone, " ")), true)
			})
			refuses(survivor, "--peers-lost", alone[:3]...)

			restored := ends[cli.Member](survivor, outcome.Done, alone...).Result
			writer.UntilMore(t)
			writer.FindAllIn(t, survivor.Name, survivor.Keys)
			Lacks(t, Names(t, survivor.Staging), "restore")

			// Together they would be a quorum.
			for _, old := range []*Member{leader, first} {
				old.Boot()
				Contains(t, isHeld(old, verdict.Foreign).Cluster, restored.ClusterID)
			}
			survivor.PowerOff()
			first.PowerOff()
			first.Boot()
			isHeld(first, verdict.Foreign)
			survivor.Boot()
			survivor.Has("key", "first")
			Contains(t, clusterOf(first).Advice, "mountgate rejoin etcd-main")
			Eventually(t, "the advice to name those left out", func() error {
				advice := clusterOf(survivor).Advice
				return Expect(strings.Contains(advice, first.PeerURL) && strings.Contains(advice, leader.PeerURL), true)
			})

			for _, old := range []*Member{leader, first} {
				Equal(t, "its cluster", ends[cli.Member](old, outcome.Done, "rejoin", "etcd-main").Result.ClusterID, restored.ClusterID)
			}
			q.IsWhole(writer)
		})
	}
}

func TestASurvivorThatCannotRunKeepsAllOfItsWAL(t *testing.T) {
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) { m.Flags = []string{"--election-timeout=1000", "--backend-batch-interval=1h"} }})
	survivor, b, c := byRole(q)
	q.Set("committed", "not in the database")
	b.PowerOff()
	c.PowerOff()
	hasty := survivor.EtcdClient
	hasty.Timeout = 500 * time.Millisecond
	Equal(t, "a write with no quorum is answered", hasty.Put("proposed", "only in the WAL") == nil, false)
	survivor.Kubelet.Off()

	ends[cli.Member](survivor, outcome.Done, alone...)
	survivor.Kubelet.On()
	survivor.Has("committed", "not in the database")
	survivor.Has("proposed", "only in the WAL")
	refuses(survivor, "a cluster of one already", alone...)
}

// The database does not show them, so the plan reads the same.
func TestWritesThatComeDuringTheQuestionAreKept(t *testing.T) {
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) { m.Flags = []string{"--backend-batch-interval=1h"} }})
	a, b, c := q.Three()
	b.Kubelet.Off()
	c.Kubelet.Off()
	command, answer := Ask(t, a.Command(alone...))
	b.Kubelet.On()
	q.Set("key", "late")
	a.Has("key", "late")
	b.Kubelet.Off()
	answer("y")
	Eventually(t, "a second question", func() error { return Expect(strings.Count(command.Log(), "[y/N]"), 2) })
	answer("y")
	Equal(t, "the exit code of: "+command.Log(), command.Wait(), 0)
	a.Has("key", "late")
}

func TestAnotherClusterIDIsNoProof(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	file := a.Snapshot(t)
	for _, m := range q.Members {
		m.PowerOff()
	}
	dir := Dir(t)
	RestoreByHand(t, file, dir, "--name", a.Name, "--initial-cluster", a.Name+"="+a.PeerURL, "--initial-advertise-peer-urls", a.PeerURL)
	ServeEtcd(t, exec.Command("etcd", EtcdArgs(a.Name, dir, a.URL, a.PeerURL)...), a.URL)
	for _, m := range []*Member{b, c} {
		out, open := m.Boot()
		Equal(t, "the gate beside a stranger: "+out, open, true)
	}
	b.Has("key", "first")
}

func TestOldMembersThatHaveStartedUnseenAreNamed(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	b.PowerOff()
	c.PowerOff()
	ends[cli.Member](a, outcome.Done, alone...)
	a.Has("key", "first")
	a.Kubelet.Off()
	b.Boot()
	c.Boot()
	b.Has("key", "first")
	a.Kubelet.On()
	Eventually(t, "the warning", func() error { return Expect(Warns(b.Status(), status.TwoClusters), true) })
	out, _ := CLI(b.StateDir, "status", "--check")
	Contains(t, out, "PROBLEM", "TwoClusters")
}

func TestASurvivorThatIsBehindNamesTheOneThatIsNot(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t)})
	a, b, behind := q.Three()
	behind.Kubelet.Off()
	q.Set("key", "second")
	b.Has("key", "second")
	a.PowerOff()
	b.Kubelet.Off()
	b.Start()
	Eventually(t, "the advice", func() error {
		return Expect(strings.HasSuffix(clusterOf(behind).Advice, "run on b: mountgate "+strings.Join(alone, " ")), true)
	})
	Contains(t, ends[cli.Member](behind, outcome.Refused, alone...).Error.Message, "b is up, and has writes that this member lacks")
	b.Kubelet.On()
	ends[cli.Member](b, outcome.Done, alone...)
	b.Has("key", "second")

	Eventually(t, "its gate to ask the peers again", func() error {
		_, open := behind.Try("host", "--once")
		return Expect(open, false)
	})
	isHeld(behind, verdict.Foreign)
	b.Kubelet.Off()
	Eventually(t, "the advice for an old member", func() error {
		return Expect(clusterOf(behind).Advice, "b has restored the cluster. Start its etcd, if that is down. Then on c, run: mountgate rejoin etcd-main")
	})
}
