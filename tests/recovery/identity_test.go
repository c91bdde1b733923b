package recovery

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// dropInitialFlags takes out of the manifest what etcd reads only at its first start. Its peers need not have noticed.
func dropInitialFlags(m *Member) {
	m.Host.Put(regexp.MustCompile(`(?m)^ *- "?--initial-.*\n`).ReplaceAllString(Read(m.T, m.Manifest), ""))
	m.Do("host", "--once")
}

func reimage(m *Member) {
	manifest := Read(m.T, m.Manifest)
	m.LoseDisk()
	m.PowerOff()
	Must(m.T, os.RemoveAll(m.StateDir))
	m.Host.Put(manifest)
}

// joins runs a command on a node whose kubelet is off, so that no etcd starts before the gate knows of a loss.
func joins(m *Member, args ...string) {
	m.T.Helper()
	command := Start(m.T, m.Command(append([]string{"rejoin", "etcd-main", "--yes", "--timeout=30s"}, args...)...))
	untilLogs(command, m.T, "Added member")
	m.Kubelet.On()
	Equal(m.T, "the exit code of: "+command.Log(), command.Wait(), 0)
}

func untilLogs(p *Process, t T, part string) {
	t.Helper()
	Eventually(t, part, func() error {
		return Expect(regexp.MustCompile(part).MatchString(p.Log()) || !p.Alive(), true)
	})
}

func TestAMemberKeepsItsPeerURL(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	isListed := func(m *Member) {
		t.Helper()
		q.IsWhole(nil)
		Contains(t, b.Etcdctl(t, "member", "list"), m.Name+", "+m.PeerURL+",")
	}

	dropInitialFlags(a)
	a.Wipe()
	a.Do("rejoin", "etcd-main", "--yes", "--timeout=30s")
	isListed(a)

	// The flag is from before the member has moved.
	c.Flags = []string{fmt.Sprint("--initial-advertise-peer-urls=http://127.0.0.1:", Port())}
	c.FoundAlone()
	c.Wipe()
	c.Do("rejoin", "etcd-main", "--yes", "--timeout=30s")
	isListed(c)

	dropInitialFlags(a)
	reimage(a)
	joins(a, "--endpoints", b.URL)
	isListed(a)

	snapshot := b.Backup()
	for _, m := range q.Members {
		m.Kubelet.Off()
		dropInitialFlags(m)
	}
	reimage(c)
	others := ForTheOthers(t, c.Do("restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", snapshot))
	a.Do(others...)
	b.Do(others...)
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	isListed(c)
}

func TestASuccessorAtANewAddress(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	dead, alive := fmt.Sprintf("%x", c.Standing(t).Header.MemberID), fmt.Sprintf("%x", b.Standing(t).Header.MemberID)
	reimage(c)
	c.Name, c.URL, c.PeerURL = "d", fmt.Sprint("http://127.0.0.1:", Port()), fmt.Sprint("http://127.0.0.1:", Port())
	c.InitialCluster = "d=" + c.PeerURL
	c.Declare()
	members, command := fmt.Sprint(a.List(t).Members), rejoin+" --timeout=10s --endpoints "+a.URL
	refuses(c, command, "CannotRejoin", "--replace "+dead)
	refuses(c, command+" --replace "+alive, "CannotRejoin")
	refuses(c, command+" --replace abc", "CannotRejoin")
	refuses(c, command+" --replace c;d", "invalid --replace")
	Equal(t, "the members after the refusals", fmt.Sprint(a.List(t).Members), members)

	joins(c, "--endpoints", a.URL, "--replace", dead)
	q.IsWhole(nil)
	isWell(c)
}
