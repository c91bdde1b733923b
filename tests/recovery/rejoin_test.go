package recovery

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func leaderOf(q *Quorum) *Member {
	leader := q.Members[0].Standing(q).Leader
	return q.Members[slices.IndexFunc(q.Members, func(m *Member) bool { return m.Standing(q).Header.MemberID == leader })]
}

func TestRejoinOfARunningLeader(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t), Prepare: func(m *Member) { m.User = 2379 }})
	writer, m := q.StartWriter(), leaderOf(q)
	m.Start()
	refuses(m, "rejoin etcd-main", "add --yes")
	pid := m.Kubelet.Pid()
	Contains(t, m.Do("rejoin", "etcd-main", "--dry-run"), "IS THIS THE RIGHT NODE", "will be set aside", "Nothing was changed.")
	Equal(t, "etcd after a dry run", m.Kubelet.Pid(), pid)

	asking, answer := Ask(t, m.Command("rejoin", "etcd-main"))
	answer("y")
	Equal(t, "the exit code", asking.Wait(), 0)
	q.IsWhole(writer)
	aside := setAside(m)
	Equal(t, "members set aside", len(aside), 1)
	Contains(t, asking.Log(), "catching up: 100%", aside[0])
	Contains(t, m.Says(), aside[0])
	Contains(t, Names(t, aside[0]+"/snap"), "db")
	Lacks(t, asking.Log()+m.Log(), "PRIVATE KEY", strings.Split(Read(t, q.PKI.Dir+"/"+m.Name+".key"), "\n")[1])
	Contains(t, m.Entry(), "link to", "# as kubeadm writes it", "--initial-cluster-state=existing")
	isWell(m)
}

func TestRejoinWithALogOfItsOwn(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(m *Member) string{
		"beside the data":  func(m *Member) string { return m.DataDir + "/wal" },
		"outside the gate": func(m *Member) string { return m.Dir + "/wal" },
		"on another volume": func(m *Member) string {
			m.Settings = []string{fmt.Sprintf("  - {name: wal, device: %s, dataDir: %s/log, manifest: %s, onLoss: hold}", NewDiskOfSize(m.T, 1<<30).Path, m.Dir, m.Manifest)}
			return m.Dir + "/log/wal"
		},
	} {
		t.Run(name, func(t *testing.T) {
			var wal string
			q := quorum(t, QuorumOptions{Prepare: func(m *Member) {
				if m.Name == "a" {
					wal = place(m)
					m.Flags = []string{"--wal-dir=" + wal}
				}
			}})
			a, b, c := q.Three()
			Contains(t, a.Do("rejoin", "etcd-main", "--yes"), "lies in "+wal+".set-aside-")
			q.IsWhole(nil)
			isWell(a)

			// An old log that stayed would be replayed over the restore.
			snapshot := b.Backup()
			q.Set("key", "too late")
			q.AllHave("key", "too late")
			b.Kubelet.Off()
			c.Kubelet.Off()
			b.Do(ForTheOthers(t, a.Do("restore", "etcd-main", "--yes", "--snapshot", snapshot, "--peers-lost"))...)
			b.Kubelet.On()
			a.Has("key", "first")
			isWell(a)
		})
	}
}

func TestRejoinWithAConfigFile(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a := q.Members[0]
	file := a.Dir + "/etcd.conf"
	Write(t, file, strings.ReplaceAll(fmt.Sprintf(`# as people type it
name: a
data-dir: %s
listen-client-urls: %s
advertise-client-urls: %[2]s
listen-peer-urls: %s
initial-advertise-peer-urls: %[3]s
initial-cluster: a=%[3]s
`, a.DataDir, a.URL, a.PeerURL), "\n", "\r\n"))
	a.Flags = []string{"--config-file=" + file}
	a.Declare()
	a.Wipe()
	a.Do("rejoin", "etcd-main", "--yes")
	q.IsWhole(nil)
	Contains(t, Read(t, file), "# as people type it", "initial-cluster-state: existing")
}

func TestRejoinOfAReimagedNode(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	a.LoseDisk()
	a.PowerOff()
	Must(t, os.RemoveAll(a.StateDir))
	a.Declare()
	refuses(a, rejoin, "no peer of this member is known", "--endpoints")
	rejoining := Start(t, a.Command("rejoin", "etcd-main", "--yes", "--endpoints", b.URL))
	Eventually(t, "the new member", func() error {
		return Expect(strings.Contains(rejoining.Log(), "Added member") || !rejoining.Alive(), true)
	})
	a.Kubelet.On()
	Equal(t, "the exit code of: "+rejoining.Log(), rejoining.Wait(), 0)
	q.IsWhole(nil)
	isWell(a)
}

