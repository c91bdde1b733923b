package recovery

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func startRejoin(m *Member) *Process { return Start(m.T, m.Command(strings.Fields(rejoin)...)) }

func succeeds(t T, p *Process) {
	t.Helper()
	code := p.Wait()
	Equal(t, "the exit code of: "+p.Log(), code, 0)
}

func lists(via *Member, id uint64) bool {
	return strings.Contains(fmt.Sprint(via.List(via.T).Members), fmt.Sprint("{", id, " "))
}

func TestTwoRejoinsTakeTurns(t *testing.T) {
	t.Parallel()
	for _, alarm := range []string{"none", "NOSPACE"} {
		t.Run(alarm, func(t *testing.T) {
			q := quorum(t, QuorumOptions{})
			a, b, c := q.Three()
			if alarm != "none" { // of the member that stays, so it stands throughout, and no lease is granted
				a.Raise(t, alarm)
			}
			old := []uint64{b.Standing(t).Header.MemberID, c.Standing(t).Header.MemberID}
			first, second := startRejoin(b), startRejoin(c)
			for served := time.Now(); first.Alive() || second.Alive(); time.Sleep(50 * time.Millisecond) {
				if _, err := a.Get("key"); err == nil {
					served = time.Now()
				}
				Equal(t, "the cluster has had no quorum for 8 s", time.Since(served) > 8*time.Second, false)
				list := a.List(t)
				Equal(t, "at least two voters", len(list.Members)-list.Learners() >= 2, true)
			}
			succeeds(t, first)
			succeeds(t, second)
			Equal(t, "an old member is left", slices.ContainsFunc(old, func(id uint64) bool { return lists(a, id) }), false)
			a.Etcdctl(t, "alarm", "disarm")
			q.IsWhole(nil)
			Contains(t, a.Etcdctl(t, "lease", "list"), "found 0 leases")
		})
	}
}

func TestATurnEndsWithItsHolder(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	a.Wipe()
	a.Kubelet.Refuse(true) // so that its rejoin cannot finish
	dying := startRejoin(a)
	untilLogs(dying, t, "Added member")
	id, pid := b.Standing(t).Header.MemberID, b.Kubelet.Pid()
	waiting := startRejoin(b)
	untilLogs(waiting, t, "Waiting")
	Equal(t, "it waits", waiting.Alive(), true)

	dying.Kill()
	Equal(t, "the exit code beside the learner that is left", waiting.Wait(), 69)
	Contains(t, waiting.Log(), "CannotRejoin", "learner")
	Lacks(t, waiting.Log(), "restore")
	Equal(t, "the member that has waited is untouched", lists(c, id) && b.Kubelet.Pid() == pid, true)
	a.Kubelet.On()
	a.Do(strings.Fields(rejoin)...)
	q.IsWhole(nil)
}

// relay passes connections on to a member's client port, and drops each answer for which lose says so.
func relay(m *Member, lose func() bool) (url string) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", Port()))
	Must(m.T, err)
	m.T.Cleanup(func() { _ = listener.Close() })
	pass := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", strings.TrimPrefix(m.URL, "http://"))
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client) }()
		for buffer := make([]byte, 32<<10); ; {
			n, err := server.Read(buffer)
			if err != nil || lose() {
				return
			}
			_, _ = client.Write(buffer[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return "http://" + listener.Addr().String()
}

func TestARemovalWhoseAnswerIsLost(t *testing.T) {
	var doomed atomic.Uint64
	q := quorum(t, QuorumOptions{OnLoss: "rejoin", Prepare: func(m *Member) {
		m.Flags = []string{"--advertise-client-urls=" + relay(m, func() bool { return doomed.Load() != 0 && m.Name != "a" && !lists(m, doomed.Load()) })}
	}})
	a, b, _ := q.Three()
	id := a.Standing(t).Header.MemberID
	a.Wipe()
	doomed.Store(id)
	command := startRejoin(a)
	Eventually(t, "the removal", func() error { return Expect(lists(b, id), false) })
	Must(t, syscall.Kill(command.Pid, syscall.SIGINT))
	Equal(t, "it has succeeded", command.Wait() == 0, false)
	Lacks(t, command.Log(), "CannotRejoin")
	Contains(t, a.Says(), "RecoveryUnfinished")

	// The daemon adds back only a member that this node has removed.
	doomed.Store(0)
	startDaemons("0s", a)
	untilRejoined(a)
	q.IsWhole(nil)
}
