package recovery

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func startDaemons(after string, members ...*Member) {
	for _, m := range members {
		m.Args = []string{"--rejoin-after", after, "--check-interval", "1s"}
		m.Start()
	}
}

func untilSays(m *Member, parts ...string) {
	m.T.Helper()
	Eventually(m.T, m.Name+"'s status", func() error {
		says := m.Says()
		for _, part := range parts {
			if !strings.Contains(says, part) {
				return fmt.Errorf("want %q in:\n%s", part, says)
			}
		}
		return nil
	})
}

func untilRejoined(members ...*Member) {
	for _, m := range members {
		m.T.Helper()
		Within(m.T, Patience, m.Name+" to rejoin", func() error { return Expect(strings.Contains(m.Log(), "It votes and serves"), true) })
		Eventually(m.T, "its record", func() error { return Expect(strings.Contains(m.Says(), "Unfinished"), false) })
	}
}

func TestALostMemberRejoinsByItselfOnce(t *testing.T) {
	q := quorum(t, QuorumOptions{OnLoss: "rejoin"})
	a, b, _ := q.Three()
	writer, members := q.StartWriter(), fmt.Sprint(b.List(t).Members)
	a.Wipe()
	startDaemons("1h", a)
	writer.UntilMore(t)
	writer.UntilMore(t)
	Equal(t, "the members, before the loss has lasted", fmt.Sprint(b.List(t).Members), members)
	Lacks(t, a.Log(), "Rejoin")
	a.Kill()

	startDaemons("1s", a)
	untilRejoined(a)
	q.IsWhole(writer)

	members = fmt.Sprint(b.List(t).Members)
	a.Wipe()
	startDaemons("1s", a)
	untilSays(a, "RejoinRepeated")
	Equal(t, "the members, after a second loss", fmt.Sprint(b.List(t).Members), members)
	a.Do("rejoin", "etcd-main", "--yes")
	q.IsWhole(writer)
	isWell(a)
}

func TestABlankDiskWaitsForForget(t *testing.T) {
	q := quorum(t, QuorumOptions{OnLoss: "rejoin"})
	a, writer := q.Members[0], q.StartWriter()
	a.LoseDisk()
	a.Disk.Untouched(func() {
		startDaemons("0s", a)
		writer.UntilMore(t)
		writer.UntilMore(t)
	})
	a.Do("forget", "etcd-main", "--yes")
	untilRejoined(a)
	q.IsWhole(writer)
}

func TestTwoOfThreeChangeNothing(t *testing.T) {
	q := quorum(t, QuorumOptions{OnLoss: "rejoin"})
	a, b, c := q.Three()
	members := fmt.Sprint(c.List(t).Members)
	a.Wipe()
	b.Wipe()
	startDaemons("0s", a, b)
	for _, m := range []*Member{a, b} {
		untilSays(m, "RejoinWaits", "none of them serves")
		Equal(t, "etcd can start", m.CanStart(), false)
	}
	Equal(t, "the members", fmt.Sprint(c.List(t).Members), members)
	Contains(t, Run(t, "etcdutl", "snapshot", "status", c.Backup(), "-w", "fields"), `"Revision" : 2`)
}

func TestTwoOfFiveComeBack(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.5", "3.6"} { // the first adds no member while any voter is down
		t.Run(version, func(t *testing.T) {
			q := quorum(t, QuorumOptions{Size: 5, Version: version, OnLoss: "rejoin"})
			a, b, _ := q.Three()
			writer := q.StartWriter()
			a.Wipe()
			b.Wipe()
			startDaemons("0s", a, b)
			untilRejoined(a, b)
			q.IsWhole(writer)
		})
	}
}

func TestAMemberThatWasRemovedStaysOut(t *testing.T) {
	q := quorum(t, QuorumOptions{OnLoss: "rejoin"})
	a, b, _ := q.Three()
	id := a.Standing(t).Header.MemberID
	a.Wipe()
	b.Etcdctl(t, "member", "remove", fmt.Sprintf("%x", id))
	startDaemons("0s", a)
	untilSays(a, "RejoinWaits", "someone else has removed this member")
	Equal(t, "the members", len(b.List(t).Members), 2)
	Contains(t, a.Do("rejoin", "etcd-main", "--yes"), "does not list this node")
	q.IsWhole(nil)
}