func TestAPeersNameStaysText(t *testing.T) {
	const hostile = `b$(HOME) %h"; #: {\`
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) {
		if m.Name == "b" {
			m.Name = hostile
		}
	}})
	a := q.Members[0]
	a.Wipe()
	a.Do("rejoin", "etcd-main", "--yes")
	q.IsWhole(nil)
	Lacks(t, a.Entry(), "$(", "%h", "#:")
	settings, err := etcd.FromPod("", []byte(Read(t, a.Manifest)), nil)
	Must(t, err)
	Equal(t, "the peers", len(settings.Peers()), 2)
}

// Each of these refusals is the only thing in the way: with its cause gone, the next is tried.
func TestEachGuardOfRejoin(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	old := a.Standing(t).Header
	a.Wipe()
	mayGoAhead := func() {
		t.Helper()
		Eventually(t, "a plan", func() error {
			out, _ := a.Try("rejoin", "etcd-main", "--dry-run")
			return Expect(strings.Contains(out, fmt.Sprintf("Member %x will be REMOVED", old.MemberID)), true)
		})
	}
	mayGoAhead()

	refuses(a, rejoin+" --cluster-id abc", fmt.Sprintf("the peers answer as cluster %x", old.ClusterID))

	Must(t, syscall.Kill(c.Kubelet.Pid(), syscall.SIGSTOP))
	refuses(a, rejoin, "none of them serves", "has not answered in time")
	b.Kubelet.Off()
	refuses(a, rejoin, "no peer answers", "may only be booting")
	Must(t, syscall.Kill(c.Kubelet.Pid(), syscall.SIGCONT))
	b.Kubelet.On()
	mayGoAhead()

	a.Kubelet.Off()
	a.Do("pause", "etcd-main")
	refuses(a, rejoin, "paused", "mountgate resume etcd-main")
	Run(t, "fallocate", "-l", "850M", a.Staging+"/filler")
	a.Do("resume", "etcd-main")
	a.Fails("host --once", "MemberMissing")
	refuses(a, rejoin, "not enough space")
	Must(t, os.Remove(a.Staging+"/filler"))
	mayGoAhead()

	a.Flags = []string{"--force-new-cluster"}
	a.Declare()
	a.Fails("host --once", "MemberMissing")
	refuses(a, rejoin, "force-new-cluster")
}

func TestAnotherLearnerStopsARejoin(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	b.Etcdctl(t, "member", "add", "d", "--learner", "--peer-urls", fmt.Sprint("http://127.0.0.1:", Port()))
	refuses(a, rejoin, "another learner exists")
}

func TestARejoinNeverCostsTheQuorum(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, _, c := q.Three()
	c.Kubelet.Off()
	q.Set("key", "without c")
	refuses(a, rejoin, "only 1 of the 3 voters serve without this one")
	c.Kubelet.On()
	c.Has("key", "without c")

	// A peer fails after the question, while etcd is slow to stop.
	id := a.Standing(t).Header.MemberID
	Must(t, syscall.Kill(a.Kubelet.Pid(), syscall.SIGSTOP))
	q.Set("key", "without a")
	rejoining := Start(t, a.Command("rejoin", "etcd-main", "--yes"))
	Eventually(t, "the stop", func() error { return Expect(strings.Contains(rejoining.Log(), "Stopping etcd."), true) })
	c.Kubelet.Off()
	Equal(t, "the exit code", rejoining.Wait(), 69)
	a.Has("key", "without a")
	Equal(t, "the member, and what was set aside", fmt.Sprint(a.Standing(t).Header.MemberID, setAside(a)), fmt.Sprint(id, []string(nil)))
	Lacks(t, a.Says(), "Unfinished")
}

func TestAClusterOfOneOrTwoCannotRejoin(t *testing.T) {
	t.Parallel()
	for size, words := range map[int]string{1: "mountgate restore etcd-main", 2: "A cluster of one or two"} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			refuses(quorum(t, QuorumOptions{Size: size}).Members[0], rejoin, "CannotRejoin", words)
		})
	}
}

func TestAnExpiredCertificate(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t)})
	a := q.Members[0]
	snapshot := a.Backup()
	q.PKI.Issue("a", time.Now().Add(-time.Hour))
	for _, command := range []string{rejoin, restore + " --peers-lost --snapshot " + snapshot, "backup etcd-main --to " + Dir(t)} {
		refuses(a, command, "a.crt expired on", "kubeadm certs renew")
	}
}

func TestEtcdsOwnAuthentication(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t)})
	a, b, _ := q.Three()
	asRoot := func(commands ...string) {
		for _, command := range commands {
			b.Etcdctl(t, append(q.PKI.Etcdctl(), strings.Fields(command)...)...)
		}
	}
	asRoot("user add root --no-password", "user grant-role root root", "auth enable")
	backup := "backup etcd-main --to " + Dir(t)
	refuses(a, rejoin, "authentication is turned on", "root role")
	refuses(a, backup, "authentication is turned on")

	// It may read, and so passes every guard, but may remove no member.
	asRoot("user add a --no-password", "role add reader", "role grant-permission reader read health", "user grant-role a reader")
	id := a.Status().Member.MemberID
	a.Fails(rejoin, "authentication is turned on")
	Eventually(t, "etcd to run again", func() error { return Expect(a.Status().Member.Running, true) })
	Equal(t, "the member", a.Status().Member.MemberID, id)
	Lacks(t, a.Says(), "Unfinished")

	asRoot("user grant-role a root")
	Eventually(t, "a backup", func() error { return a.Command(strings.Fields(backup)...).Run() })
	Contains(t, a.Do("rejoin", "etcd-main", "--yes"), "It votes and serves")
}

func TestAMembersAlarmsGoWithIt(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.7"} {
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Version: version})
			a, b, _ := q.Three()
			a.Raise(t, "NOSPACE")
			a.Raise(t, "CORRUPT")
			Contains(t, fmt.Sprint(a.EtcdClient.Put("key", "refused")), "corrupt")
			refuses(b, rejoin, "only 1 of the 3", "CORRUPT")
			a.Do("rejoin", "etcd-main", "--yes")
			Equal(t, "the alarms", strings.TrimSpace(b.Etcdctl(t, "alarm", "list")), "")
			q.IsWhole(nil)
		})
	}
}

func TestRejoinSaysWhyItWaitsForAMemberThatVotes(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a := q.Members[0]
	nobody := fmt.Sprint("http://127.0.0.1:", Port())
	a.Flags = []string{"--advertise-client-urls=" + nobody}
	a.FoundAlone()
	a.Wipe()
	waits := Start(t, a.Command(strings.Fields(rejoin)...))
	Eventually(t, "the reason", func() error {
		return Expect(strings.Contains(waits.Log(), "votes, but does not serve at "+nobody), true)
	})
	Equal(t, "it waits on", waits.Alive(), true)
	Equal(t, "the times that it says so", strings.Count(waits.Log(), "does not serve"), 1)
}

func TestTheOnlyMemberWithTheDataIsNotSetAside(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	for i := range 30 {
		q.Set("key", fmt.Sprint(i))
	}
	q.AllHave("key", "29")
	c.Kubelet.Off()
	for _, m := range []*Member{a, b} {
		m.Wipe()
		m.InitialCluster = q.InitialCluster()
		m.Declare()
	}
	a.Do("accept", "etcd-main", "--yes")
	b.Do("accept", "etcd-main", "--yes")
	a.Has("key", "")
	// Their index passes the good member's, and their revision does not.
	for range 60 {
		a.Raise(t, "NONE")
	}
	refuses(c, rejoin, "CannotRejoin", "only one that has")
	Contains(t, c.Do("rejoin", "etcd-main", "--dry-run", "--discard-newer-data"), "DANGER")
}

func TestPeersThatCannotBeAskedAreNoReasonToRestore(t *testing.T) {
	nobody := fmt.Sprint("http://127.0.0.1:", Port())
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) { m.Flags = []string{"--advertise-client-urls=" + nobody} }})
	a := q.Members[0]
	snapshot := etcdctlsSnapshot(a)
	a.Wipe()
	out, _ := a.Try(strings.Fields(rejoin)...)
	Contains(t, out, "CannotRejoin", "--endpoints")
	Lacks(t, out, "restore")
	refuses(a, restore+" --peers-lost --snapshot "+snapshot, "CannotRestore", "quorum")
}
