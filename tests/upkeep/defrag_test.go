package upkeep

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure/defrag"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/status"
	. "github.com/mountgate/mountgate/tests/testbed"
)

const quota = 8 << 20

func withQuota(m *Member) { m.Flags = append(m.Flags, fmt.Sprint("--quota-backend-bytes=", quota)) }

// fill writes until done, or until etcd refuses.
func fill(m *Member, key func(int) string, done func() bool) {
	for i := 0; !done() && m.EtcdClient.Put(key(i), strings.Repeat("x", 200<<10)) == nil; i++ {
		time.Sleep(5 * time.Millisecond)
	}
}

func sameKey(int) string { return "large" }

func never() bool { return false }

func TestDefragEndsNoSpace(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.6"} { // only the later tells its quota
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Version: version, Prepare: withQuota})
			leader, follower, _ := byRole(q)
			writer := q.StartWriter()
			Equal(t, "a warning on a small database", Warns(follower.Status(), status.NearQuota), false)
			fill(leader, sameKey, func() bool { return leader.Standing(t).DBSize > quota*82/100 })
			Eventually(t, "the warning", func() error { return Expect(Warns(follower.Status(), status.NearQuota), true) })
			if out, err := CLI(follower.StateDir, "status", "--check"); err != nil {
				t.Fatalf("a cluster that takes writes fails the check: %s", out)
			}
			fill(leader, sameKey, never)
			Eventually(t, "the alarm", func() error {
				return Expect(strings.HasSuffix(clusterOf(follower).Advice, "mountgate defrag etcd-main"), true)
			})

			Equal(t, "what a dry run has done", ends[defrag.Result](follower, outcome.DryRun, "defrag", "etcd-main", "--dry-run").Result.CompactedTo, 0)
			done := ends[defrag.Result](follower, outcome.Done, "defrag", "etcd-main").Result
			leader, _, _ = byRole(q)
			Equal(t, "compacted and cleared, with the leader last", fmt.Sprint(done.CompactedTo > 0, done.AlarmCleared, len(done.Members), done.Members[2].Name), fmt.Sprint(true, true, 3, leader.Name))
			for _, m := range q.Members {
				Equal(t, m.Name+" has shrunk", m.Standing(t).DBSize < quota/4, true)
			}
			writer.UntilMore(t)
			q.IsWhole(writer)
			Equal(t, "a compaction that is not needed", ends[defrag.Result](follower, outcome.Done, "defrag", "etcd-main").Result.CompactedTo, 0)
		})
	}
}

func TestDefragKeepsTheAlarmOfADatabaseThatIsReallyFull(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1, Prepare: func(m *Member) {
		m.Flags = []string{fmt.Sprint("--quota-backend-bytes=", quota), "--backend-batch-interval=1h"}
	}}).Members[0]
	written := 0
	fill(a, func(i int) string { written = i; return fmt.Sprint("large-", i) }, func() bool { return written > 50 })
	a.Raise(t, "NOSPACE")
	Contains(t, ends[defrag.Result](a, outcome.Failed, "defrag", "etcd-main").Error.Message, "--quota-backend-bytes")
	Equal(t, "the alarms", len(clusterOf(a).Alarms), 1)
	a.Etcdctl(t, "del", "--prefix", "large-")
	Equal(t, "cleared", ends[defrag.Result](a, outcome.Done, "defrag", "etcd-main").Result.AlarmCleared, true)
	Must(t, a.EtcdClient.Put("key", "second"))
}

func TestDefragNeedsRoomAndAMemberToSpare(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t), Disk: 400 << 20})
	a, b, c := q.Three()
	n := 0
	fill(a, func(i int) string { n = i; return fmt.Sprint("large-", i) }, func() bool { return n > 20 })
	free, err := room.Free(b.DataDir)
	Must(t, err)
	Run(t, "fallocate", "-l", fmt.Sprint(free-2<<20), b.Staging+"/filler")
	b.Start() // only its daemon can tell
	Eventually(t, "b's daemon", func() error { return Expect(clusterOf(a).Members[1].Gate, "open") })
	refuses(a, "the disk of b", "defrag", "etcd-main")
	Must(t, os.Remove(b.Staging+"/filler"))
	b.Stop()

	c.Kubelet.Off()
	q.Set("key", "second")
	refuses(a, "the cluster would stop", "defrag", "etcd-main")
	a.Raise(t, "NOSPACE")
	Equal(t, "the members of a cluster that takes no write anyway", len(ends[defrag.Result](a, outcome.Done, "defrag", "etcd-main").Result.Members), 2)
	b.Kubelet.Off()
	refuses(a, "no quorum", "defrag", "etcd-main")
}

func TestAnInterruptedDefragBlamesNoMember(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	asking, answer := Ask(t, a.Command("defrag", "etcd-main"))
	Must(t, syscall.Kill(b.Kubelet.Pid(), syscall.SIGSTOP)) // which keeps it busy
	defer func() { _ = syscall.Kill(b.Kubelet.Pid(), syscall.SIGCONT) }()
	answer("y")
	Eventually(t, "its beginning", func() error { return Expect(strings.Contains(a.Says(), "defrag by"), true) })
	Must(t, syscall.Kill(asking.Pid, syscall.SIGINT))
	Equal(t, "it has succeeded", asking.Wait() == 0, false)
	Contains(t, asking.Log(), "interrupted. To finish, run the same command again")
}
